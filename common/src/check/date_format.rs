//! The form of a date in text, in the letters that SQL, Java or `strftime` would use. Every field has its full width.

use jiff::civil::DateTime;

use crate::{Code, Result};

const YEAR: usize = 0;
const MONTH: usize = 1;
const DAY: usize = 2;
const HOUR: usize = 3;
const MINUTE: usize = 4;
const SECOND: usize = 5;

/// The longer of two that start alike comes first.
const LETTERS: [(&str, usize); 7] =
    [("YYYY", YEAR), ("MM", MONTH), ("DD", DAY), ("HH24", HOUR), ("HH", HOUR), ("MI", MINUTE), ("SS", SECOND)];
const DIRECTIVES: [&str; 6] = ["%Y", "%m", "%d", "%H", "%M", "%S"];

/// For each byte of a date, the field whose digit it is, or else the byte itself.
pub(super) struct DateFormat(Vec<Result<usize, u8>>);

impl DateFormat {
    pub(super) fn parse(format: &str) -> Result<Self> {
        let invalid = || {
            Code::Invalid.error(format!(
                "the format {format} is not valid; use YYYY, MM and DD, then HH, MI and SS if wanted, each once"
            ))
        };
        let (mut bytes, mut rest) = (Vec::new(), format.as_bytes());
        while let Some(&byte) = rest.first() {
            let starts =
                |word: &str| rest.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()));
            let directive =
                DIRECTIVES.iter().position(|word| rest.starts_with(word.as_bytes())).map(|field| ("%?", field));
            let Some((word, field)) = directive.or(LETTERS.into_iter().find(|(word, _)| starts(word))) else {
                if (byte.is_ascii_alphabetic() && !b"TZ".contains(&byte)) || byte == b'%' {
                    return Err(invalid());
                }
                // Java quotes its T.
                bytes.extend((byte != b'\'').then_some(Err(byte)));
                rest = &rest[1..];
                continue;
            };
            let field =
                if word == "MM" && bytes.contains(&Ok(HOUR)) && bytes.contains(&Ok(MONTH)) { MINUTE } else { field };
            if bytes.contains(&Ok(field)) {
                return Err(invalid());
            }
            bytes.extend(std::iter::repeat_n(Ok(field), if field == YEAR { 4 } else { 2 }));
            rest = &rest[word.len()..];
        }
        if bytes.contains(&Ok(YEAR)) && bytes.contains(&Ok(MONTH)) { Ok(Self(bytes)) } else { Err(invalid()) }
    }

    pub(super) fn is_real(&self, text: &[u8]) -> bool {
        let mut fields = [0_i16; 6];
        fields[DAY] = (!self.0.contains(&Ok(DAY))).into();
        let mut read = |(wanted, byte): (&Result<usize, u8>, &u8)| match *wanted {
            Ok(field) if byte.is_ascii_digit() => {
                fields[field] = fields[field] * 10 + i16::from(byte - b'0');
                true
            }
            wanted => wanted == Err(*byte),
        };
        if text.len() != self.0.len() || !self.0.iter().zip(text).all(&mut read) {
            return false;
        }
        let [_, month, day, hour, minute, second] = fields.map(|field| field as i8);
        fields[YEAR] > 0 && DateTime::new(fields[YEAR], month, day, hour, minute, second, 0).is_ok()
    }
}
