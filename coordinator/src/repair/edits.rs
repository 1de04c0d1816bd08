//! Decides what to write for one key, from both sides' rows.

use jiff::tz::TimeZone;
use rowcall_common::merge::Judge;
use rowcall_common::plan::Plan;
use rowcall_common::row::{Cell, take_cell};
use rowcall_common::schema::{Column, TableName};
use rowcall_common::spec::Side;
use rowcall_common::value::Value;
use rowcall_common::{Code, Result, names};
use rowcall_db::repair::{Action, Change, Destination, Literals, Writer};

use super::lookup::Found;

pub(super) struct Editor<'a> {
    pub plan: &'a Plan,
    pub side: Side,
    pub destination: &'a Destination,
    /// The compared columns, then the ignored ones that both sides have, which a new row needs too.
    pub source_columns: Vec<Column>,
    target_columns: Vec<Column>,
    judge: Judge,
    zone: TimeZone,
    delete_extra: bool,
}

/// Rows of one shape share a statement. Columns are given by their places.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Shape {
    pub action: Action,
    null_key_parts: Vec<bool>,
    guarded: Vec<usize>,
    written: Vec<usize>,
}

impl<'a> Editor<'a> {
    pub(super) fn new(plan: &'a Plan, side: Side, destination: &'a Destination, delete_extra: bool) -> Result<Self> {
        let (source, target, zone) = (plan.source(), &plan.sides[&side], plan.zone()?);
        let kinds = |columns: &[Column]| columns.iter().map(|column| column.kind.clone()).collect::<Vec<_>>();
        let judge = Judge::new(&kinds(&source.columns), &kinds(&target.columns), &plan.tolerances, &zone);
        let (mut source_columns, mut target_columns) = (source.columns.clone(), target.columns.clone());
        let mut free: Vec<_> = target.table.columns.iter().filter(|column| !target.columns.contains(column)).collect();
        for ignored in source.table.columns.iter().filter(|column| !source.columns.contains(column)) {
            if let Some(place) = names::find("column", &ignored.name, free.iter().map(|column| column.name.as_str()))? {
                source_columns.push(ignored.clone());
                target_columns.push(free.remove(place).clone());
            }
        }
        Ok(Self { plan, side, destination, source_columns, target_columns, judge, zone, delete_extra })
    }

    pub(super) fn table(&self) -> &TableName {
        &self.plan.sides[&self.side].table.name
    }

    /// The places of the columns that differ beyond the job's tolerances.
    fn changed(&self, source: &[u8], target: &[u8]) -> Result<Vec<usize>> {
        let mut places = Vec::new();
        self.judge.changed_columns(source, target, |place, _, _, _| {
            places.push(place);
            Ok(())
        })?;
        Ok(places)
    }

    pub(super) fn agree(&self, source: &Found, target: &Found) -> Result<bool> {
        Ok(match (source, target) {
            (Found::Nothing, Found::Nothing) => true,
            (Found::Row(source), Found::Row(target)) => self.changed(source, target)?.is_empty(),
            _ => false,
        })
    }

    /// For sides that do not agree. An error is the reason to leave the key.
    pub(super) fn edit(&self, writer: &dyn Writer, source: &Found, target: &Found) -> Result<(Shape, Literals)> {
        let leave = |reason: &str| Err(Code::Unsupported.error(reason));
        let is_writable = |place: &usize| !self.destination.generated.contains(&self.target_columns[*place].name);
        let (key_len, compared) = (self.plan.layout.key_len(), self.plan.layout.columns.len());
        let (action, guarded, written): (_, Vec<_>, Vec<_>) = match (source, target) {
            (Found::Several, _) | (_, Found::Several) => return leave("the key has several rows on one side"),
            (Found::Nothing, _) if !self.delete_extra => {
                return leave("only the target has it; --delete-extra deletes it");
            }
            (Found::Nothing, _) => (Action::Delete, (key_len..compared).collect(), Vec::new()),
            (_, Found::Nothing) => {
                (Action::Insert, Vec::new(), (0..self.target_columns.len()).filter(is_writable).collect())
            }
            (Found::Row(source), Found::Row(target)) => {
                let changed: Vec<_> = self.changed(source, target)?.into_iter().filter(is_writable).collect();
                if changed.is_empty() {
                    return leave("it differs only in columns that the target generates");
                }
                (Action::Update, changed.clone(), changed)
            }
        };
        if let Some(why) = self.destination.hidden_referrers.as_ref().filter(|_| action == Action::Delete) {
            return leave(&format!("deleting it could cascade: {why}"));
        }

        let (source, target) = (cells(source)?, cells(target)?);
        let new = |place: usize| {
            let (column, from) = (&self.target_columns[place], &self.source_columns[place].kind);
            let value = Value::convert(source[place], from, &column.kind, &self.zone)?;
            let fits = |value: &Value| (column.nullable || !value.is_null()) && !writer.takes_for_null(value);
            value.filter(fits).and_then(|value| writer.literal(&value, column)).ok_or_else(|| {
                let Column { name, declared_type, .. } = column;
                Code::Unsupported.error(format!("the target's {name} ({declared_type}) cannot hold the source's value"))
            })
        };
        let old = |place: usize| {
            let column = &self.target_columns[place];
            let literal = writer.literal(&Value::decode(&column.kind, target[place])?, column);
            literal
                .ok_or_else(|| Code::Unsupported.error(format!("the target's {} has no spelling in SQL", column.name)))
        };
        let is_new = action == Action::Insert;
        let literals = Literals {
            key: (0..key_len).map(|place| if is_new { new(place) } else { old(place) }).collect::<Result<_>>()?,
            guarded: guarded.iter().map(|place| old(*place)).collect::<Result<_>>()?,
            written: written.iter().map(|place| new(*place)).collect::<Result<_>>()?,
        };
        let null_key_parts = if is_new { &source } else { &target }[..key_len].iter().map(Option::is_none).collect();
        Ok((Shape { action, null_key_parts, guarded, written }, literals))
    }

    pub(super) fn statement(&self, writer: &dyn Writer, shape: &Shape, rows: &[&Literals]) -> String {
        let columns = |places: &[usize]| places.iter().map(|place| &self.target_columns[*place]).collect::<Vec<_>>();
        let key: Vec<_> = self.target_columns.iter().zip(shape.null_key_parts.iter().copied()).collect();
        let (guarded, written) = (&columns(&shape.guarded), &columns(&shape.written));
        let (table, destination) = (self.table(), self.destination);
        writer.statement(Change { action: shape.action, table, destination, key: &key, guarded, written }, rows)
    }
}

fn cells(found: &Found) -> Result<Vec<Cell<'_>>> {
    let mut rest = if let Found::Row(row) = found { &row[..] } else { &[] };
    std::iter::from_fn(|| (!rest.is_empty()).then(|| take_cell(&mut rest))).collect()
}
