//! `archive` and `restore`: whatever happens, each row ends in exactly one place, unchanged.

mod crashes;
mod features;
mod files;
mod follow;
mod hazards;
mod limits;
mod stale;
mod types;
mod writers;

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;
use serde_json::Value;

use crate::support::{Invocation, MySql, Outcome, Postgres, Rowcall, Running, Side, Step, Tripwire};

const ITEMS: &str = "CREATE TABLE items (id int PRIMARY KEY, note varchar(40), amount decimal(12,2));";
const ROWS: &str = "INSERT INTO items VALUES (1, 'one', 1.25), (2, '', 0), (3, NULL, NULL), (4, 'it''s 山 ', -4.5),
    (5, 'five', 5), (6, 'six', 6), (7, 'stays', 7), (8, 'stays too', 8);";
/// The first six rows.
const OLD: [&str; 4] = ["--table", "items", "--where", "id <= 6"];

const LOCK: Step = ("source", "FOR UPDATE");
const BEGIN_WRITE: Step = ("destination", "READ WRITE");
const COMMIT_COPY: Step = ("destination", "COMMIT");
const DELETE: Step = ("source", "DELETE FROM");
const COMMIT_DELETE: Step = ("source", "COMMIT");

#[derive(Clone, Copy, Debug, PartialEq)]
enum Engine {
    Postgres,
    MySql,
}

const ENGINES: [Engine; 2] = [Engine::Postgres, Engine::MySql];

impl Engine {
    fn pick<T>(self, postgres: T, mysql: T) -> T {
        if self == Self::Postgres { postgres } else { mysql }
    }

    /// On a server that does not sync.
    fn side(self, sql: &str) -> Box<dyn Side> {
        match self {
            Self::Postgres => Box::new(Postgres::shared().schema().with(sql)),
            Self::MySql => Box::new(MySql::shared().database().with(sql)),
        }
    }

    fn durable(self, sql: &str) -> Box<dyn Side> {
        match self {
            Self::Postgres => Box::new(Postgres::durable().schema().with(sql)),
            Self::MySql => Box::new(MySql::durable().database().with(sql)),
        }
    }

    /// SQL for a trigger on `items`. `when` is such as `BEFORE INSERT`.
    fn trigger(self, when: &str, body: &str) -> String {
        self.pick(
            format!(
                "CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT
                 AS $$ BEGIN {}; RETURN NEW; END $$;
                 CREATE TRIGGER meddle {when} ON items FOR EACH ROW EXECUTE PROCEDURE meddle();",
                body.trim_start_matches("SET ")
            ),
            format!("CREATE TRIGGER meddle {when} ON items FOR EACH ROW {body};"),
        )
    }
}

/// A source with [`ROWS`] and a place for them, both behind a tripwire.
struct Scene {
    rowcall: Rowcall,
    wire: Tripwire,
    source: Box<dyn Side>,
    /// Otherwise the folder `vault`.
    table: Option<Box<dyn Side>>,
    urls: [String; 2],
    original: Vec<String>,
}

impl Scene {
    fn new(source: Box<dyn Side>, table: Option<Box<dyn Side>>) -> Self {
        let wire = Tripwire::default();
        let destination = table.as_ref().map_or("file:vault".into(), |it| wire.before("destination", &it.url()));
        let urls = [wire.before("source", &source.url()), destination];
        Self { rowcall: Rowcall::new(), wire, original: rows(&*source, "items"), source, table, urls }
    }

    fn to_table(engine: Engine) -> Self {
        Self::new(engine.side(&format!("{ITEMS}{ROWS}")), Some(engine.durable(ITEMS)))
    }

    fn to_files(engine: Engine) -> Self {
        Self::new(engine.side(&format!("{ITEMS}{ROWS}")), None)
    }

    fn destination(&self) -> &dyn Side {
        self.table.as_deref().unwrap()
    }

    fn rehearsal(&self) -> Invocation {
        archive(&self.rowcall, &self.urls[0], &self.urls[1]).args(OLD)
    }

    fn archive(&self) -> Invocation {
        self.rehearsal().args(["--apply"])
    }

