//! Which columns are compared, and by which key.

use serde::{Deserialize, Serialize};

use super::Member;
use crate::names;
use crate::report::{StructureKind, StructureNote};
use crate::schema::{Column, Table};
use crate::spec::JobSpec;
use crate::value::{ColumnTolerances, Kind, Tolerances};
use crate::{Code, Result};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// As the source names them, the key first.
    pub columns: Vec<String>,
    /// The kind in which each key column is compared.
    pub key_kinds: Vec<Kind>,
    /// The whole row is the key.
    pub keyless: bool,
}

/// One side's columns, matched to a layout.
#[derive(Clone, Debug)]
pub struct Pairing {
    pub layout: Layout,
    pub columns: Vec<Column>,
    pub window_column: Option<Column>,
    pub structure: Vec<StructureNote>,
}

/// The source's columns that a job asks for.
pub struct SourceColumns<'a> {
    table: &'a Table,
    key: Vec<&'a Column>,
    others: Vec<&'a Column>,
    window_column: Option<&'a Column>,
    /// With what the targets call each.
    renamed: Vec<(&'a Column, String)>,
    pub ignored: Vec<&'a str>,
}

impl Layout {
    pub fn key_len(&self) -> usize {
        self.key_kinds.len()
    }

    /// Empty for a keyless table.
    pub fn key(&self) -> &[String] {
        if self.keyless { &[] } else { &self.columns[..self.key_len()] }
    }

    /// What a difference's key and changes refer to. Without values, a keyless row is known by its hash.
    pub fn columns_of_differences(&self, no_values: bool) -> Vec<String> {
        if self.keyless && no_values { vec!["row_md5".to_owned()] } else { self.columns.clone() }
    }

    pub(super) fn tolerances(&self, tolerances: &Tolerances, members: &[Member]) -> Result<Vec<ColumnTolerances>> {
        let for_column = |(place, name): (usize, &String)| {
            let tolerances =
                if place < self.key().len() { ColumnTolerances::default() } else { tolerances.for_column(name) };
            if self.keyless
                && !members.iter().all(|member| tolerances.canonical_for(&member.pairing.columns[place].kind))
            {
                return Err(Code::Invalid.error(format!(
                    "the table has no key, so rows cannot be paired for a float or time tolerance on {name}; \
                     name a key with --key, or drop the tolerance"
                )));
            }
            Ok(tolerances)
        };
        self.columns.iter().enumerate().map(for_column).collect()
    }
}

impl Pairing {
    /// Gives pairings of the same columns one kind for each key column, in which they can all be merged.
    pub fn unite(pairings: &mut [Self]) {
        let Some(first) = pairings.first() else { return };
        let kind_at = |place: usize| {
            let kinds = pairings.iter().map(|pairing| &pairing.columns[place].kind);
            let common = kinds.fold(first.columns[place].kind.clone(), |common, kind| common.common(kind));
            key_kind(&common, &common)
        };
        let kinds: Vec<_> = (0..first.layout.key_len()).map(kind_at).collect();
        pairings.iter_mut().for_each(|pairing| pairing.layout.key_kinds.clone_from(&kinds));
    }
}

impl<'a> SourceColumns<'a> {
    pub fn key(&self) -> &[&'a Column] {
        &self.key
    }

    pub fn key_only(self) -> Self {
        Self { others: Vec::new(), ..self }
    }

