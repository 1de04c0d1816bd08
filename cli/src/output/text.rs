//! Numbers, names and tables as a person reads them.

use console::{Alignment, StyledObject, measure_text_width, pad_str, style};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use rowcall_common::report::{Grade, Verdict};
pub use rowcall_common::text::{count, number, printable, word};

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

pub fn verdict(verdict: Verdict) -> StyledObject<String> {
    if verdict == Verdict::CountsEqual { style(word(verdict)).cyan() } else { graded((word(verdict), verdict.grade())) }
}

pub fn graded((word, grade): (String, Grade)) -> StyledObject<String> {
    match grade {
        Grade::Good => style(word).green(),
        Grade::Bad => style(word).red(),
        Grade::Unchecked => style(word).yellow(),
    }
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
