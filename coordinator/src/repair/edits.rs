//! Decides what to write for one key, from both sides' rows.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use rowcall_common::merge::{Group, Judge};
use rowcall_common::plan::Plan;
use rowcall_common::row::cells;
use rowcall_common::schema::{Column, TableName};
use rowcall_common::spec::Side;
use rowcall_common::value::Value;
use rowcall_common::{Code, Result, names};
use rowcall_db::repair::{Action, Change, Destination, Literals, Writer};

use super::lookup::Held;

pub(super) const SPLIT: &str = "no version of the key has a majority";

/// All that is needed to write to one table of one target.
pub(super) struct Editors<'a> {
    pub plan: &'a Plan,
    pub side: Side,
    pub destination: &'a Destination,
    /// For the source, or for each other node.
    pub by_source: BTreeMap<Side, Editor<'a>>,
}

/// Writes the rows of one other side.
pub(super) struct Editor<'a> {
    plan: &'a Plan,
    source: Side,
    side: Side,
    destination: &'a Destination,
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
    source: Side,
    null_key_parts: Vec<bool>,
    guarded: Vec<usize>,
    written: Vec<usize>,
}

impl<'a> Editors<'a> {
    pub(super) fn new(plan: &'a Plan, side: Side, destination: &'a Destination, delete_extra: bool) -> Result<Self> {
        let sources = plan
            .sides
            .keys()
            .filter(|other| if plan.lanes_are_joint() { **other != side } else { **other == plan.lead });
        let editor = |&source: &Side| Ok((source, Editor::new(plan, [source, side], destination, delete_extra)?));
        Ok(Self { plan, side, destination, by_source: sources.map(editor).collect::<Result<_>>()? })
    }

    pub(super) fn table(&self) -> &TableName {
        &self.plan.sides[&self.side].table.name
    }

    pub(super) fn agree(&self, Held { right, target }: &Held) -> Result<bool> {
        let Some((source, rows)) = right else { return Ok(false) };
        let Some(editor) = self.by_source.get(source) else { return Ok(true) };
        Ok(match (rows.count(), target.count()) {
            (0, 0) => true,
            (1, 1) => editor.changed(rows.row(0), target.row(0))?.is_empty(),
            _ => false,
        })
    }

    /// For sides that do not agree. An error is the reason to leave the key.
    pub(super) fn edit(&self, writer: &dyn Writer, Held { right, target }: &Held) -> Result<(Shape, Literals)> {
        let (source, rows) = right.as_ref().ok_or_else(|| Code::Unsupported.error(SPLIT))?;
        self.by_source[source].edit(writer, rows, target)
    }

    pub(super) fn statement(&self, writer: &dyn Writer, shape: &Shape, rows: &[&Literals]) -> String {
        self.by_source[&shape.source].statement(writer, shape, rows)
    }
}

impl<'a> Editor<'a> {
    fn new(plan: &'a Plan, sides: [Side; 2], destination: &'a Destination, delete_extra: bool) -> Result<Self> {
        let ([source, target], zone) = (sides.map(|side| &plan.sides[&side]), plan.zone()?);
        let judge = plan.judge(sides[0], sides[1])?;
        let (mut source_columns, mut target_columns) = (source.columns.clone(), target.columns.clone());
        let mut free: Vec<_> = target.table.columns.iter().filter(|column| !target.columns.contains(column)).collect();
        for ignored in source.table.columns.iter().filter(|column| !source.columns.contains(column)) {
            if let Some(place) = names::find("column", &ignored.name, free.iter().map(|column| column.name.as_str()))? {
                source_columns.push(ignored.clone());
                target_columns.push(free.remove(place).clone());
            }
        }
        let [source, side] = sides;
        Ok(Self { plan, source, side, destination, source_columns, target_columns, judge, zone, delete_extra })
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

    fn edit(&self, writer: &dyn Writer, source: &Group, target: &Group) -> Result<(Shape, Literals)> {
        let leave = |reason: &str| Err(Code::Unsupported.error(reason));
        let is_writable = |place: &usize| !self.destination.generated.contains(&self.target_columns[*place].name);
        let (key_len, compared) = (self.plan.layout.key_len(), self.plan.layout.columns.len());
        let (action, guarded, written): (_, Vec<_>, Vec<_>) = match (source.count(), target.count()) {
            (2.., _) | (_, 2..) => return leave("the key has several rows on one side"),
            (0, _) if !self.delete_extra => {
                return leave("only the target has it; --delete-extra deletes it");
            }
            (0, _) => (Action::Delete, (key_len..compared).collect(), Vec::new()),
            (_, 0) => (Action::Insert, Vec::new(), (0..self.target_columns.len()).filter(is_writable).collect()),
            (1, 1) => {
                let changed: Vec<_> =
                    self.changed(source.row(0), target.row(0))?.into_iter().filter(is_writable).collect();
                if changed.is_empty() {
                    return leave("it differs only in columns that the target generates");
                }
                (Action::Update, changed.clone(), changed)
            }
        };
        if let Some(why) = self.destination.hidden_referrers.as_ref().filter(|_| action == Action::Delete) {
            return leave(&format!("deleting it could cascade: {why}"));
        }

        let [source, target] = [source, target].map(|rows| cells(rows.row(0)).collect::<Result<Vec<_>>>());
        let (source, target) = (source?, target?);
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
        Ok((Shape { action, source: self.source, null_key_parts, guarded, written }, literals))
    }

    fn statement(&self, writer: &dyn Writer, shape: &Shape, rows: &[&Literals]) -> String {
        let columns = |places: &[usize]| places.iter().map(|place| &self.target_columns[*place]).collect::<Vec<_>>();
        let key: Vec<_> = self.target_columns.iter().zip(shape.null_key_parts.iter().copied()).collect();
        let (guarded, written) = (&columns(&shape.guarded), &columns(&shape.written));
        let (table, destination) = (&self.plan.sides[&self.side].table.name, self.destination);
        writer.statement(Change { action: shape.action, table, destination, key: &key, guarded, written }, rows)
    }
}