    /// Starts the move, and returns once the last of these steps is held.
    #[track_caller]
    fn held_at(&self, steps: &[Step], flags: &[&str]) -> Running {
        self.wire.hold_at(false, steps);
        let mut running = self.archive().args(flags).spawn();
        running.wait_until(&format!("it came to {steps:?}"), |_| self.wire.is_tripped());
        running
    }

    #[track_caller]
    fn kill_at(&self, steps: &[Step]) {
        self.held_at(steps, &[]).kill();
        self.wire.cut();
    }

    fn vault(&self) -> PathBuf {
        self.rowcall.path("vault")
    }

    fn restored(&self) -> Vec<String> {
        let place = Postgres::shared().schema().with(ITEMS);
        restore(&self.vault(), &place).run().exits(0);
        rows(&place, "items")
    }

    fn archived(&self) -> Vec<String> {
        self.table.as_ref().map_or_else(|| rows_in_parts(&self.vault()), |table| rows(&**table, "items"))
    }

    /// The old rows are in the destination, once each, and only the others are in the source.
    #[track_caller]
    fn assert_moved(&self, case: &str) {
        assert_eq!(rows(&*self.source, "items"), self.original[6..], "the source, {case}");
        assert_eq!(self.archived(), self.original[..6], "the destination, {case}");
        match &self.table {
            Some(table) => assert_eq!(table.number("SELECT count(*) FROM rowcall_ledger_batches"), 0, "{case}"),
            None => assert_eq!(self.restored(), self.original[..6], "the restore, {case}"),
        }
    }

    #[track_caller]
    fn assert_source_intact(&self) {
        assert_eq!(rows(&*self.source, "items"), self.original);
    }
}

fn archive(rowcall: &Rowcall, source: &str, destination: &str) -> Invocation {
    rowcall.command(["archive", source, destination]).json().diffs()
}

/// Of every row of the tables that the caller goes on to name.
fn move_all(source: &dyn Side, destination: &str) -> Invocation {
    archive(&Rowcall::new(), &source.url(), destination).args(["--where", "1 = 1", "--apply"])
}

fn restore(folder: &Path, database: &dyn Side) -> Invocation {
    Rowcall::new().command(["restore"]).args([folder]).args([database.url()]).json().diffs()
}

/// Each as its values joined by `|`, sorted.
fn rows(side: &dyn Side, table: &str) -> Vec<String> {
    let line =
        |row: Vec<Option<String>>| Vec::from_iter(row.iter().map(|it| it.as_deref().unwrap_or("<null>"))).join("|");
    sorted(side.sql(&format!("SELECT * FROM {table}")).into_iter().map(line))
}

fn sorted(lines: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut lines = Vec::from_iter(lines);
    lines.sort();
    lines
}

/// A row of [`ITEMS`] in JSON, as [`rows`] gives it.
fn item(json: &str) -> String {
    let row: Value = serde_json::from_str(json).unwrap();
    ["id", "note", "amount"].map(|name| row[name].as_str().unwrap_or("<null>")).join("|")
}

fn replaced_copies(destination: &dyn Side) -> Vec<String> {
    sorted(destination.column("SELECT replaced_row FROM rowcall_ledger_replaced").iter().map(|json| item(json)))
}

fn files_in(vault: &Path, ending: &str) -> Vec<PathBuf> {
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut files = Vec::from_iter(entries(vault).flat_map(|shelf| entries(&shelf)));
    files.retain(|path| path.to_str().unwrap().ends_with(ending));
    files.sort();
    files
}

/// What `zcat` would show.
fn rows_in_parts(vault: &Path) -> Vec<String> {
    let lines = |part| BufReader::new(GzDecoder::new(File::open(part).unwrap())).lines();
    sorted(files_in(vault, ".jsonl.gz").into_iter().flat_map(lines).map(|line| item(&line.unwrap())))
}

/// Checks for exit 1, and that just these keys are listed, each with these words in its reason.
#[track_caller]
fn assert_left(outcome: Outcome, keys: &[&str], reason: &str) {
    let outcome = outcome.exits(1);
    let left = outcome.differences();
    assert_eq!(Vec::from_iter(left.iter().map(|it| it.key_text())), keys, "{left:?}");
    assert!(left.iter().all(|it| !it.reason.is_empty() && it.reason.contains(reason)), "wanted {reason:?}: {left:?}");
    assert_eq!(outcome.total("left"), keys.len() as u64);
}
