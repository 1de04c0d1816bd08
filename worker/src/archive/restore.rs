//! Loads some of a table's parts, by the same insert and read-back as a move.

use std::time::Instant;

use rowcall_common::archive::RowJson;
use rowcall_common::shard::{Border, Range};
use rowcall_common::{Code, Result};
use rowcall_db::Link;
use rowcall_files::Shelf;
use tokio::task::block_in_place;

use super::Account;
use super::cargo::{Cargo, Halt, Halves};
use super::pace::Pace;
use super::sink::Sinks;

pub(super) async fn run<'a>(account: &mut Account<'a>, link: &'a mut Link) -> Result<()> {
    let Account { attempt, plan, .. } = *account;
    let route = &plan.routes[0];
    let (Some(folder), Some((name, parts)), Range::Between { from, to }) =
        (&plan.spec.folder, &route.shelf, &attempt.task.shard.range)
    else {
        return Err(Code::Internal.error("a restore has no files"));
    };
    let shelf = block_in_place(|| Shelf::open(attempt.archives.resolve(folder)?.join(name)))?;
    let place = |border: &Option<Border>, open: usize| {
        border.as_ref().map_or(Ok(open), |it| it.integer().map(|it| it as usize))
    };
    let listed = shelf.parts().get(place(from, 0)?..place(to, parts.len())?);
    let listed = listed.ok_or_else(|| Code::Invalid.error(format!("{name} has lost parts since it was verified")))?;

    let (json, mut carrier) = (RowJson::new(&route.columns), route.carrier(&attempt.plan.zone()?)?);
    let (mut pace, mut sinks) = (Pace::new(attempt, plan)?, Sinks::claim(attempt, plan, Some(link)).await?);
    for listed in listed {
        let rows = (0..).zip(block_in_place(|| shelf.read(&listed.part, &json))?);
        let mut rows = rows.filter(|(line, _)| !listed.replaced.contains(*line)).map(|(_, row)| row);
        let mut halves = Halves::default();
        while let Some(mut batch) = halves.next(|| Ok(rows.by_ref().take(pace.batch_rows()).collect()))? {
            pace.check_time()?;
            let (mut cargo, started) = (Cargo { rows: vec![batch.clone()], ..Cargo::default() }, Instant::now());
            let put = async {
                if let Some((carrier, target)) = carrier.as_mut().zip(route.target.as_ref()) {
                    cargo.sift(0, |row| target.objection(carrier, row))?;
                }
                sinks.put(&mut cargo).await
            };
            match put.await {
                Ok(()) => pace.learn(batch.len(), cargo.bytes(), started.elapsed()),
                Err(Halt::Failed(error)) => return Err(error),
                Err(_) if batch.len() > 1 => {
                    halves.split(batch);
                    continue;
                }
                Err(Halt::Refused(reason) | Halt::Later(reason)) => cargo = account.refused(batch.remove(0), reason)?,
            }
            account.add(cargo).await?;
            pace.rest().await;
        }
    }
    Ok(())
}
