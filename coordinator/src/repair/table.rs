//! One table on one target: batches of keys are read, written and read again.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};

use rowcall_common::{Code, Error, Result};
use rowcall_db::lookup::Key;
use rowcall_db::repair::{Action, Literals};
use rowcall_db::{Link, within};
use rowcall_proto::v1::Difference;
use rowcall_proto::v1::difference::Kind;

use super::edits::{Editors, Shape};
use super::lookup::Links;
use super::outcome::Outcome;
use super::{Damage, Repair};
use crate::DifferenceQuery;

const BATCH_KEYS: u64 = 4_000;
/// Without an index each batch costs a scan.
const SCANNED_BATCH_KEYS: u64 = 50_000;
const BATCH_BYTES: u64 = 16 << 20;
/// Well within the smallest `max_allowed_packet` that servers come with.
const STATEMENT_BYTES: usize = 1 << 20;
const WRITTEN_MEANWHILE: &str = "it differs again: a side was written to meanwhile, or the target altered the value";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Keys {
    Extra,
    Others,
    /// Those whose writes had no effect.
    Waiting,
}

pub(super) struct TableRepair<'a> {
    repair: &'a Repair,
    damage: &'a Damage,
    pub editor: Editors<'a>,
    outcome: &'a mut Outcome,
    waiting: Vec<Task>,
    hasher: RandomState,
}

struct Task {
    key: Key,
    /// How many of the job's differences have this key.
    copies: u64,
    /// A hash of the target's row at the first try. A later try must not overwrite what came since.
    first_seen: Option<u64>,
    refusal: Option<String>,
}

impl<'a> TableRepair<'a> {
    pub(super) fn new(repair: &'a Repair, damage: &'a Damage, editor: Editors<'a>, outcome: &'a mut Outcome) -> Self {
        Self { repair, damage, editor, outcome, waiting: Vec::new(), hasher: RandomState::new() }
    }

    pub(super) fn waiting(&self) -> usize {
        self.waiting.len()
    }

    pub(super) fn finish(mut self) {
        for task in std::mem::take(&mut self.waiting) {
            self.leave(&task, task.refusal.as_deref().unwrap_or_default());
        }
        self.outcome.end();
    }

    /// Fails only if the other tables would fail too.
    pub(super) async fn pass(&mut self, keys: Keys, links: &mut Links<'_>) -> Result<()> {
        if self.outcome.has_ended() {
            return Ok(());
        }
        match self.run(keys, links).await {
            Err(error) if matches!(error.code, Code::Connection | Code::Login | Code::Stalled | Code::Cancelled) => {
                Err(error)
            }
            Err(error) => {
                self.outcome.fail(error);
                links.close_unless_at_rest().await;
                Ok(())
            }
            Ok(()) => Ok(()),
        }
    }

    async fn run(&mut self, keys: Keys, links: &mut Links<'_>) -> Result<()> {
        let (counts, table) = (self.damage.counts, &self.damage.table);
        if keys == Keys::Waiting {
            let tasks = std::mem::take(&mut self.waiting).into_iter().rev().collect();
            return self.in_batches(tasks, links).await;
        }
        if 0 == if keys == Keys::Extra { counts.extra } else { counts.missing + counts.changed } {
            return Ok(());
        }
        let mut query = DifferenceQuery {
            job: self.repair.request.job.clone(),
            table: Some(table.pattern()),
            target: Some(links.target.label().to_owned()),
            ..DifferenceQuery::default()
        };
        loop {
            let page = self.repair.coordinator.differences(query.clone()).await?;
            let groups =
                page.groups.into_iter().filter(|group| group.schema == table.schema && group.table == table.name);
            let wanted = groups.flat_map(|group| group.differences).filter(|difference| match keys {
                Keys::Extra => difference.kind() == Kind::Extra,
                _ => matches!(difference.kind(), Kind::Missing | Kind::Changed),
            });
            let tasks = self.tasks(wanted)?;
            self.in_batches(tasks, links).await?;
            if page.next_page_token.is_empty() {
                return Ok(());
            }
            query.page_token = page.next_page_token;
        }
    }

    /// One for each key.
    fn tasks(&self, differences: impl Iterator<Item = Difference>) -> Result<Vec<Task>> {
        let Editors { plan, side, .. } = self.editor;
        let codecs =
            plan.sides.keys().map(|side| Ok((*side, plan.key_codec(*side)?))).collect::<Result<BTreeMap<_, _>>>()?;
        let (mut tasks, mut places) = (Vec::new(), HashMap::new());
        for difference in differences {
            let (speller, mut canonical) = (difference.speller(side), Vec::new());
            codecs[&speller].write_key(&difference.key_cells, &mut canonical)?;
            let place = *places.entry(canonical.clone()).or_insert(tasks.len());
            if place == tasks.len() {
                let key = Key { speller, cells: difference.key_cells, canonical };
                tasks.push(Task { key, copies: 0, first_seen: None, refusal: None });
            }
            tasks[place].copies += 1;
        }
        Ok(tasks)
    }

    async fn in_batches(&mut self, tasks: Vec<Task>, links: &mut Links<'_>) -> Result<()> {
        let sides = self.editor.by_source.keys().chain([&self.editor.side]).map(|side| &self.editor.plan.sides[side]);
        let sides: Vec<_> = sides.collect();
        let widest = sides.iter().map(|side| side.table.estimated_row_bytes).fold(1, u64::max);
        let most = if sides.iter().all(|side| side.can_look_up) { BATCH_KEYS } else { SCANNED_BATCH_KEYS };
        let mut tasks = tasks.into_iter();
        while tasks.len() > 0 {
            self.repair.check_wanted()?;
            let batch = tasks.by_ref().take((BATCH_BYTES / widest).clamp(1, most) as usize).collect();
            self.batch(batch, links).await?;
        }
        Ok(())
    }

