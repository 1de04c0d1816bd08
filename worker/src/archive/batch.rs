//! The five steps of a batch. The source's rows stay locked from the first step to the last, and the delete names
//! only the keys of rows whose copies have been committed and read back. If the source's transaction ends early, for
//! whatever reason, the delete fails with it.

use std::collections::{HashMap, HashSet};

use rowcall_common::archive::{Carrier, Mode, MovePlan, Route};
use rowcall_common::plan::{Plan, require_column};
use rowcall_common::row::cell_at;
use rowcall_common::schema::{Column, Referrer};
use rowcall_common::spec::SOURCE;
use rowcall_common::value::Value;
use rowcall_common::{Code, Result};
use rowcall_db::{Condition, Link, Lock, Query};

use super::cargo::{Cargo, Halt};
use super::sink::Sinks;
use super::station::{Chosen, Station, key_cells};
use crate::slot::Attempt;

pub(super) const LOCKED: &str = "another transaction holds it";
/// A batch of several rows is halved past the first of these. One row and its children are left past the second.
const MOST_BATCH_BYTES: usize = 12 << 20;
const MOST_FAMILY_BYTES: usize = 64 << 20;

pub(super) struct Source<'a> {
    pub station: Station<'a>,
    plan: &'a Plan,
    routes: &'a [Route],
    /// By route, where it has a destination table.
    carriers: Vec<Option<Carrier<'a>>>,
    is_move: bool,
    deletes: bool,
}

impl<'a> Source<'a> {
    pub(super) fn new(attempt: &Attempt<'a>, moving: &'a MovePlan, link: &'a mut Link) -> Result<Self> {
        let (plan, zone, is_move) = (attempt.plan, attempt.plan.zone()?, moving.mode == Mode::Move);
        Ok(Self {
            station: Station::new(link, attempt.batch_patience()),
            plan,
            routes: &moving.routes,
            carriers: moving.routes.iter().map(|route| route.carrier(&zone)).collect::<Result<_>>()?,
            is_move,
            deletes: is_move && moving.spec.apply,
        })
    }

    /// Returns the rows that have arrived, or in a rehearsal would.
    pub(super) async fn carry(&mut self, keys: &[Vec<u8>], sinks: &mut Sinks<'_>) -> Result<Cargo, Halt> {
        let tables: Vec<_> = self.routes.iter().map(|route| &route.source).collect();
        self.station.begin(&tables, &self.plan.time_zone, self.deletes).await?;
        let cargo = match self.steps(keys, sinks).await {
            Err(halt @ (Halt::Refused(_) | Halt::Later(_))) => {
                return self.station.roll_back().await.map_err(Halt::from).and(Err(halt));
            }
            cargo => cargo?,
        };
        self.station.commit().await?;
        if self.deletes {
            sinks.confirm().await?;
        }
        Ok(cargo)
    }

    async fn steps(&mut self, keys: &[Vec<u8>], sinks: &mut Sinks<'_>) -> Result<Cargo, Halt> {
        let mut cargo = Cargo::default();
        for place in 0..self.routes.len() {
            self.select(place, keys, &mut cargo).await?;
            self.check_selection(place, &mut cargo).await?;
        }
        sinks.put(&mut cargo).await?;
        if self.deletes {
            for place in 0..self.routes.len() {
                self.check_for_new_hazards(place).await?;
            }
            for (route, rows) in self.routes.iter().zip(&cargo.rows).rev() {
                self.station.delete(&Chosen::rows(&route.source, route.key(), rows)?, rows.len()).await?;
            }
        }
        Ok(cargo)
    }

    async fn check_for_new_hazards(&mut self, place: usize) -> Result<()> {
        let route = &self.routes[place];
        let followed = self.routes.iter().flat_map(|child| &child.parents).filter(|(parent, _)| *parent == place);
        let known: Vec<_> = followed.map(|(_, link)| link).chain(&route.keepers).map(|link| &link.table).collect();
        match self.station.call(|session| session.new_hazard(&route.source, &known)).await? {
            Some(why) => Err(Code::Conflict
                .error(format!("rows can no longer be safely deleted from {}, because {why}", route.source.name))),
            None => Ok(()),
        }
    }

