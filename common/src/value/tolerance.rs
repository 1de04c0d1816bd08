//! The differences that a user accepts by name.

use std::borrow::Cow;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Kind;
use super::canonical::Canonical;
use super::cell::without_trailing_blanks;
use crate::names::fold_case;
use crate::window::parse_duration;
use crate::{Code, Result};

const VALID: &str = "newlines, trailing-spaces, empty-is-null, case, float=1e-9 and time=1ms";

/// A job's `--tolerate` list.
#[derive(Clone, Debug, Default)]
pub struct Tolerances {
    entries: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq)]
struct Entry {
    column: Option<String>,
    rule: Rule,
    /// The rule as the report spells it.
    name: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Rule {
    Newlines,
    TrailingSpaces,
    EmptyIsNull,
    Case,
    Float(f64),
    Time(Duration),
}

impl Tolerances {
    /// Each item is a comma-separated list of `RULE` or `COLUMN:RULE`.
    pub fn parse(rules: &[String]) -> Result<Self> {
        let mut entries = Vec::new();
        for item in rules.iter().flat_map(|list| list.split(',')).map(str::trim).filter(|item| !item.is_empty()) {
            let entry = Entry::parse(item).map_err(|error| error.within(format!("--tolerate {item}")))?;
            if !entries.contains(&entry) {
                entries.push(entry);
            }
        }
        Ok(Self { entries })
    }

    /// The rules for every column, and those that name this one in any letter case. Its own amounts win.
    pub fn for_column(&self, name: &str) -> ColumnTolerances {
        let name = fold_case(name);
        let general = self.entries.iter().filter(|entry| entry.column.is_none());
        let own = self.entries.iter().filter(|entry| entry.column.as_deref().is_some_and(|own| fold_case(own) == name));
        general.chain(own).fold(ColumnTolerances::default(), |tolerances, entry| tolerances.with(entry.rule))
    }

    pub fn named_columns(&self) -> Vec<&str> {
        let mut columns = Vec::new();
        for column in self.entries.iter().filter_map(|entry| entry.column.as_deref()) {
            if !columns.contains(&column) {
                columns.push(column);
            }
        }
        columns
    }

    pub fn names(&self) -> Vec<String> {
        let spell = |Entry { column, name, .. }: &Entry| match column {
            Some(column) => format!("{column}:{name}"),
            None => name.clone(),
        };
        self.entries.iter().map(spell).collect()
    }
}

impl Entry {
    fn parse(item: &str) -> Result<Self> {
        let (column, name) = item.rsplit_once(':').map_or((None, item), |(column, rule)| (Some(column.trim()), rule));
        if column == Some("") {
            return Err(Code::Invalid.error("name a column before the colon, or leave the colon out"));
        }
        let name = name.to_ascii_lowercase().replace('_', "-").split('=').map(str::trim).collect::<Vec<_>>().join("=");
        let rule = match name.split_once('=').unwrap_or((&name, "")) {
            ("newlines", "") => Rule::Newlines,
            ("trailing-spaces", "") => Rule::TrailingSpaces,
            ("empty-is-null", "") => Rule::EmptyIsNull,
            ("case", "") => Rule::Case,
            ("float", amount) => match amount.parse() {
                Ok(amount @ 0.0..1.0) => Rule::Float(amount),
                _ => return Err(Code::Invalid.error("give a relative amount from 0 to below 1, such as float=1e-9")),
            },
            ("time", "") => return Err(Code::Invalid.error("give an amount, such as time=1ms")),
            ("time", amount) => Rule::Time(parse_duration(amount)?),
            _ => return Err(Code::Invalid.error(format!("no such tolerance; the valid ones are {VALID}"))),
        };
        Ok(Self { column: column.map(str::to_owned), rule, name })
    }
}

/// The tolerances in force for one column.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ColumnTolerances {
    newlines: bool,
    trailing_spaces: bool,
    empty_is_null: bool,
    case: bool,
    float: Option<f64>,
    time: Option<Duration>,
}