    async fn batch(&mut self, tasks: Vec<Task>, links: &mut Links<'_>) -> Result<()> {
        let found = links.read(&self.editor, &Vec::from_iter(tasks.iter().map(|task| &task.key))).await?;
        let mut shapes = BTreeMap::<_, Vec<_>>::new();
        for (mut task, held) in tasks.into_iter().zip(found) {
            let seen = self.hasher.hash_one(&held.target);
            if self.editor.agree(&held)? {
                self.count(&task, None);
            } else if *task.first_seen.get_or_insert(seen) != seen {
                self.leave(&task, WRITTEN_MEANWHILE);
            } else {
                let edit = self.editor.edit(&*links.target.session()?.writer(), &held);
                match edit {
                    Ok((shape, literals)) => {
                        shapes.entry(shape).or_default().push((Task { refusal: None, ..task }, literals))
                    }
                    Err(reason) => self.leave(&task, &reason.message),
                }
            }
        }
        let mut written = Vec::new();
        for (shape, mut rows) in shapes {
            self.write(&shape, &mut rows, links.target).await?;
            written.extend(rows.into_iter().map(|(task, _)| (task, shape.action)));
        }
        if self.repair.request.apply && !written.is_empty() {
            return self.verify(written, links).await;
        }
        written.iter().for_each(|(task, action)| self.count(task, Some(*action)));
        Ok(())
    }

    /// A statement that is refused is halved, until the rows at fault stand alone.
    async fn write(&self, shape: &Shape, mut rows: &mut [(Task, Literals)], target: &mut Link) -> Result<()> {
        let (label, plan) = (target.label().to_owned(), self.editor.plan);
        let own = &plan.sides[&self.editor.side];
        let patience = plan.patience(own, own.table.estimated_rows, 1);
        let mut writer = target.session()?.writer();
        let mut parts = Vec::new();
        while !rows.is_empty() {
            let mut bytes = 0;
            let fitting = rows.iter().take(writer.rows_per_statement()).take_while(|(_, literals)| {
                bytes += literals.all().map(String::len).sum::<usize>();
                bytes <= STATEMENT_BYTES
            });
            let length = fitting.count().max(1);
            let (part, rest) = rows.split_at_mut(length);
            parts.push(part);
            rows = rest;
        }
        parts.reverse();
        while let Some(part) = parts.pop() {
            let literals: Vec<_> = part.iter().map(|(_, literals)| literals).collect();
            let statement = self.editor.statement(&*writer, shape, &literals);
            if !self.repair.request.apply {
                self.repair.print(&label, statement + ";\n\n").await?;
                continue;
            }
            match within(patience, writer.commit(&statement)).await {
                Ok(()) => {}
                Err(error) if is_about_rows(&error) && part.len() > 1 => {
                    let (first, second) = part.split_at_mut(part.len() / 2);
                    parts.extend([second, first]);
                }
                Err(error) if is_about_rows(&error) => part[0].0.refusal = Some(self.refusal(&error)),
                // Such as a child table that row security hides. The table's other changes can still be made.
                Err(error) if error.code == Code::Denied && shape.action == Action::Delete => {
                    part.iter_mut().for_each(|(task, _)| task.refusal = Some(self.refusal(&error)));
                }
                Err(error) => return Err(error.within(label)),
            }
        }
        Ok(())
    }

    fn refusal(&self, error: &Error) -> String {
        match &error.sqlstate {
            // The server's words can quote a value.
            Some(sqlstate) if self.editor.plan.no_values => format!("the target refused it with SQLSTATE {sqlstate}"),
            _ => format!("the target refused it: {error}"),
        }
    }

    async fn verify(&mut self, written: Vec<(Task, Action)>, links: &mut Links<'_>) -> Result<()> {
        let found = links.read(&self.editor, &Vec::from_iter(written.iter().map(|(task, _)| &task.key))).await?;
        for ((mut task, action), held) in written.into_iter().zip(found) {
            if self.editor.agree(&held)? {
                self.count(&task, Some(action));
            } else if task.first_seen != Some(self.hasher.hash_one(&held.target)) {
                self.leave(&task, WRITTEN_MEANWHILE);
            } else {
                let cause = match action {
                    Action::Delete => "other rows refer to it, or a trigger keeps it",
                    Action::Update => {
                        "the target kept its value: it rounds it, other rows refer to it, or a trigger sets it"
                    }
                    Action::Insert => "the target did not keep it under this key",
                };
                // An insert that went in under another key must not be repeated.
                if task.refusal.is_none() && action != Action::Delete {
                    self.leave(&task, cause);
                    continue;
                }
                task.refusal.get_or_insert_with(|| cause.to_owned());
                self.waiting.push(task);
            }
        }
        Ok(())
    }

    fn count(&mut self, task: &Task, action: Option<Action>) {
        self.outcome.count(action);
        self.outcome.count_copies(task.copies - 1);
    }

    fn leave(&mut self, task: &Task, reason: &str) {
        self.outcome.leave(reason, task.copies, || {
            let values = task.key.values(self.editor.plan).unwrap_or_default();
            values.iter().map(|value| value.text().unwrap_or("NULL".into())).collect::<Vec<_>>().join(", ")
        });
    }
}

/// Rather than about the table or the server, as a read-only transaction is.
fn is_about_rows(error: &Error) -> bool {
    matches!(error.code, Code::Query | Code::Busy) && !error.sqlstate.as_deref().is_some_and(|it| it.starts_with("25"))
}
