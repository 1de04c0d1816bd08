//! Where rows go: a database, files, or both. A rehearsal has neither.

use std::collections::HashSet;

use rowcall_common::Result;
use rowcall_common::archive::{Mode, MovePlan, Route};
use rowcall_db::Link;

use super::cargo::{Cargo, Halt};
use super::database::Database;
use super::files::Files;
use super::station::{Chosen, Station, canonical};
use crate::slot::Attempt;

#[derive(Default)]
pub(super) struct Sinks<'a> {
    database: Option<Database<'a>>,
    files: Option<Files<'a>>,
}

impl<'a> Sinks<'a> {
    /// Fences the earlier attempts at this shard.
    pub(super) async fn claim(
        attempt: &Attempt<'a>,
        plan: &'a MovePlan,
        destination: Option<&'a mut Link>,
    ) -> Result<Self> {
        let mut sinks = Self::default();
        let folder = plan.spec.folder.as_ref().filter(|_| plan.mode != Mode::Restore);
        let folder = folder.map(|folder| attempt.archives.resolve(folder)).transpose()?;
        folder
            .iter()
            .filter(|_| plan.mode == Mode::Move && !plan.spec.to_database)
            .try_for_each(|it| rowcall_files::check_lasts(it))?;
        if !plan.spec.apply {
            return Ok(sinks);
        }
        // A child may belong to the parents of several shards, so those take turns in one slot.
        let slot = if plan.spec.follow { 1 } else { attempt.shard };
        if let Some(link) = destination {
            sinks.database = Some(Database::claim(attempt, plan, slot, link).await?);
        }
        sinks.files = folder.map(|folder| Files::claim(&folder, plan, slot)).transpose()?;
        Ok(sinks)
    }

    /// Steps 3 and 4. What stays in the cargo is durable in every sink, and has been read back exactly.
    pub(super) async fn put(&mut self, cargo: &mut Cargo) -> Result<(), Halt> {
        if let Some(files) = &self.files {
            files.sift(cargo)?;
        }
        if let Some(database) = &mut self.database {
            database.put(cargo).await?;
        }
        self.files.as_mut().map_or(Ok(()), |files| files.put(cargo))
    }

    /// The source has committed the delete of what was last put.
    pub(super) async fn confirm(&mut self) -> Result<()> {
        if let Some(database) = &mut self.database {
            database.confirm().await?;
        }
        self.files.as_mut().map_or(Ok(()), Files::confirm)
    }

    /// Confirms the copies that an interrupted move left unconfirmed, and whose rows the source no longer has.
    pub(super) async fn sweep(&mut self, source: &mut Station<'_>) -> Result<()> {
        if let Some(database) = &mut self.database {
            database.sweep(source).await?;
        }
        if let Some(files) = &mut self.files {
            files.sweep(source).await?;
        }
        Ok(())
    }
}

/// For each of these rows or keys, whether the source has its key, whatever the job's filter.
pub(super) async fn still_in_source(source: &mut Station<'_>, route: &Route, keys: &[&[u8]]) -> Result<Vec<bool>> {
    let (codec, mut present) = (route.own_keys(), HashSet::new());
    source.begin(&[&route.source], "UTC", false).await?;
    let queries = Chosen::rows(&route.source, route.key(), keys)?.select(route.key());
    source.read(&queries, |key| canonical(&codec, key).map(|key| drop(present.replace(key)))).await?;
    source.commit().await?;
    keys.iter().map(|key| Ok(present.contains(&canonical(&codec, key)?))).collect()
}
