//! The ledger: three tables beside a destination, shared by all its sources. docs/archive-format.md describes them.
//!
//! It says which copies are ours and may still be in the source, and who may write. Every call is within a batch.
//! Everything but a table's name and a replaced row is hexadecimal or Base64, and needs no escaping.

use std::io::{Read, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;
use rowcall_common::archive::{Route, fenced, overtaken};
use rowcall_common::schema::TableName;
use rowcall_common::{Code, Result};
use sha2::{Digest, Sha256};

use crate::Session;

const EPOCHS: &str = "rowcall_ledger_epochs";
const BATCHES: &str = "rowcall_ledger_batches";
const REPLACED: &str = "rowcall_ledger_replaced";
/// Its epoch is the latest run. Slots are numbered from 1.
const RUN_SLOT: u64 = 0;
const MOST_KEY_BYTES: u64 = 256 << 20;

/// One attempt's view of the ledger of one pair of tables.
pub struct Ledger {
    pair: String,
    source: String,
    destination: TableName,
    run: String,
    slot: u64,
    epoch: String,
}

/// Keys whose copies are ours, and not known to have left the source. It never changes; a new one takes its place.
#[derive(Clone)]
pub struct Entry {
    id: String,
    run: String,
    slot: u64,
    kept: bool,
}

fn random_id() -> String {
    hex::encode(fastrand::u128(..).to_be_bytes())
}

impl Ledger {
    pub const TABLES: [&str; 3] = [EPOCHS, BATCHES, REPLACED];

    /// Makes whichever of its tables the schema lacks.
    pub async fn create(session: &mut dyn Session, schema: &str, present: &[String]) -> Result<()> {
        let (code, text, time, options) = match session.server().is_mysql() {
            true => (
                "varchar(200) CHARACTER SET ascii COLLATE ascii_bin",
                "longtext",
                "datetime(6)",
                " ENGINE = InnoDB CHARSET = utf8mb4",
            ),
            false => (r#"varchar(200) COLLATE "C""#, "text", "timestamptz", ""),
        };
        let definitions = [
            format!("pair {code}, slot bigint, epoch {code} NOT NULL, PRIMARY KEY (pair, slot)"),
            format!(
                "pair {code}, id {code}, run {code} NOT NULL, slot bigint NOT NULL, kept smallint NOT NULL,
                 low {code} NOT NULL, high {code} NOT NULL, row_keys {text} NOT NULL, PRIMARY KEY (pair, id)"
            ),
            format!(
                "id {code} PRIMARY KEY, source {text} NOT NULL, destination {text} NOT NULL,
                 replaced_at {time} NOT NULL, replaced_row {text} NOT NULL"
            ),
        ];
        for (name, columns) in
            Self::TABLES.iter().zip(definitions).filter(|(name, _)| !present.iter().any(|it| it == *name))
        {
            let table = session.qualified(&TableName { schema: schema.to_owned(), name: (*name).to_owned() });
            session.define(&format!("CREATE TABLE IF NOT EXISTS {table} ({columns}){options}")).await?;
        }
        Ok(())
    }

    /// `None` if the route has no destination table.
    pub fn new(route: &Route, run: &str, slot: u64) -> Option<Self> {
        let target = route.target.as_ref()?;
        // Stored keys mean something only under the same key columns and kinds.
        let key: Vec<_> = route.key().iter().zip(&target.columns).map(|(a, b)| (&a.name, &a.kind, &b.kind)).collect();
        let pair = Sha256::digest(serde_json::json!([route.origin, target.table.name.name, key]).to_string());
        let (source, destination) = (route.source.name.to_string(), target.table.name.clone());
        Some(Self {
            pair: hex::encode(&pair[..16]),
            source,
            destination,
            run: run.to_owned(),
            slot,
            epoch: random_id(),
        })
    }

    fn table(&self, session: &dyn Session, name: &str) -> String {
        session.qualified(&TableName { schema: self.destination.schema.clone(), name: name.to_owned() })
    }

    /// Locks the slot's row.
    async fn epoch_of(&self, session: &mut dyn Session, slot: u64) -> Result<Option<String>> {
        let sql = format!(
            "SELECT epoch FROM {} WHERE pair = '{}' AND slot = {slot} FOR UPDATE",
            self.table(session, EPOCHS),
            self.pair
        );
        Ok(session.execute(&sql).await?.rows.pop().and_then(|mut row| row.pop()))
    }

    /// Fences whoever held this slot, and every worker of an earlier run.
    pub async fn claim(&self, session: &mut dyn Session) -> Result<()> {
        let (Self { pair, run, slot, epoch, .. }, epochs) = (self, self.table(session, EPOCHS));
        let statements = match self.epoch_of(session, RUN_SLOT).await? {
            Some(latest) if latest > *run => return Err(overtaken()),
            Some(latest) if latest == *run => {
                vec![format!("DELETE FROM {epochs} WHERE pair = '{pair}' AND slot = {slot}")]
            }
            Some(_) => vec![
                format!("UPDATE {epochs} SET epoch = '{run}' WHERE pair = '{pair}' AND slot = {RUN_SLOT}"),
                format!("DELETE FROM {epochs} WHERE pair = '{pair}' AND slot <> {RUN_SLOT}"),
            ],
            None => vec![format!("INSERT INTO {epochs} VALUES ('{pair}', {RUN_SLOT}, '{run}')")],
        };
        for sql in statements.into_iter().chain([format!("INSERT INTO {epochs} VALUES ('{pair}', {slot}, '{epoch}')")])
        {
            // Two first claims of a pair collide on its key, and the loser has only to try again.
            let is_collision =
                |error: &rowcall_common::Error| error.sqlstate.as_deref().is_some_and(|it| it.starts_with("23"));
            session.execute(&sql).await.map_err(|error| if is_collision(&error) { fenced() } else { error })?;
        }
        Ok(())
    }

    /// Fails unless the claim still holds, and keeps it from being taken until the batch ends.
    pub async fn fence(&self, session: &mut dyn Session) -> Result<()> {
        if self.epoch_of(session, self.slot).await?.as_ref() == Some(&self.epoch) { Ok(()) } else { Err(fenced()) }
    }

    pub fn entry(&self, kept: bool) -> Entry {
        Entry { id: random_id(), run: self.run.clone(), slot: self.slot, kept }
    }

    /// `keys` are the source's key cells, one row's after another's. `span` bounds them.
    pub async fn record(
        &self,
        session: &mut dyn Session,
        entry: &Entry,
        [low, high]: &[String; 2],
        keys: &[u8],
    ) -> Result<()> {
        let mut zipper = ZlibEncoder::new(Vec::new(), Compression::fast());
        let keys =
            zipper.write_all(keys).and_then(|()| zipper.finish()).map_err(|error| Code::Internal.error(error))?;
        let (Entry { id, run, slot, kept }, keys) = (entry, BASE64_STANDARD.encode(keys));
        let values =
            format!("'{}', '{id}', '{run}', {slot}, {}, '{low}', '{high}', '{keys}'", self.pair, u8::from(*kept));
        session.execute(&format!("INSERT INTO {} VALUES ({values})", self.table(session, BATCHES))).await.map(drop)
    }

    /// Returns false if another worker has already.
    pub async fn remove(&self, session: &mut dyn Session, entry: &Entry) -> Result<bool> {
        let sql = format!(
            "DELETE FROM {} WHERE pair = '{}' AND id = '{}'",
            self.table(session, BATCHES),
            self.pair,
            entry.id
        );
        Ok(session.execute(&sql).await?.affected == 1)
    }

    /// Those that may hold a key within `span`.
    pub async fn entries_near(&self, session: &mut dyn Session, [low, high]: &[String; 2]) -> Result<Vec<Entry>> {
        self.entries(session, &format!("low <= '{high}' AND high >= '{low}'")).await
    }

    /// Those that a move left behind, and on which no other worker of this run can be at work.
    pub async fn abandoned_entries(&self, session: &mut dyn Session) -> Result<Vec<Entry>> {
        self.entries(session, &format!("kept = 0 AND (run < '{}' OR slot = {})", self.run, self.slot)).await
    }

    async fn entries(&self, session: &mut dyn Session, condition: &str) -> Result<Vec<Entry>> {
        let table = self.table(session, BATCHES);
        let sql =
            format!("SELECT id, run, slot, kept FROM {table} WHERE pair = '{}' AND {condition} ORDER BY id", self.pair);
        let entry = |row: Vec<String>| {
            let [id, run, slot, kept] = row.try_into().ok()?;
            let is_plain = id.chars().chain(run.chars()).all(|c| c.is_ascii_alphanumeric() || c == '-');
            is_plain.then_some(Entry { id, run, slot: slot.parse().ok()?, kept: kept == "1" })
        };
        session.execute(&sql).await?.rows.into_iter().map(entry).collect::<Option<_>>().ok_or_else(damaged)
    }

    /// `None` if the entry is gone.
    pub async fn keys(&self, session: &mut dyn Session, entry: &Entry) -> Result<Option<Vec<u8>>> {
        let sql = format!(
            "SELECT row_keys FROM {} WHERE pair = '{}' AND id = '{}'",
            self.table(session, BATCHES),
            self.pair,
            entry.id
        );
        let Some(text) = session.execute(&sql).await?.rows.pop().and_then(|mut row| row.pop()) else { return Ok(None) };
        let (zipped, mut keys) = (BASE64_STANDARD.decode(text).map_err(|_| damaged())?, Vec::new());
        ZlibDecoder::new(&zipped[..]).take(MOST_KEY_BYTES).read_to_end(&mut keys).map_err(|_| damaged())?;
        Ok(Some(keys))
    }

    /// Keeps a copy that is about to be replaced, since it may be all that is left of a row whose key was reused.
    pub async fn keep_version(&self, session: &mut dyn Session, row_json: &str) -> Result<()> {
        let [source, destination, row] =
            [&self.source, &self.destination.name, row_json].map(|text| session.text_literal(text));
        let values = format!("'{}', {source}, {destination}, CURRENT_TIMESTAMP(6), {row}", random_id());
        session.execute(&format!("INSERT INTO {} VALUES ({values})", self.table(session, REPLACED))).await.map(drop)
    }
}

impl Entry {
    /// For some of the same keys.
    pub fn successor(&self) -> Self {
        Self { id: random_id(), ..self.clone() }
    }
}

fn damaged() -> rowcall_common::Error {
    Code::Invalid.error(format!("a row of {BATCHES} is damaged"))
}
