//! Rule files, in YAML or JSON.

use std::collections::HashSet;
use std::path::Path;
use std::{fmt, io};

use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_saphyr::Spanned;

use super::date_format::DateFormat;
use super::{Rule, Severity, TableRules, Test, Threshold, Unit, pattern};
use crate::config::{at_line, syntax};
use crate::value::Decimal;
use crate::window::parse_duration;
use crate::{Code, Error, Result, names};

const LONGEST_FILE: usize = 2 << 20;
/// Each can add two cells to a row, and PostgreSQL sends at most 1,664.
const MOST_RULES_IN_A_TABLE: usize = 500;
const FORMS: &str = "write table: NAME, and under rules a list of entries such as - {column: c, type: NotNull}";
const TYPES: [&str; 14] = [
    "NotNull",
    "RegexMatch",
    "LengthRange",
    "EnumIn",
    "Range",
    "ValidDate",
    "Scale",
    "CustomSql",
    "Unique",
    "ForeignKey",
    "RowCount",
    "Freshness",
    "TableExists",
    "IndexValid",
];

/// One table's rules, or a list of such under `tables`.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenTable {
    table: Option<String>,
    primary_key: Option<Names>,
    rules: Option<Vec<Spanned<WrittenRule>>>,
    tables: Option<Vec<Spanned<WrittenTable>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenRule {
    name: Option<String>,
    r#type: Spanned<String>,
    #[serde(alias = "columns")]
    column: Option<Names>,
    severity: Option<Spanned<String>>,
    #[serde(alias = "where")]
    filter: Option<String>,
    threshold: Option<String>,
    nulls: Option<String>,
    treat_empty_string_as_null: Option<bool>,
    pattern: Option<String>,
    min: Option<String>,
    max: Option<String>,
    unit: Option<String>,
    values: Option<Vec<String>>,
    format: Option<Names>,
    violation: Option<String>,
    query: Option<String>,
    references: Option<String>,
    #[serde(alias = "referenced_column")]
    referenced_columns: Option<Names>,
    max_age: Option<String>,
    index: Option<String>,
}

/// One name, or a list of them.
struct Names(Vec<String>);

impl<'de> Deserialize<'de> for Names {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Names {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a name or a list of names")
    }

