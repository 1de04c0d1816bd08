//! The ways in which an input is damaged.

use fastrand::Rng;

/// Blanks, and letters that are wide or that change their length with their case.
const CHARACTERS: [&str; 9] = [" ", "\0", "\n", "\x0C", "\u{a0}", "é", "İ", "ß", "𝟘"];

pub(crate) fn damage(bytes: &mut Vec<u8>, samples: &[Vec<u8>], words: &[Vec<u8>], longest: usize, rng: &mut Rng) {
    if rng.u8(..20) == 0 {
        bytes.resize(rng.usize(..64), 0);
        return rng.fill(bytes);
    }
    for _ in 0..=rng.u8(..).trailing_zeros() {
        let start = rng.usize(..=bytes.len());
        let span = |length: usize| start..bytes.len().min(start + length);
        let short = span(rng.usize(..4));
        let (place, new) = match rng.u8(..12) {
            0 => (span(1), vec![rng.u8(..)]),
            1 => (span(1), bytes[span(1)].iter().map(|byte| byte ^ (1 << rng.u8(..8))).collect()),
            2 => (short, vec![rng.u8(b' '..=b'~')]),
            3 => (span(if rng.u8(..4) == 0 { bytes.len() } else { rng.usize(1..9) }), Vec::new()),
            4 | 5 => {
                let number = binary_number(rng);
                (span(number.len()), number)
            }
            6 | 7 => (digits_from(bytes, start), edge(rng).to_string().into_bytes()),
            8 => (short, CHARACTERS[rng.usize(..CHARACTERS.len())].into()),
            9 => {
                let piece = &bytes[span(rng.usize(1..9))];
                let length = if rng.u8(..100) == 0 { longest } else { 32 };
                (span(0), piece.repeat(rng.usize(..=length) / piece.len().max(1)))
            }
            10 if !words.is_empty() => (short, words[rng.usize(..words.len())].clone()),
            _ => {
                let other = &samples[rng.usize(..samples.len())];
                let rest = &other[rng.usize(..=other.len())..];
                (short, rest[..rng.usize(..=rest.len())].to_vec())
            }
        };
        bytes.splice(place, new);
    }
    bytes.truncate(longest);
}

/// The next run of digits, which is empty at the end of the input.
fn digits_from(bytes: &[u8], from: usize) -> std::ops::Range<usize> {
    let start = from + bytes[from..].iter().take_while(|byte| !byte.is_ascii_digit()).count();
    start..start + bytes[start..].iter().take_while(|byte| byte.is_ascii_digit()).count()
}

/// A number at which a type, a clock or a calendar ends, or one beside it.
fn edge(rng: &mut Rng) -> i128 {
    let ends = [0, 1, 7, 12, 24, 31, 60, 1 << 7, 1 << 8, 10_000, 1 << 15, 1 << 16, 1 << 31, 1 << 32, 1 << 63, 1 << 64];
    let number = if rng.u8(..4) == 0 { (rng.u64(..) >> rng.u8(..64)).into() } else { ends[rng.usize(..ends.len())] };
    (number + rng.i128(-1..=1)) * if rng.u8(..6) == 0 { -1 } else { 1 }
}

fn binary_number(rng: &mut Rng) -> Vec<u8> {
    let mut bytes = edge(rng).to_le_bytes()[..1 << rng.u8(..4)].to_vec();
    if rng.bool() {
        bytes.reverse();
    }
    bytes
}
