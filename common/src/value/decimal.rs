//! Exact decimal numbers, held as PostgreSQL's `numeric` holds them.

use std::fmt;

use smallvec::SmallVec;

use crate::{Code, Result};

const MAX_SCALE: i64 = 0x3FFF;
const BASE: u16 = 10_000;
const POWERS_OF_TEN: [u16; 4] = [1, 10, 100, 1000];

/// Forty digits fit without allocating, wherever the point falls.
type Groups = SmallVec<[u16; 12]>;

/// The discriminants are the sign word of a cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u16)]
enum Sign {
    Plus = 0,
    Minus = 0x4000,
    NotANumber = 0xC000,
    Infinity = 0xD000,
    MinusInfinity = 0xF000,
}

/// Up to 131,072 digits before the point and 16,383 after it. Equality ignores the scale, and NaN equals NaN.
#[derive(Clone, Debug)]
pub struct Decimal {
    sign: Sign,
    /// The power of 10,000 of the first group.
    weight: i16,
    /// How many digits are shown after the point.
    scale: u16,
    /// Digits in base 10,000, with no zero at either end.
    groups: Groups,
}

impl PartialEq for Decimal {
    fn eq(&self, other: &Self) -> bool {
        self.sign == other.sign && self.weight == other.weight && self.groups == other.groups
    }
}

impl Eq for Decimal {}

impl Decimal {
    /// Reads `-12.50`, `1e-3`, `NaN` or `Infinity`.
    pub fn parse(text: &str) -> Result<Self> {
        Self::from_ascii(text.trim().as_bytes())
            .ok_or_else(|| Code::Invalid.error(format!("{text:?} is not a number that a decimal can hold")))
    }

    pub fn is_finite(&self) -> bool {
        matches!(self.sign, Sign::Plus | Sign::Minus)
    }

    pub fn is_nan(&self) -> bool {
        self.sign == Sign::NotANumber
    }

    /// Up to the last that is not zero.
    pub fn fraction_digits(&self) -> u32 {
        let Some(last) = self.groups.last() else { return 0 };
        let zeros = POWERS_OF_TEN[1..].iter().filter(|power| last % *power == 0).count() as i32;
        (-4 * self.last_weight() - zeros).max(0) as u32
    }

    fn without_digits(sign: Sign, scale: u16) -> Self {
        Self { sign, weight: 0, scale, groups: Groups::new() }
    }

    fn finite(sign: Sign, weight: i64, scale: u16, mut groups: Groups) -> Option<Self> {
        let Some(last) = groups.iter().rposition(|&group| group != 0) else {
            return Some(Self::without_digits(Sign::Plus, scale));
        };
        groups.truncate(last + 1);
        let zeros = groups.iter().take_while(|&&group| group == 0).count();
        if zeros > 0 {
            groups.drain(..zeros);
        }
        Some(Self { sign, weight: i16::try_from(weight - zeros as i64).ok()?, scale, groups })
    }

    pub(super) fn from_ascii(text: &[u8]) -> Option<Self> {
        let (sign, text) = match text {
            [b'-', rest @ ..] => (Sign::Minus, rest),
            [b'+', rest @ ..] => (Sign::Plus, rest),
            _ => (Sign::Plus, text),
        };
        if text.eq_ignore_ascii_case(b"nan") {
            return Some(Self::without_digits(Sign::NotANumber, 0));
        }
        if text.eq_ignore_ascii_case(b"inf") || text.eq_ignore_ascii_case(b"infinity") {
            return Some(Self::without_digits(
                if sign == Sign::Plus { Sign::Infinity } else { Sign::MinusInfinity },
                0,
            ));
        }
        let (mantissa, exponent) = match text.iter().position(|byte| matches!(byte, b'e' | b'E')) {
            Some(at) => (&text[..at], i64::from(str::from_utf8(&text[at + 1..]).ok()?.parse::<i32>().ok()?)),
            None => (text, 0),
        };
        let mut parts = mantissa.splitn(2, |&byte| byte == b'.');
        let (whole, fraction) = (parts.next()?, parts.next().unwrap_or_default());
        let scale = (fraction.len() as i64 - exponent).max(0);
        if whole.len() + fraction.len() == 0 || scale > MAX_SCALE {
            return None;
        }
        let first_power = whole.len() as i64 - 1 + exponent;
        let mut groups = Groups::new();
        for (index, digit) in whole.iter().chain(fraction).enumerate() {
            let place = (first_power - index as i64).rem_euclid(4) as usize;
            if index == 0 || place == 3 {
                groups.push(0);
            }
            *groups.last_mut()? += char::from(*digit).to_digit(10)? as u16 * POWERS_OF_TEN[place];
        }
        Self::finite(sign, first_power.div_euclid(4), scale as u16, groups)
    }

