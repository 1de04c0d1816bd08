//! The rules that a source's rows must obey to arrive unchanged in a target's columns. What the source's own types
//! already guarantee gets no rule, and so is not read.

use super::{Rule, Severity, Test, Unit};
use crate::Result;
use crate::plan::SourceColumns;
use crate::plan::types::{Capacity, Type, UNLIMITED};
use crate::schema::{Column, Server, Table};
use crate::spec::JobSpec;
use crate::value::Kind;

#[derive(Clone, Copy)]
pub struct Home<'a> {
    pub server: &'a Server,
    pub table: &'a Table,
}

pub fn derive(source: Home, target: Home) -> Result<Vec<Rule>> {
    let (own, theirs) = SourceColumns::choose(source.table, &JobSpec::default())?.pair_with(target.table)?;
    let lacks = theirs.structure.into_iter().filter(|note| note.is_difference).map(|note| note.message);
    let fault = Some(lacks.collect::<Vec<_>>().join("; ")).filter(|fault| !fault.is_empty());
    let mut rules = vec![structure(fault)];
    rules.extend(for_columns([source.server, target.server], [&own.columns, &theirs.columns]));
    Ok(rules)
}

/// Each pair has the source's, then the target's.
pub fn for_columns([from, to]: [&Server; 2], [own, theirs]: [&[Column]; 2]) -> Vec<Rule> {
    own.iter().zip(theirs).flat_map(|(own, theirs)| Fit { own, theirs, from, to, rules: Vec::new() }.rules()).collect()
}

pub fn structure(fault: Option<String>) -> Rule {
    Rule::new("the target has every column".to_owned(), Test::Given { fault }, Vec::new())
}

struct Fit<'a> {
    own: &'a Column,
    theirs: &'a Column,
    from: &'a Server,
    to: &'a Server,
    rules: Vec<Rule>,
}

fn is_text(kind: &Kind) -> bool {
    matches!(kind, Kind::Text | Kind::PaddedText)
}