    fn visit_str<E>(self, name: &str) -> Result<Self, E> {
        Ok(Self(vec![name.to_owned()]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose()).collect::<Result<_, _>>().map(Self)
    }
}

fn invalid(message: impl fmt::Display) -> Error {
    Code::Invalid.error(message)
}

fn names(list: Option<Names>) -> Vec<String> {
    list.map(|list| list.0).unwrap_or_default()
}

/// The place among `words` of one that is spelt in any letter case, with or without separators.
fn choose(what: &str, written: &str, words: &[&str]) -> Result<usize> {
    let plain = written.replace(['_', '-', ' '], "");
    words.iter().position(|word| word.eq_ignore_ascii_case(&plain)).ok_or_else(|| {
        let near =
            names::nearest(&plain, words.iter().map(|word| (*word, word))).map(|word| format!(" did you mean {word}?"));
        invalid(format!("unknown {what} {written};{} write one of: {}", near.unwrap_or_default(), words.join(", ")))
    })
}

/// The text that was read from a file, if it holds sound rules.
pub fn rule_text(path: &Path, read: io::Result<String>) -> Result<String> {
    let text = read.map_err(|error| match error.kind() {
        io::ErrorKind::InvalidData => invalid("this is not UTF-8 text; save the file as UTF-8"),
        _ => invalid(format!("cannot be read: {error}")),
    });
    text.and_then(|text| parse_rules(&text).map(|_| text)).map_err(|error| error.within(path.display()))
}

pub fn parse_rules(text: &str) -> Result<Vec<TableRules>> {
    if text.len() > LONGEST_FILE {
        return Err(invalid(format!("a rule file may be at most {} MB; split it", LONGEST_FILE >> 20)));
    }
    let mut file = syntax::parse_strictly::<Option<WrittenTable>>(text, FORMS)?.unwrap_or_default();
    match file.tables.take() {
        None => Ok(vec![file.validate(1)?]),
        Some(tables)
            if tables.is_empty() || file.table.is_some() || file.rules.is_some() || file.primary_key.is_some() =>
        {
            Err(at_line(1, invalid("write either table and rules, or a list of those under tables")))
        }
        Some(tables) => tables.into_iter().map(|table| table.value.validate(table.referenced.line())).collect(),
    }
}

impl WrittenTable {
    fn validate(self, line: u64) -> Result<TableRules> {
        let (Some(table), Some(written), None) =
            (self.table, self.rules.filter(|rules| !rules.is_empty()), self.tables)
        else {
            return Err(at_line(line, invalid(format!("a table needs its name and at least one rule; {FORMS}"))));
        };
        if written.len() > MOST_RULES_IN_A_TABLE {
            return Err(at_line(line, invalid(format!("a table may have at most {MOST_RULES_IN_A_TABLE} rules"))));
        }
        let (mut rules, mut taken) = (Vec::new(), HashSet::new());
        for Spanned { value: rule, referenced, .. } in written {
            let word = |what, word: &Spanned<String>, words| {
                choose(what, &word.value, words).map_err(|error| at_line(word.referenced.line(), error))
            };
            let kind = TYPES[word("type", &rule.r#type, &TYPES)?];
            let severity =
                rule.severity.as_ref().map(|it| word("severity", it, &["BLOCK", "WARN", "INFO"])).transpose()?;
            let severity = [Severity::Block, Severity::Warn, Severity::Info][severity.unwrap_or(0)];
            let is_named = rule.name.is_some();
            let rule = rule.validate(kind).map_err(|error| at_line(referenced.line(), error))?;
            if !taken.insert(rule.name.clone()) && is_named {
                return Err(at_line(
                    referenced.line(),
                    invalid(format!("two rules are called {}; rename one", rule.name)),
                ));
            }
            rules.push(Rule { severity, ..rule });
        }
        Ok(TableRules { table, key: names(self.primary_key), rules })
    }
}

impl WrittenRule {
    fn validate(mut self, kind: &str) -> Result<Rule> {
        let test = self.take_test(kind)?;
        let allowed = match test {
            Test::Condition { .. } | Test::IndexValid { index: None } => 0..=usize::MAX,
            Test::Unique | Test::ForeignKey { .. } => 1..=usize::MAX,
            Test::Query { .. } | Test::RowCount { .. } | Test::TableExists | Test::IndexValid { .. } => 0..=0,
            _ => 1..=1,
        };
        let columns = names(self.column.take());
        if !allowed.contains(&columns.len()) {
            return Err(invalid(match (columns.len(), allowed.end()) {
                (0, _) => format!("{kind} needs the key column"),
                (_, 0) => format!("this {kind} takes no column"),
                _ => format!("{kind} takes one column; write a rule for each"),
            }));
        }
        let name = self.name.take().filter(|name| !name.trim().is_empty());
        let name = name.unwrap_or_else(|| format!("{kind} {}", columns.join(", ")).trim_end().to_owned());
        let mut rule = Rule::new(name, test, columns);
        let (test, is_query) = (&rule.test, matches!(rule.test, Test::Query { .. }));
        if !test.reads_no_rows() && !is_query {
            rule.filter = self.filter.take().map(|sql| not_blank("filter", sql)).transpose()?;
        }
        if !test.is_on_the_table() {
            let fix = || invalid("write threshold as a number of rows, such as 10, or as a percentage, such as 0.5%");
            rule.threshold = Threshold::parse(self.threshold.take().as_deref().unwrap_or("0")).ok_or_else(fix)?;
        }
        if !test.is_on_the_table() && !is_query {
            let written = self.nulls.take_if(|_| *test != Test::NotNull);
            let choice = written.map(|word| choose("treatment of NULL", &word, &["skip", "fail"])).transpose()?;
            rule.nulls_fail = *test == Test::NotNull || choice == Some(1);
            let has_value = !matches!(test, Test::Condition { .. });
            rule.empty_is_null = self.treat_empty_string_as_null.take_if(|_| has_value).unwrap_or(false);
        }
        self.leftover().map_or(Ok(rule), |key| Err(invalid(format!("this {kind} does not take the key {key}"))))
    }

    fn take_test(&mut self, kind: &str) -> Result<Test> {
        let required = |key: &str, value: &mut Option<String>| {
            value
                .take()
                .ok_or_else(|| invalid(format!("{kind} needs the key {key}")))
                .and_then(|text| not_blank(key, text))
        };
        Ok(match kind {
            "NotNull" => Test::NotNull,
            "RegexMatch" => {
                let pattern = self.pattern.take().ok_or_else(|| invalid("RegexMatch needs the key pattern"))?;
                pattern::compile(&pattern)?;
                Test::RegexMatch { pattern }
            }
            "LengthRange" => {
                let unit = self.unit.take().map(|word| choose("unit", &word, &["characters", "bytes"])).transpose()?;
                let [min, max] = self.take_whole_bounds(kind)?;
                Test::LengthRange { min, max, unit: if unit == Some(1) { Unit::Bytes } else { Unit::Characters } }
            }
            "EnumIn" => match self.values.take().filter(|values| !values.is_empty()) {
                Some(values) => Test::EnumIn { values },
                None => return Err(invalid("EnumIn needs the key values, with a list of at least one")),
            },
            "Range" => {
                let [min, max] = self.take_bounds(kind)?;
                Test::Range { min, max }
            }
            "ValidDate" => {
                let formats = names(self.format.take());
                formats.iter().try_for_each(|format| DateFormat::parse(format).map(drop))?;
                Test::ValidDate { formats }
            }
            "Scale" => {
                Test::Scale { max: whole("max", &required("max", &mut self.max)?)?.try_into().unwrap_or(u32::MAX) }
            }
            "CustomSql" if self.query.is_some() => Test::Query { sql: required("query", &mut self.query)? },
            "CustomSql" => Test::Condition { violation: required("violation or query", &mut self.violation)? },
            "Unique" => Test::Unique,
            "ForeignKey" => Test::ForeignKey {
                table: required("references", &mut self.references)?,
                columns: names(self.referenced_columns.take()),
            },
            "RowCount" => {
                let [min, max] = self.take_whole_bounds(kind)?;
                Test::RowCount { min, max }
            }
            "Freshness" => Test::Freshness { max_age: parse_duration(&required("max_age", &mut self.max_age)?)? },
            "TableExists" => Test::TableExists,
            _ => Test::IndexValid { index: self.index.take() },
        })
    }

    fn take_bounds(&mut self, kind: &str) -> Result<[Option<String>; 2]> {
        match [self.min.take(), self.max.take()] {
            [None, None] => Err(invalid(format!("{kind} needs min, max or both"))),
            bounds => Ok(bounds),
        }
    }

    fn take_whole_bounds(&mut self, kind: &str) -> Result<[Option<u64>; 2]> {
        let [min, max] = self.take_bounds(kind)?;
        match [min.map(|min| whole("min", &min)).transpose()?, max.map(|max| whole("max", &max)).transpose()?] {
            [Some(min), Some(max)] if min > max => Err(invalid("min is above max")),
            bounds => Ok(bounds),
        }
    }

    /// A key that this type has no use for, and would otherwise ignore in silence.
    fn leftover(&self) -> Option<&'static str> {
        let keys = [
            ("filter", self.filter.is_some()),
            ("threshold", self.threshold.is_some()),
            ("nulls", self.nulls.is_some()),
            ("treat_empty_string_as_null", self.treat_empty_string_as_null.is_some()),
            ("pattern", self.pattern.is_some()),
            ("min", self.min.is_some()),
            ("max", self.max.is_some()),
            ("unit", self.unit.is_some()),
            ("values", self.values.is_some()),
            ("format", self.format.is_some()),
            ("violation", self.violation.is_some()),
            ("query", self.query.is_some()),
            ("references", self.references.is_some()),
            ("referenced_columns", self.referenced_columns.is_some()),
            ("max_age", self.max_age.is_some()),
            ("index", self.index.is_some()),
        ];
        keys.into_iter().find_map(|(key, is_left)| is_left.then_some(key))
    }
}

fn not_blank(key: &str, text: String) -> Result<String> {
    if text.trim().is_empty() { Err(invalid(format!("{key} is empty"))) } else { Ok(text) }
}

fn whole(key: &str, text: &str) -> Result<u64> {
    // 1.000 is one, or a thousand.
    let number = Decimal::parse(text).ok().filter(|_| !text.contains('.') || text.ends_with(".0"));
    let number = number.and_then(|number| number.to_int()?.try_into().ok());
    number.ok_or_else(|| invalid(format!("write {key} as a whole number, in digits alone")))
}