    /// The shortest decimal that reads back as this float. Of two that are as near, PostgreSQL takes the even one,
    /// and so does zmij; the standard library does not.
    pub(crate) fn from_float(float: impl zmij::Float) -> Self {
        let decimal = Self::from_ascii(zmij::Buffer::new().format(float).as_bytes());
        Self { scale: 0, ..decimal.expect("every float is within a decimal's range") }
    }

    /// Without decoding it. `None` unless it is finite and under 10^16.
    #[inline]
    pub(crate) fn whole_part_of_cell(cell: &[u8]) -> Option<i64> {
        let ([_, weight, sign, _, groups @ ..], []) = cell.as_chunks::<2>() else { return None };
        let weight = Some(i16::from_be_bytes(*weight)).filter(|weight| *weight < 4)?;
        let group = |place: i16| groups.get(place as usize).map_or(0, |group| i64::from(u16::from_be_bytes(*group)));
        let whole = (0..=weight).fold(0, |whole, place| whole * i64::from(BASE) + group(place));
        match u16::from_be_bytes(*sign) {
            sign if sign == Sign::Plus as u16 => Some(whole),
            sign if sign == Sign::Minus as u16 => Some(-whole),
            _ => None,
        }
    }

    pub(super) fn decode(cell: &[u8]) -> Option<Self> {
        let ([count, weight, sign, scale, groups @ ..], []) = cell.as_chunks::<2>() else { return None };
        let sign = [Sign::Plus, Sign::Minus, Sign::NotANumber, Sign::Infinity, Sign::MinusInfinity]
            .into_iter()
            .find(|known| *known as u16 == u16::from_be_bytes(*sign))?;
        if !matches!(sign, Sign::Plus | Sign::Minus) {
            return Some(Self::without_digits(sign, 0));
        }
        let groups: Groups = groups.iter().map(|group| u16::from_be_bytes(*group)).collect();
        if groups.len() != usize::from(u16::from_be_bytes(*count)) || groups.iter().any(|&group| group >= BASE) {
            return None;
        }
        Self::finite(sign, i16::from_be_bytes(*weight).into(), u16::from_be_bytes(*scale), groups)
            .filter(|decimal| i64::from(decimal.fraction_digits().max(decimal.scale.into())) <= MAX_SCALE)
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        let header = [self.groups.len() as u16, self.weight as u16, self.sign as u16, self.scale];
        out.extend(header.iter().chain(&self.groups).flat_map(|word| word.to_be_bytes()));
    }

    fn group_at(&self, weight: i32) -> u16 {
        usize::try_from(i32::from(self.weight) - weight).ok().and_then(|at| self.groups.get(at).copied()).unwrap_or(0)
    }

    fn last_weight(&self) -> i32 {
        i32::from(self.weight) + 1 - self.groups.len() as i32
    }

    /// The magnitude of the part before the point, if it fits.
    fn whole(&self) -> Option<u64> {
        (0..=i32::from(self.weight))
            .rev()
            .try_fold(0u64, |sum, weight| sum.checked_mul(BASE.into())?.checked_add(self.group_at(weight).into()))
    }