impl Fit<'_> {
    fn add(&mut self, what: impl std::fmt::Display, test: Test) -> &mut Rule {
        self.rules.push_mut(Rule::new(format!("{} {what}", self.own.name), test, vec![self.own.name.clone()]))
    }

    fn add_range(&mut self, min: impl ToString, max: impl ToString) {
        let test = Test::Range { min: Some(min.to_string()), max: Some(max.to_string()) };
        self.add(format!("is in the range of {}", self.theirs.declared_type), test);
    }

    fn add_scale(&mut self, digits: u64) {
        self.add(format!("is not rounded by {}", self.theirs.declared_type), Test::Scale { max: digits as u32 });
    }

    fn rules(mut self) -> Vec<Rule> {
        let (own, theirs) = (self.own, self.theirs);
        let loses_empty = self.to.takes_empty_for_null() && own.kind == Kind::Text;
        if !theirs.nullable && (own.nullable || loses_empty) {
            let rule = self.add(if loses_empty { "is neither NULL nor empty" } else { "is not NULL" }, Test::NotNull);
            (rule.nulls_fail, rule.empty_is_null) = (true, loses_empty);
        } else if loses_empty {
            let test = Test::LengthRange { min: Some(1), max: None, unit: Unit::Characters };
            self.add("is not empty, which becomes NULL", test).severity = Severity::Warn;
        }
        let both = |is: fn(&Kind) -> bool| is(&own.kind) && is(&theirs.kind);
        let is_limited_below =
            (own.kind.is_number() && !matches!(theirs.kind, Kind::Bool | Kind::Float) && both(Kind::is_number))
                || (both(Kind::is_time) && theirs.kind != Kind::Date);
        if own.kind != theirs.kind && !is_text(&theirs.kind) && !is_limited_below {
            self.add(format!("converts to {}", theirs.declared_type), Test::Converts { to: theirs.kind.clone() });
        }
        if is_text(&own.kind) {
            self.add_repertoire();
        }
        if both(Kind::is_time) {
            self.add_calendar();
        }
        self.add_capacity();
        self.rules
    }

    fn add_repertoire(&mut self) {
        let (own, theirs) = (&*self.own.repertoire, &*self.theirs.repertoire);
        let (what, refused) = match theirs {
            "utf8mb3" | "utf8" if own != theirs => ("has no character that needs 4 bytes", r"\x{10000}-\x{10FFFF}"),
            "ascii" if own != theirs => ("is ASCII", r"\x80-\x{10FFFF}"),
            "LATIN1" if own != theirs => ("is Latin-1", r"\x00\x{100}-\x{10FFFF}"),
            _ if self.from.is_mysql() && !self.to.is_mysql() => ("holds no NUL", r"\x00"),
            _ => return,
        };
        self.add(what, Test::RegexMatch { pattern: format!("^[^{refused}]*$") });
    }

    fn add_calendar(&mut self) {
        match (self.from.is_mysql(), self.to.is_mysql(), &self.theirs.kind) {
            (true, false, _) => drop(self.add("is a real date", Test::ValidDate { formats: Vec::new() })),
            (true, true, Kind::TimestampTz) if self.own.kind == Kind::TimestampTz => {}
            (_, true, Kind::TimestampTz) => self.add_range("1970-01-01T00:00:01Z", "2038-01-19T03:14:07.999999Z"),
            (false, true, _) => self.add_range("0001-01-01", "9999-12-31 23:59:59.999999"),
            _ => {}
        }
    }

    fn add_capacity(&mut self) {
        let (own, theirs) = (Type::of(self.own, self.from.is_mysql()), Type::of(self.theirs, self.to.is_mysql()));
        let is_counted = self.own.kind.is_number() || is_text(&self.own.kind);
        let is_typed_alike = std::mem::discriminant(&own.capacity) == std::mem::discriminant(&theirs.capacity);
        let may_overflow = theirs.is_narrower_than(&own)
            || !(is_typed_alike || self.own.kind == Kind::Int || self.own.kind == Kind::Bool);
        let may_have_fraction = !matches!(self.own.kind, Kind::Int | Kind::Bool | Kind::Date);
        match theirs.capacity {
            // openGauss's tinyint has no sign.
            Capacity::Integer { bits, signed }
                if is_counted && (may_overflow || (bits == 8 && !self.to.is_mysql())) =>
            {
                let signed = signed && (bits > 8 || self.to.is_mysql());
                let past = 1_i128 << (bits - u32::from(signed));
                self.add_range(if signed { -past } else { 0 }, past - 1);
                if self.own.kind.is_number() && may_have_fraction {
                    self.add_scale(0);
                }
            }
            Capacity::Decimal { whole_digits, scale } if is_counted && may_overflow && scale != UNLIMITED => {
                let most = format!("0{}.{}0", "9".repeat(whole_digits as usize), "9".repeat(scale as usize));
                self.add_range(
                    if self.theirs.declared_type.contains("unsigned") { "0".into() } else { format!("-{most}") },
                    most,
                );
                if may_have_fraction {
                    self.add_scale(scale);
                }
            }
            Capacity::Float { bytes: 4 } if is_counted && may_overflow => {
                self.add_range(format!("{:e}", f32::MIN), format!("{:e}", f32::MAX))
            }
            Capacity::Fraction(digits @ ..6) if may_have_fraction && theirs.is_narrower_than(&own) => {
                self.add_scale(digits)
            }
            Capacity::Sized(most) | Capacity::Large(most) if most != UNLIMITED => {
                let unit = unit_of(self.theirs, self.to);
                let widest = match (own.capacity, unit_of(self.own, self.from)) {
                    (Capacity::Sized(own) | Capacity::Large(own), own_unit)
                        if own_unit == unit || unit == Unit::Characters =>
                    {
                        own
                    }
                    (Capacity::Sized(own), _) => own * 4,
                    _ => UNLIMITED,
                };
                if widest > most {
                    let name = if unit == Unit::Characters { "characters" } else { "bytes" };
                    self.add(
                        format!("has at most {most} {name}"),
                        Test::LengthRange { min: None, max: Some(most), unit },
                    );
                }
            }
            _ => {}
        }
    }
}

/// What a column's length counts.
fn unit_of(column: &Column, server: &Server) -> Unit {
    let name = column.declared_type.split(['(', ' ']).next().unwrap_or_default();
    let counts_bytes = match server.is_mysql() {
        true => !matches!(name, "char" | "varchar"),
        false => column.kind == Kind::Bytes || (server.counts_text_in_bytes() && name != "nvarchar2"),
    };
    match &*column.repertoire.to_ascii_lowercase() {
        _ if !counts_bytes => Unit::Characters,
        "gbk" | "gb2312" | "big5" => Unit::DoubleBytes,
        "latin1" | "ascii" => Unit::Characters,
        _ => Unit::Bytes,
    }
}
