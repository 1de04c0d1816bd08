//! The structure of JSON, as bytes that are equal exactly when the documents are: blanks, escapes, the order of
//! members and the spelling of numbers mean nothing, and the last member of a name wins.
//!
//! serde_json's tree cannot serve, as it rounds numbers to 64 bits.

use std::ops::Range;

use super::{Decimal, Dimension, Value, array};

/// A document nested deeper than this is compared by its text.
pub(super) const MAX_DEPTH: usize = 512;

/// `None` if the text is not JSON, is too deep, or holds what `jsonb` cannot: half a surrogate pair, or a number
/// beyond a [`Decimal`].
pub(super) fn structure(text: &[u8]) -> Option<Vec<u8>> {
    let mut reader = Reader { rest: text, out: Vec::with_capacity(text.len()) };
    reader.value(0)?;
    after_blanks(reader.rest).is_empty().then_some(reader.out)
}

/// The structure of an SQL array as nested JSON arrays. `None` if JSON cannot say the same.
pub(super) fn array_structure(dimensions: &[Dimension], elements: &[Value<'_>]) -> Option<Vec<u8>> {
    if !array::has_default_bounds(dimensions) {
        return None;
    }
    let mut out = vec![b'['];
    for slice in array::slices(dimensions, elements) {
        match dimensions {
            [] | [_] => write_element(&slice[0], &mut out)?,
            [_, inner @ ..] => out.extend(array_structure(inner, slice)?),
        }
    }
    out.push(b']');
    Some(out)
}

fn write_element(element: &Value<'_>, out: &mut Vec<u8>) -> Option<()> {
    let text = element.raw_text().unwrap_or(b"null".into());
    match element {
        Value::Null | Value::Bool(_) | Value::Json(_) => out.extend(structure(&text)?),
        // NaN and the infinities are strings in JSON.
        Value::Int(_) | Value::Decimal(_) | Value::Float(_) | Value::Real(_) if is_number(&text) => {
            write_number(&text, out)?;
        }
        _ => write_string(&text, out),
    }
    Some(())
}

fn write_number(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    out.push(b'#');
    Decimal::from_ascii(text)?.write_key(out);
    Some(())
}

/// The length comes first, so names sort as `jsonb` prints them and its objects need no reordering.
fn write_string(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    out.extend_from_slice(&(text.len() as u32).to_be_bytes());
    out.extend_from_slice(text);
}

/// Refuses the spellings that a [`Decimal`] allows and JSON does not: `+1`, `01`, `.5`, `1.` and words.
fn is_number(text: &[u8]) -> bool {
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let digits_follow_point = text.split(|&byte| byte == b'.').skip(1).all(|rest| matches!(rest, [b'0'..=b'9', ..]));
    matches!(unsigned, [b'0'..=b'9', ..]) && !matches!(unsigned, [b'0', b'0'..=b'9', ..]) && digits_follow_point
}

/// `trim_ascii` would also take a form feed, which JSON forbids.
fn after_blanks(mut text: &[u8]) -> &[u8] {
    while let [b' ' | b'\t' | b'\n' | b'\r', rest @ ..] = text {
        text = rest;
    }
    text
}

struct Reader<'a> {
    rest: &'a [u8],
    out: Vec<u8>,
}

/// Where a member of an object lies in the output.
struct Member {
    name: Range<usize>,
    end: usize,
}

impl Reader<'_> {
    fn take(&mut self, token: &[u8]) -> bool {
        self.rest = after_blanks(self.rest);
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, token: &[u8]) -> Option<()> {
        self.take(token).then_some(())
    }

    fn value(&mut self, depth: usize) -> Option<()> {
        self.rest = after_blanks(self.rest);
        match *self.rest.first()? {
            b'[' | b'{' if depth == MAX_DEPTH => None,
            b'[' => self.array(depth + 1),
            b'{' => self.object(depth + 1),
            b'"' => self.string(),
            b't' => self.word(b"true"),
            b'f' => self.word(b"false"),
            b'n' => self.word(b"null"),
            _ => self.number(),
        }
    }

    fn word(&mut self, word: &[u8]) -> Option<()> {
        self.out.push(word[0]);
        self.expect(word)
    }

    fn number(&mut self) -> Option<()> {
        let length = self.rest.iter().take_while(|byte| byte.is_ascii_digit() || b"+-.eE".contains(byte)).count();
        write_number(self.rest.split_off(..length).filter(|text| is_number(text))?, &mut self.out)
    }

    fn string(&mut self) -> Option<()> {
        self.rest = after_blanks(self.rest);
        self.rest.first().filter(|&&byte| byte == b'"')?;
        let (mut end, mut has_escapes) = (1, false);
        loop {
            match *self.rest.get(end)? {
                b'"' => break,
                b'\\' => (end, has_escapes) = (end + 2, true),
                ..b' ' => return None,
                _ => end += 1,
            }
        }
        let quoted = self.rest.split_off(..=end)?;
        if has_escapes {
            write_string(serde_json::from_slice::<String>(quoted).ok()?.as_bytes(), &mut self.out);
        } else {
            write_string(&quoted[1..end], &mut self.out);
        }
        Some(())
    }

    fn array(&mut self, depth: usize) -> Option<()> {
        self.word(b"[")?;
        let start = self.out.len();
        while !self.take(b"]") {
            if self.out.len() > start {
                self.expect(b",")?;
            }
            self.value(depth)?;
        }
        self.out.push(b']');
        Some(())
    }

    fn object(&mut self, depth: usize) -> Option<()> {
        self.word(b"{")?;
        let start = self.out.len();
        let mut members = Vec::new();
        while !self.take(b"}") {
            if !members.is_empty() {
                self.expect(b",")?;
            }
            let name_start = self.out.len();
            self.string()?;
            let name = name_start..self.out.len();
            self.expect(b":")?;
            self.value(depth)?;
            members.push(Member { name, end: self.out.len() });
        }
        self.sort_members(start, members);
        self.out.push(b'}');
        Some(())
    }

    fn sort_members(&mut self, start: usize, mut members: Vec<Member>) {
        let name = |member: &Member| &self.out[member.name.clone()];
        if members.is_sorted_by(|left, right| name(left) < name(right)) {
            return;
        }
        // The sort is stable and the first of a run is kept, so the last of a name wins.
        members.reverse();
        members.sort_by_key(name);
        members.dedup_by_key(|member| name(member));
        let sorted: Vec<_> = members.iter().map(|member| &self.out[member.name.start..member.end]).collect();
        let sorted = sorted.concat();
        self.out.truncate(start);
        self.out.extend(sorted);
    }
}