    pub fn all(&self) -> impl Iterator<Item = &'a Column> {
        self.key.iter().chain(&self.others).copied()
    }

    /// Names in `--columns` and `--ignore` need not be in this table, as a job may have many.
    pub fn choose(table: &'a Table, spec: &JobSpec) -> Result<Self> {
        let present = |wanted: &[String]| -> Result<Vec<&Column>> {
            wanted.iter().filter_map(|name| find_column(table, name).transpose()).collect()
        };
        let (included, excluded) = (present(&spec.columns)?, present(&spec.ignore)?);
        let key = if spec.key.is_empty() { natural_key(table, &excluded) } else { chosen_key(table, spec, &excluded)? };
        let wanted =
            |column: &&Column| (spec.columns.is_empty() || included.contains(column)) && !excluded.contains(column);
        let (others, ignored): (Vec<_>, Vec<_>) = table.columns.iter().filter(|c| !key.contains(c)).partition(wanted);
        if key.is_empty() && others.is_empty() && !table.columns.is_empty() {
            return Err(Code::Invalid.error("--columns and --ignore leave no column to compare"));
        }
        let window_column = spec.window.as_ref().map(|window| time_column(table, &window.column)).transpose()?;
        let ignored = ignored.iter().map(|column| column.name.as_str()).collect();
        let mut renamed = Vec::new();
        for (name, other) in &spec.renamed_columns {
            renamed.extend(find_column(table, name)?.map(|column| (column, other.clone())));
        }
        Ok(Self { table, key, others, window_column, renamed, ignored })
    }

    /// Matches the columns by name. Returns the source's pairing, then the target's.
    pub fn pair_with(&self, target: &Table) -> Result<(Pairing, Pairing)> {
        let counterparts = self.counterparts(target)?;
        let counterpart =
            |column: &Column| counterparts.iter().find(|(own, _)| own.name == column.name).map(|pair| pair.1);
        let mut structure = Vec::new();
        let mut pairs = Vec::new();
        for &column in self.key.iter().chain(&self.others) {
            match counterpart(column) {
                Some(theirs) => pairs.push((column, theirs)),
                None => structure.push(StructureNote {
                    kind: StructureKind::MissingColumn,
                    message: format!("the target has no column {}", self.name_in_target(column)),
                    is_difference: true,
                }),
            }
        }
        let unpaired =
            target.columns.iter().filter(|column| !counterparts.iter().any(|pair| pair.1.name == column.name));
        structure.extend(unpaired.map(|column| StructureNote {
            kind: StructureKind::ExtraColumn,
            message: format!("only the target has the column {}", column.name),
            is_difference: false,
        }));

        let keyless = self.key.is_empty() || self.key.iter().any(|column| counterpart(column).is_none());
        let key_len = if keyless { pairs.len() } else { self.key.len() };
        let layout = Layout {
            columns: pairs.iter().map(|(own, _)| own.name.clone()).collect(),
            key_kinds: pairs[..key_len].iter().map(|(own, theirs)| key_kind(&own.kind, &theirs.kind)).collect(),
            keyless,
        };
        let target_window =
            self.window_column.map(|column| time_column(target, self.name_in_target(column))).transpose()?;
        let (own, theirs) = pairs.into_iter().map(|(own, theirs)| (own.clone(), theirs.clone())).unzip();
        Ok((
            Pairing {
                layout: layout.clone(),
                columns: own,
                window_column: self.window_column.cloned(),
                structure: Vec::new(),
            },
            Pairing { layout, columns: theirs, window_column: target_window.cloned(), structure },
        ))
    }

    pub fn name_in_target<'s>(&'s self, column: &'s Column) -> &'s str {
        self.renamed.iter().find(|(own, _)| own.name == column.name).map_or(&column.name, |(_, other)| other)
    }

    /// A target column that one source column names exactly is not offered to another that differs in case.
    fn counterparts<'t>(&self, target: &'t Table) -> Result<Vec<(&'a Column, &'t Column)>> {
        let is_named = |column: &Column| self.table.columns.iter().any(|own| self.name_in_target(own) == column.name);
        let mut free: Vec<_> = target.columns.iter().filter(|column| !is_named(column)).collect();
        let mut pairs = Vec::new();
        for own in &self.table.columns {
            let name = self.name_in_target(own);
            if let Some(theirs) = target.column(name) {
                pairs.push((own, theirs));
            } else if let Some(place) = names::find("column", name, free.iter().map(|column| column.name.as_str()))? {
                pairs.push((own, free.remove(place)));
            }
        }
        Ok(pairs)
    }
}

/// Widened where that costs nothing, so that more targets share a layout.
fn key_kind(source: &Kind, target: &Kind) -> Kind {
    match source.common(target) {
        Kind::Int => Kind::Decimal,
        Kind::Date => Kind::Timestamp,
        kind => kind,
    }
}

fn column_names(table: &Table) -> impl Iterator<Item = &str> + Clone {
    table.columns.iter().map(|column| column.name.as_str())
}

fn find_column<'a>(table: &'a Table, name: &str) -> Result<Option<&'a Column>> {
    Ok(names::find("column", name, column_names(table))?.map(|place| &table.columns[place]))
}

pub fn require_column<'a>(table: &'a Table, name: &str) -> Result<&'a Column> {
    find_column(table, name)?.ok_or_else(|| names::not_found("column", name, column_names(table)).within(&table.name))
}

fn time_column<'a>(table: &'a Table, name: &str) -> Result<&'a Column> {
    let column = require_column(table, name)?;
    if !column.kind.is_time() {
        return Err(Code::Invalid.error(format!(
            "--time-column {} is {}, not a date or a timestamp; filter on it with --where instead",
            column.name, column.declared_type
        )));
    }
    Ok(column)
}

fn chosen_key<'a>(table: &'a Table, spec: &JobSpec, excluded: &[&Column]) -> Result<Vec<&'a Column>> {
    let mut key = Vec::new();
    for name in &spec.key {
        let column = require_column(table, name)?;
        if key.contains(&column) || excluded.contains(&column) {
            return Err(Code::Invalid.error(format!("the key column {name} is repeated in --key or named in --ignore")));
        }
        key.push(column);
    }
    Ok(key)
}

/// The first unique index over columns that are neither nullable nor ignored.
fn natural_key<'a>(table: &'a Table, excluded: &[&Column]) -> Vec<&'a Column> {
    let usable = |name: &String| table.column(name).filter(|column| !column.nullable && !excluded.contains(column));
    let unique = table.indexes.iter().filter(|index| (index.unique || index.primary) && !index.columns.is_empty());
    unique.filter_map(|index| index.columns.iter().map(usable).collect()).next().unwrap_or_default()
}