    pub fn to_int(&self) -> Option<i64> {
        match self.sign {
            _ if self.last_weight() < 0 => None,
            Sign::Plus => self.whole()?.try_into().ok(),
            Sign::Minus => 0i64.checked_sub_unsigned(self.whole()?),
            _ => None,
        }
    }

    pub(super) fn to_float(&self) -> Option<f64> {
        self.to_string().parse().ok()
    }

    /// Appends bytes that sort as the numbers do and that mark their own end: a class, then the magnitude, inverted
    /// if the number is negative. A whole part that fits 64 bits is in binary, so that integers need no division.
    pub(super) fn write_key(&self, key: &mut Vec<u8>) {
        let whole = self.whole();
        key.push(match (self.sign, whole) {
            (Sign::MinusInfinity, _) => KeyClass::MinusInfinity,
            (Sign::Minus, None) => KeyClass::HugeNegative,
            (Sign::Minus, Some(_)) => KeyClass::Negative,
            (Sign::Plus, Some(_)) => KeyClass::NotNegative,
            (Sign::Plus, None) => KeyClass::HugePositive,
            (Sign::Infinity, _) => KeyClass::Infinity,
            (Sign::NotANumber, _) => KeyClass::NotANumber,
        } as u8);
        let start = key.len();
        let mut written = 0;
        if let Some(whole) = whole {
            key.extend_from_slice(&whole.to_be_bytes());
            written = (i32::from(self.weight) + 1).max(0) as usize;
        }
        match self.groups.iter().skip(written).position(|&group| group != 0) {
            None => key.push(0),
            Some(zeros) => {
                let first = written + zeros;
                let weight = i32::from(self.weight) - first as i32;
                key.push(1);
                key.extend_from_slice(&(weight ^ i32::MIN).to_be_bytes());
                key.extend(self.groups[first..].iter().flat_map(|group| (group + 1).to_be_bytes()));
                key.extend_from_slice(&[0, 0]);
            }
        }
        if self.sign == Sign::Minus {
            key[start..].iter_mut().for_each(|byte| *byte = !*byte);
        }
    }

    /// What [`Self::write_key`] appends for the same number.
    #[inline]
    pub(super) fn write_int_key(int: i64, key: &mut Vec<u8>) {
        let (class, inversion) = if int < 0 { (KeyClass::Negative, u64::MAX) } else { (KeyClass::NotNegative, 0) };
        let mut bytes = [inversion as u8; 10];
        bytes[0] = class as u8;
        bytes[1..9].copy_from_slice(&(int.unsigned_abs() ^ inversion).to_be_bytes());
        key.extend_from_slice(&bytes);
    }
}

enum KeyClass {
    MinusInfinity,
    HugeNegative,
    Negative,
    NotNegative,
    HugePositive,
    Infinity,
    NotANumber,
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.sign {
            Sign::NotANumber => return f.write_str("NaN"),
            Sign::Infinity => return f.write_str("Infinity"),
            Sign::MinusInfinity => return f.write_str("-Infinity"),
            Sign::Minus => f.write_str("-")?,
            Sign::Plus => {}
        }
        let first = i32::from(self.weight).max(0);
        write!(f, "{}", self.group_at(first))?;
        for weight in (0..first).rev() {
            write!(f, "{:04}", self.group_at(weight))?;
        }
        // A scale that is too small for the digits must not hide any of them.
        let last = self.groups.last().copied().unwrap_or(0);
        let final_zeros = POWERS_OF_TEN[1..].iter().filter(|&&power| last % power == 0).count() as i32;
        let places = i32::from(self.scale).max(-4 * self.last_weight() - final_zeros);
        if places > 0 {
            f.write_str(".")?;
        }
        for done in (0..places).step_by(4) {
            let width = (places - done).min(4) as usize;
            write!(f, "{:0width$}", self.group_at(-1 - done / 4) / POWERS_OF_TEN[4 - width])?;
        }
        Ok(())
    }
}
