//! Arrays, in PostgreSQL's binary and text forms.

use super::{Kind, Value};
use crate::row::take_cell;

/// PostgreSQL's own limit.
const MAX_DIMENSIONS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dimension {
    pub length: i32,
    pub lower_bound: i32,
}

pub(super) fn has_default_bounds(dimensions: &[Dimension]) -> bool {
    dimensions.iter().all(|dimension| dimension.lower_bound == 1)
}

/// The runs of `elements` that make up the first dimension.
pub(super) fn slices<'a, T>(dimensions: &[Dimension], elements: &'a [T]) -> impl Iterator<Item = &'a [T]> + use<'a, T> {
    let length = dimensions.first().map_or(1, |dimension| dimension.length.max(1) as usize);
    elements.chunks((elements.len() / length).max(1))
}

pub(super) fn decode<'a>(element: &Kind, mut rest: &'a [u8]) -> Option<Value<'a>> {
    let mut take_word = || Some(i32::from_be_bytes(*rest.split_off(..4)?.first_chunk()?));
    let (depth, _has_nulls, _element_type) = (take_word()?, take_word()?, take_word()?);
    let depth = usize::try_from(depth).ok().filter(|&depth| depth <= MAX_DIMENSIONS)?;
    let mut dimensions = Vec::with_capacity(depth);
    let mut count = usize::from(depth > 0);
    for _ in 0..depth {
        let dimension = Dimension { length: take_word()?, lower_bound: take_word()? };
        count = count.checked_mul(dimension.length.try_into().ok()?)?;
        dimensions.push(dimension);
    }
    if count == 0 {
        dimensions.clear();
    }
    let elements =
        (0..count).map(|_| Value::decode(element, take_cell(&mut rest).ok()?).ok()).collect::<Option<_>>()?;
    rest.is_empty().then_some(Value::Array { dimensions, elements })
}

pub(super) fn encode(dimensions: &[Dimension], elements: &[Value<'_>], out: &mut Vec<u8>) {
    let header = [dimensions.len() as i32, elements.iter().any(Value::is_null).into(), 0];
    let bounds = dimensions.iter().flat_map(|dimension| [dimension.length, dimension.lower_bound]);
    out.extend(header.into_iter().chain(bounds).flat_map(i32::to_be_bytes));
    for element in elements {
        element.encode(out);
    }
}

pub(super) fn text(dimensions: &[Dimension], elements: &[Value<'_>]) -> Vec<u8> {
    let mut out = Vec::new();
    if !has_default_bounds(dimensions) {
        for Dimension { length, lower_bound } in dimensions {
            let upper_bound = i64::from(*lower_bound) + i64::from(*length) - 1;
            out.extend_from_slice(format!("[{lower_bound}:{upper_bound}]").as_bytes());
        }
        out.push(b'=');
    }
    write_braces(dimensions, elements, &mut out);
    out
}

fn write_braces(dimensions: &[Dimension], elements: &[Value<'_>], out: &mut Vec<u8>) {
    out.push(b'{');
    for (index, slice) in slices(dimensions, elements).enumerate() {
        if index > 0 {
            out.push(b',');
        }
        match dimensions {
            [] | [_] => write_element(&slice[0], out),
            [_, inner @ ..] => write_braces(inner, slice, out),
        }
    }
    out.push(b'}');
}

fn write_element(element: &Value<'_>, out: &mut Vec<u8>) {
    let Some(text) = element.raw_text() else { return out.extend_from_slice(b"NULL") };
    let is_special = |byte: &u8| b"{},\"\\ \t\n\r\x0B\x0C".contains(byte);
    if !text.is_empty() && !text.eq_ignore_ascii_case(b"null") && !text.iter().any(is_special) {
        return out.extend_from_slice(&text);
    }
    out.push(b'"');
    for &byte in text.iter() {
        if matches!(byte, b'"' | b'\\') {
            out.push(b'\\');
        }
        out.push(byte);
    }
    out.push(b'"');
}

pub(super) fn parse(element: &Kind, text: &str) -> Option<Value<'static>> {
    let (bounds, rest) = if text.starts_with('[') { text.split_once('=')? } else { ("", text) };
    let mut parser = Parser { element, rest, elements: Vec::new() };
    let lengths = parser.braces(1)?;
    let mut dimensions: Vec<_> = lengths.into_iter().map(|length| Dimension { length, lower_bound: 1 }).collect();
    if !parser.rest.is_empty() || ![0, dimensions.len()].contains(&bounds.split_terminator(']').count()) {
        return None;
    }
    for (dimension, bound) in dimensions.iter_mut().zip(bounds.split_terminator(']')) {
        let (lower, upper) = bound.strip_prefix('[')?.split_once(':')?;
        dimension.lower_bound = lower.parse().ok()?;
        if upper.parse::<i32>().ok()?.checked_sub(dimension.lower_bound)? != dimension.length - 1 {
            return None;
        }
    }
    if parser.elements.is_empty() {
        dimensions.clear();
    }
    Some(Value::Array { dimensions, elements: parser.elements })
}

struct Parser<'a> {
    element: &'a Kind,
    rest: &'a str,
    elements: Vec<Value<'static>>,
}

impl Parser<'_> {
    fn take(&mut self, symbol: char) -> bool {
        self.rest.trim_ascii_start().strip_prefix(symbol).map(|rest| self.rest = rest).is_some()
    }

    /// Reads one pair of braces, and returns the length of each dimension within it.
    fn braces(&mut self, depth: usize) -> Option<Vec<i32>> {
        if depth > MAX_DIMENSIONS || !self.take('{') {
            return None;
        }
        let (mut length, mut inner) = (0, Vec::new());
        while !self.take('}') {
            if length > 0 && !self.take(',') {
                return None;
            }
            let lengths = if self.rest.trim_ascii_start().starts_with('{') {
                self.braces(depth + 1)?
            } else {
                let element = self.element()?;
                self.elements.push(element);
                Vec::new()
            };
            if length > 0 && lengths != inner {
                return None;
            }
            (length, inner) = (length + 1, lengths);
        }
        inner.insert(0, length);
        Some(inner)
    }

    fn element(&mut self) -> Option<Value<'static>> {
        if !self.take('"') {
            let (text, rest) = self.rest.split_at(self.rest.find([',', '}'])?);
            self.rest = rest;
            return match text.trim_ascii() {
                "" => None,
                null if null.eq_ignore_ascii_case("null") => Some(Value::Null),
                text => Value::parse(self.element, text).ok(),
            };
        }
        let (mut text, mut chars) = (String::new(), self.rest.chars());
        loop {
            match chars.next()? {
                '"' => break,
                '\\' => text.push(chars.next()?),
                plain => text.push(plain),
            }
        }
        self.rest = chars.as_str();
        Value::parse(self.element, &text).ok()
    }
}
