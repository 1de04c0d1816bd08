//! Numbers, names and tables as a person reads them.

use std::borrow::Cow;

use console::{Alignment, StyledObject, measure_text_width, pad_str, style};
use indicatif::HumanCount;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use rowcall_common::report::{ShardCounts, Verdict};

/// Escapes whatever could steer a terminal, reorder a line or hide from the eye.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.chars().any(is_unseen) {
        return text.into();
    }
    let mut escaped = String::new();
    for c in text.chars() {
        if is_unseen(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    escaped.into()
}

fn is_unseen(c: char) -> bool {
    let is_format = matches!(
        c,
        '\u{ad}' | '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}'
    );
    is_format || c.is_control() || (c.is_whitespace() && c != ' ')
}

pub fn number(n: u64) -> String {
    HumanCount(n).to_string()
}

/// Such as "1 row" and "1,000 rows".
pub fn count(n: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(n), if n == 1 { "" } else { "s" })
}

/// Such as "a, b and 3 more".
pub fn some_of(items: &[String], limit: usize) -> String {
    let shown = items[..limit.min(items.len())].join(", ");
    match items.len().saturating_sub(limit) {
        0 => printable(&shown).into_owned(),
        more => format!("{} and {} more", printable(&shown), number(more as u64)),
    }
}

pub fn local_time(time: Timestamp) -> String {
    TimeZone::system().to_datetime(time).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

pub fn verdict(verdict: Verdict) -> StyledObject<&'static str> {
    match verdict {
        Verdict::Equal => style("equal").green(),
        Verdict::Rechecked => style("rechecked").green(),
        Verdict::Different => style("different").red(),
        Verdict::Incomplete => style("incomplete").yellow(),
    }
}

pub fn shards(ShardCounts { total, done, failed, .. }: ShardCounts) -> String {
    let failures = if failed > 0 { format!(", {} failed", number(failed)) } else { String::new() };
    format!("{} of {} done{failures}", number(done), count(total, "shard"))
}

/// Lines of aligned cells. Columns past the end of `alignments` go left.
pub fn table(rows: &[Vec<String>], alignments: &[Alignment]) -> String {
    let mut widths = vec![0; rows.first().map_or(0, Vec::len)];
    for row in rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = measure_text_width(cell).max(*width);
        }
    }
    let line = |row: &Vec<String>| {
        let alignments = alignments.iter().chain(std::iter::repeat(&Alignment::Left));
        let cells: Vec<_> = (row.iter().zip(&widths).zip(alignments))
            .map(|((cell, &width), &alignment)| pad_str(cell, width, alignment, None))
            .collect();
        format!("{}\n", cells.join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}

pub fn header(titles: &[&str]) -> Vec<String> {
    titles.iter().map(|title| style(title).dim().to_string()).collect()
}

/// Lines of the form `name  text`.
pub fn fields(fields: Vec<(&str, String)>) -> String {
    let rows: Vec<_> = fields.into_iter().map(|(name, text)| vec![style(name).dim().to_string(), text]).collect();
    table(&rows, &[])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_and_invisible_characters_are_escaped_and_other_scripts_are_not() {
        assert_eq!(printable("\x1b[2Ja\r\n\u{202e}\u{a0}订单 é"), r"\u{1b}[2Ja\r\n\u{202e}\u{a0}订单 é");
    }
}