impl ColumnTolerances {
    /// Whether values that these tolerances equate share one spelling, as a keyless table needs. Nearness has none.
    pub fn canonical_for(&self, kind: &Kind) -> bool {
        match kind.element() {
            Kind::Float => self.float.is_none(),
            Kind::Time | Kind::Timestamp | Kind::TimestampTz | Kind::Interval => self.time.is_none(),
            Kind::Date => self.time.is_none_or(|time| time < Duration::from_hours(24)),
            _ => true,
        }
    }

    pub(super) fn with(mut self, rule: Rule) -> Self {
        match rule {
            Rule::Newlines => self.newlines = true,
            Rule::TrailingSpaces => self.trailing_spaces = true,
            Rule::EmptyIsNull => self.empty_is_null = true,
            Rule::Case => self.case = true,
            Rule::Float(amount) => self.float = Some(amount),
            Rule::Time(amount) => self.time = Some(amount),
        }
        self
    }

    /// The one spelling of all that is equated with a scalar, or `None` if no tolerance applies to it.
    #[inline]
    pub(super) fn loosen<'a>(&self, value: &'a Canonical<'_>) -> Option<Canonical<'a>> {
        match value {
            Canonical::Text(bytes) | Canonical::Bytes(bytes) if self.empty_is_null && bytes.is_empty() => {
                Some(Canonical::Null)
            }
            Canonical::Text(text) if self.newlines || self.trailing_spaces || self.case => Some(self.loosen_text(text)),
            _ => None,
        }
    }

    fn loosen_text<'a>(&self, text: &'a [u8]) -> Canonical<'a> {
        let mut text = Cow::Borrowed(if self.trailing_spaces { without_trailing_blanks(text) } else { text });
        if self.empty_is_null && text.is_empty() {
            return Canonical::Null;
        }
        if self.newlines && text.contains(&b'\r') {
            text = with_line_feeds(&text).into();
        }
        if self.case {
            text = with_case_folded(&text).into();
        }
        Canonical::Text(text)
    }

    /// Whether two scalars are as good as equal. `has_float` says that one of them was stored as a float.
    pub(super) fn accept(&self, source: &Canonical<'_>, target: &Canonical<'_>, has_float: bool) -> bool {
        if let (Some(limit), Some((source, target))) = (self.time, comparable_times(source, target)) {
            return source.abs_diff(target) <= limit.as_micros();
        }
        if has_float
            && let Some(limit) = self.float
            && let (Some(source), Some(target)) = (finite_float(source), finite_float(target))
        {
            return (source - target).abs() <= limit * source.abs().max(target.abs());
        }
        self.loosen(source).as_ref().unwrap_or(source) == self.loosen(target).as_ref().unwrap_or(target)
    }
}

/// Both in microseconds, if only those can tell them apart.
pub(super) fn comparable_times(source: &Canonical<'_>, target: &Canonical<'_>) -> Option<(i128, i128)> {
    match (source, target) {
        (Canonical::Moment(source), Canonical::Moment(target)) => Some((*source, *target)),
        (
            Canonical::Interval { micros: source, days, months },
            Canonical::Interval { micros: target, days: target_days, months: target_months },
        ) if days == target_days && months == target_months => Some(((*source).into(), (*target).into())),
        _ => None,
    }
}

fn finite_float(number: &Canonical<'_>) -> Option<f64> {
    let float = match number {
        Canonical::Int(int) => *int as f64,
        Canonical::Decimal(decimal) => decimal.to_float()?,
        Canonical::Float(bits) => f64::from_bits(*bits),
        _ => return None,
    };
    float.is_finite().then_some(float)
}

fn with_line_feeds(text: &[u8]) -> Vec<u8> {
    let mut lines = text.split(|&byte| byte == b'\r');
    let mut out = lines.next().unwrap_or_default().to_vec();
    for line in lines {
        out.push(b'\n');
        out.extend_from_slice(line.strip_prefix(b"\n").unwrap_or(line));
    }
    out
}

fn with_case_folded(text: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(text.len());
    for chunk in text.utf8_chunks() {
        out.extend_from_slice(fold_case(chunk.valid()).as_bytes());
        out.extend_from_slice(chunk.invalid());
    }
    out
}