    async fn select(&mut self, place: usize, keys: &[Vec<u8>], cargo: &mut Cargo) -> Result<(), Halt> {
        let route = &self.routes[place];
        let lock =
            self.deletes.then_some(if place == 0 && route.can_skip_locked { Lock::OrSkip } else { Lock::OrWait });
        let mut like = Query { lock, ..Query::of(&route.source, &route.columns) };
        let by_parent: Vec<_> =
            route.parents.iter().map(|(_, link)| own_columns(route, link)).collect::<Result<_>>()?;
        let mut chosen = Vec::new();
        if place == 0 {
            // The condition is judged again, on the version that is locked.
            like.conditions = Query::chosen_rows(self.plan, SOURCE).conditions;
            chosen.push(Chosen::rows(&route.source, route.key(), keys)?);
        }
        for ((parent, link), columns) in route.parents.iter().zip(&by_parent) {
            chosen.push(Chosen::new(
                &route.source,
                columns,
                referred_values(&self.routes[*parent], link, &cargo.rows[*parent])?,
            ));
        }
        let queries: Vec<_> = chosen.iter().flat_map(|chosen| chosen.queries(&like)).collect();

        let room = if keys.len() > 1 {
            MOST_BATCH_BYTES
        } else if place > 0 {
            MOST_FAMILY_BYTES
        } else {
            usize::MAX
        };
        let (mut rows, mut seen, mut bytes) = (Vec::new(), HashMap::new(), cargo.bytes());
        let read = self.station.read(&queries, |row| {
            bytes += row.len();
            // A child may be reached through several parents.
            if bytes <= room && *seen.entry(key_cells(row, route.key())?).or_insert(rows.len()) == rows.len() {
                rows.push(row.to_vec());
            } else if bytes <= room && place == 0 {
                return Err(Code::Query.error("two rows share a key, so its unique index may be corrupt; reindex it"));
            }
            Ok(())
        });
        match read.await {
            Err(error) if error.code == Code::Busy => return Err(Halt::Later(LOCKED.to_owned())),
            read => read?,
        }
        if bytes > room {
            return Err(Halt::Refused(format!("with its children it is over {} MB", MOST_FAMILY_BYTES >> 20)));
        }
        if matches!(lock, Some(Lock::OrSkip)) && rows.len() < keys.len() {
            // Of those that did not come, the ones that still match were skipped.
            let absent = Chosen::rows(&route.source, route.key(), keys.iter().filter(|key| !seen.contains_key(*key)))?;
            let queries =
                absent.queries(&Query { conditions: like.conditions.clone(), ..Query::of(&route.source, route.key()) });
            let mut skipped = Vec::new();
            self.station
                .read(&queries, |key| {
                    skipped.extend((!seen.contains_key(key)).then(|| (key.to_vec(), LOCKED.to_owned())));
                    Ok(())
                })
                .await?;
            cargo.waiting.extend(skipped);
        }
        drop((queries, chosen));
        cargo.rows.push(rows);
        Ok(())
    }

    async fn check_selection(&mut self, place: usize, cargo: &mut Cargo) -> Result<(), Halt> {
        let route = &self.routes[place];
        if let Some((carrier, target)) = self.carriers[place].as_mut().zip(route.target.as_ref()) {
            cargo.sift(place, |row| target.objection(carrier, row))?;
        }
        for keeper in route.keepers.iter().filter(|_| self.is_move) {
            let like = Query { conditions: vec![Condition::Referred(keeper)], ..Query::of(&route.source, route.key()) };
            let (queries, mut held) =
                (Chosen::rows(&route.source, route.key(), &cargo.rows[place])?.queries(&like), HashSet::new());
            self.station
                .read(&queries, |key| {
                    held.insert(key.to_vec());
                    Ok(())
                })
                .await?;
            drop(queries);
            let why = format!("rows of {} refer to it", keeper.table);
            if place > 0 && !held.is_empty() {
                return Err(Halt::Later(format!("rows of {} refer to its children", keeper.table)));
            }
            cargo.rows[place].retain(|row| key_cells(row, route.key()).is_ok_and(|key| !held.contains(&key)));
            cargo.waiting.extend(held.into_iter().map(|key| (key, why.clone())));
        }
        Ok(())
    }
}

fn own_columns(child: &Route, link: &Referrer) -> Result<Vec<Column>> {
    link.columns.iter().map(|(own, _)| require_column(&child.source, own).cloned()).collect()
}

/// A NULL is referred to by nothing.
fn referred_values<'r>(parent: &Route, link: &Referrer, rows: &'r [Vec<u8>]) -> Result<Vec<Vec<Value<'r>>>> {
    let place = |(_, theirs): &(String, String)| parent.columns.iter().position(|column| column.name == *theirs);
    let places: Vec<_> = link.columns.iter().map(place).collect::<Option<_>>().ok_or_else(|| {
        Code::Invalid.error(format!("refused: {} refers to a column that is left behind", link.table))
    })?;
    let values = |row: &'r Vec<u8>| {
        places.iter().map(|place| Value::decode(&parent.columns[*place].kind, cell_at(row, *place)?)).collect()
    };
    let values: Vec<Vec<_>> = rows.iter().map(values).collect::<Result<_>>()?;
    Ok(values.into_iter().filter(|values| !values.iter().any(Value::is_null)).collect())
}
