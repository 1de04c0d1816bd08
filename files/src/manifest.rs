//! A manifest's records, and what they add up to. Each line carries a hash of itself and of all before it.

use std::collections::{BTreeMap, HashMap};

use rowcall_common::Result;
use rowcall_common::archive::Engine;
use rowcall_common::schema::{Column, TableName};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

const FORMAT: u32 = 1;
const CHAIN_START: &str = r#","chain":""#;
const CHAIN_DIGITS: usize = 32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Header {
    format: u32,
    pub table: TableName,
    #[serde(flatten)]
    pub server: Engine,
    /// How many of the columns, from the first, are the key.
    pub key_columns: usize,
    pub columns: Vec<Column>,
}

/// Runs of a part's lines, counted from 0, both ends included.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lines(Vec<[u64; 2]>);

/// An attempt's right to add parts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub run: String,
    pub slot: u64,
    pub epoch: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub file: String,
    pub rows: u64,
    pub bytes: u64,
    pub sha256: String,
    /// Bounds on the starts of its keys, in hexadecimal.
    pub low: String,
    pub high: String,
    pub run: String,
    pub slot: u64,
    /// Its rows were meant to stay in the source.
    pub kept: bool,
    /// Lines of earlier parts, of which this one has later versions.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub replaces: BTreeMap<String, Lines>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Record {
    Header(Header),
    Claim(Claim),
    Part(Part),
    /// Lines, by part, whose rows the source no longer has.
    Moved(BTreeMap<String, Lines>),
}

/// A part, and what later records say of it.
pub struct Listed {
    pub part: Part,
    pub replaced: Lines,
    moved: Lines,
}

#[derive(Default)]
pub(crate) struct Manifest {
    pub header: Option<Header>,
    pub parts: Vec<Listed>,
    places: HashMap<String, usize>,
    run: String,
    epochs: HashMap<u64, String>,
    chain: String,
}

impl Header {
    pub fn new(table: TableName, server: Engine, key_columns: usize, columns: Vec<Column>) -> Self {
        Self { format: FORMAT, table, server, key_columns, columns }
    }
}

impl Lines {
    pub fn push(&mut self, line: u64) {
        match self.0.last_mut() {
            Some([_, last]) if last.checked_add(1) == Some(line) => *last = line,
            _ => self.0.push([line, line]),
        }
    }

    pub fn contains(&self, line: u64) -> bool {
        self.0.get(self.0.partition_point(|[_, last]| *last < line)).is_some_and(|[first, _]| *first <= line)
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|[first, last]| last - first + 1).sum()
    }

    /// Leaves the runs in order and apart.
    fn absorb(&mut self, other: &Self, rows: u64) -> Option<()> {
        other.0.iter().all(|[first, last]| first <= last && *last < rows).then_some(())?;
        self.0.extend(&other.0);
        self.0.sort_unstable();
        self.0.dedup_by(|next, run| {
            let joins = next[0] <= run[1] + 1;
            run[1] = if joins { run[1].max(next[1]) } else { run[1] };
            joins
        });
        Some(())
    }
}

impl Listed {
    /// Whether the source may still have the line's row.
    pub fn is_unconfirmed(&self, line: u64) -> bool {
        !self.moved.contains(line) && !self.replaced.contains(line)
    }

    pub fn has_unconfirmed(&self) -> bool {
        self.moved.count().saturating_add(self.replaced.count()) < self.part.rows
    }
}

impl Manifest {
    fn link(&self, body: &str) -> String {
        hex::encode(&Sha256::new().chain_update(&self.chain).chain_update(body).finalize()[..CHAIN_DIGITS / 2])
    }

    /// The line that would come next.
    pub(crate) fn line(&self, record: &Record) -> String {
        let body = serde_json::json!(record).to_string();
        format!("{}{CHAIN_START}{}\"}}\n", &body[..body.len() - 1], self.link(&body))
    }

    /// Takes in the next line. An error says what is wrong with it.
    pub(crate) fn read(&mut self, line: &[u8]) -> Result<(), &'static str> {
        let parts = str::from_utf8(line).ok().and_then(|line| line.strip_suffix("\"}\n")?.rsplit_once(CHAIN_START));
        let (body, chain) =
            parts.map(|(start, chain)| (format!("{start}}}"), chain)).ok_or("a line is not a record")?;
        if self.link(&body) != chain {
            return Err("a line was changed, added or removed");
        }
        chain.clone_into(&mut self.chain);
        let record =
            serde_json::from_str(&body).map_err(|_| "a line is of no known kind; a newer rowcall may read it")?;
        self.apply(record).ok_or("a line contradicts those before it; a newer rowcall may read it")
    }

    fn apply(&mut self, record: Record) -> Option<()> {
        match (record, &self.header) {
            (Record::Header(header), None) => {
                let is_sound = header.format == FORMAT && (1..=header.columns.len()).contains(&header.key_columns);
                self.header = Some(is_sound.then_some(header)?);
            }
            (Record::Header(_), Some(_)) | (_, None) => return None,
            (Record::Claim(Claim { run, slot, epoch }), _) => {
                if std::mem::replace(&mut self.run, run) != self.run {
                    self.epochs.clear();
                }
                self.epochs.insert(slot, epoch);
            }
            (Record::Part(part), _) => {
                self.mark(&part.replaces, |listed| &mut listed.replaced)?;
                let is_plain = !part.file.contains('/') && !part.file.starts_with('.');
                (is_plain && self.places.insert(part.file.clone(), self.parts.len()).is_none()).then_some(())?;
                self.parts.push(Listed { part, replaced: Lines::default(), moved: Lines::default() });
            }
            (Record::Moved(lines), _) => self.mark(&lines, |listed| &mut listed.moved)?,
        }
        Some(())
    }

    fn mark(&mut self, lines: &BTreeMap<String, Lines>, list: fn(&mut Listed) -> &mut Lines) -> Option<()> {
        lines.iter().try_for_each(|(file, lines)| {
            let listed = &mut self.parts[*self.places.get(file)?];
            let rows = listed.part.rows;
            list(listed).absorb(lines, rows)
        })
    }

    pub(crate) fn lists(&self, file: &str) -> bool {
        self.places.contains_key(file)
    }

    pub(crate) fn check_run(&self, claim: &Claim) -> Result<()> {
        if claim.run < self.run { Err(rowcall_common::archive::overtaken()) } else { Ok(()) }
    }

    pub(crate) fn check_fence(&self, claim: &Claim) -> Result<()> {
        self.check_run(claim)?;
        if self.epochs.get(&claim.slot) == Some(&claim.epoch) { Ok(()) } else { Err(rowcall_common::archive::fenced()) }
    }
}
