//! One table's folder.
//!
//! A part is written under a temporary name, synced and read back, then listed in the manifest, then renamed. So a part
//! under its own name that the manifest does not list shows that the manifest was cut short.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rowcall_common::archive::RowJson;
use rowcall_common::{Code, Result};
use sha2::{Digest, Sha256};

use crate::manifest::{Claim, Header, Lines, Listed, Manifest, Part, Record};
use crate::{damaged, failed};

const MANIFEST: &str = "manifest.jsonl";
const PART: &str = ".jsonl.gz";
const TEMPORARY: &str = ".tmp";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');
const LONGEST_NAME: usize = 100;
/// Far above what a batch makes, so that a damaged file cannot fill the memory.
const LARGEST_PART: u64 = 512 << 20;
const LONGEST_RECORD: u64 = 16 << 20;
const LOCK_PATIENCE: Duration = Duration::from_secs(10);

pub struct Shelf {
    path: PathBuf,
    manifest: Manifest,
    /// Of the manifest's whole lines that have been read.
    length: u64,
}

impl Shelf {
    /// Those of a folder, by name.
    pub fn all(folder: &Path) -> Result<Vec<String>> {
        let mut shelves = Vec::new();
        for name in names_in(folder)? {
            let path = folder.join(&name);
            if path.join(MANIFEST).exists() || (path.is_dir() && names_in(&path)?.iter().any(|it| it.ends_with(PART))) {
                shelves.push(name);
            }
        }
        Ok(shelves)
    }

    pub fn open(path: PathBuf) -> Result<Self> {
        let mut shelf = Self { path, manifest: Manifest::default(), length: 0 };
        let manifest = shelf.path.join(MANIFEST);
        shelf.catch_up(&File::open(&manifest).map_err(|error| damaged(&manifest, error))?)?;
        Ok(shelf)
    }

    /// Makes the shelf if need be, and fences whoever held the claim's slot. Another source, or other columns, get
    /// another shelf.
    pub fn claim(folder: &Path, origin: &str, header: &Header, claim: &Claim) -> Result<Self> {
        let columns: Vec<_> = header.columns.iter().map(|it| (&it.name, &it.declared_type, &it.kind)).collect();
        let identity = Sha256::digest(serde_json::json!([origin, header.key_columns, columns]).to_string());
        let [schema, table] = [&header.table.schema, &header.table.name]
            .map(|name| utf8_percent_encode(name, ESCAPED).flat_map(str::chars).take(LONGEST_NAME).collect::<String>());
        let path = folder.join(format!("{schema}.{table}.{}", hex::encode(&identity[..6])));
        let new_levels = path.ancestors().take_while(|level| !level.exists()).count();
        DirBuilder::new().recursive(true).mode(0o700).create(&path).map_err(|error| failed(&path, error))?;

        let mut shelf = Self { path, manifest: Manifest::default(), length: 0 };
        let file = shelf.lock()?;
        shelf.manifest.check_run(claim)?;
        if shelf.manifest.header.is_none() {
            shelf.check_all_are_listed()?;
            shelf.append(&file, &Record::Header(header.clone()))?;
        }
        shelf.append(&file, &Record::Claim(claim.clone()))?;
        shelf.path.ancestors().take(new_levels.max(1) + 1).try_for_each(sync)?;
        Ok(shelf)
    }

    /// `None` if its first archive stopped before writing anything.
    pub fn header(&self) -> Option<&Header> {
        self.manifest.header.as_ref()
    }

    pub fn parts(&self) -> &[Listed] {
        &self.manifest.parts
    }

    fn lock(&mut self) -> Result<File> {
        let path = self.path.join(MANIFEST);
        let file = OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(&path);
        let (file, started) = (file.map_err(|error| failed(&path, error))?, Instant::now());
        loop {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(error)) => return Err(failed(&path, error)),
                Err(_) if started.elapsed() < LOCK_PATIENCE => std::thread::sleep(Duration::from_millis(1)),
                Err(_) => return Err(Code::Busy.error(format!("{} is locked by another worker", path.display()))),
            }
        }
        if self.catch_up(&file)? {
            // A crash tore the last line. If anything else did, the part that it listed must not be disowned.
            self.check_all_are_listed()?;
            file.set_len(self.length).map_err(|error| failed(&path, error))?;
        }
        Ok(file)
    }

    /// Returns whether the manifest ends within a line.
    fn catch_up(&mut self, mut file: &File) -> Result<bool> {
        let path = self.path.join(MANIFEST);
        file.seek(SeekFrom::Start(self.length)).map_err(|error| failed(&path, error))?;
        let (mut reader, mut line) = (BufReader::new(file), Vec::new());
        loop {
            line.clear();
            let length = (&mut reader)
                .take(LONGEST_RECORD)
                .read_until(b'\n', &mut line)
                .map_err(|error| failed(&path, error))?;
            if !line.ends_with(b"\n") && (length as u64) < LONGEST_RECORD {
                return Ok(length > 0);
            }
            self.manifest.read(&line).map_err(|how| damaged(&path, how))?;
            self.length += length as u64;
        }
    }

    fn append(&mut self, mut file: &File, record: &Record) -> Result<()> {
        let written = file.write_all(self.manifest.line(record).as_bytes()).and_then(|()| file.sync_all());
        written.map_err(|error| failed(&self.path.join(MANIFEST), error))?;
        self.catch_up(file).map(drop)
    }

    /// Writes a part that is not yet listed. `part` has all but its counts and checksum, and its name lacks the ending.
    pub fn write(&self, mut part: Part, json: &RowJson, rows: &[&[u8]]) -> Result<Part> {
        let mut text = Vec::new();
        for row in rows {
            json.write(row, &mut text)?;
            text.push(b'\n');
        }
        part.file += PART;
        let path = self.temporary(&part);
        let written = || {
            let mut zipper = GzEncoder::new(Vec::new(), Compression::fast());
            let bytes = zipper.write_all(&text).and_then(|()| zipper.finish())?;
            let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path)?;
            file.write_all(&bytes).and_then(|()| file.sync_all()).map(|()| bytes)
        };
        let bytes = written().map_err(|error| failed(&path, error))?;
        Ok(Part {
            rows: rows.len() as u64,
            bytes: bytes.len() as u64,
            sha256: hex::encode(Sha256::digest(bytes)),
            ..part
        })
    }

    pub fn discard(&self, part: &Part) {
        // One that stays is ignored.
        let _ = fs::remove_file(self.temporary(part));
    }

    /// Lists a written part, unless the claim has been fenced, and gives it its own name.
    pub fn publish(&mut self, part: &Part, claim: &Claim) -> Result<()> {
        sync(&self.path)?;
        let file = self.lock()?;
        self.manifest.check_fence(claim).inspect_err(|_| self.discard(part))?;
        self.append(&file, &Record::Part(part.clone()))?;
        drop(file);
        self.make_final(part)
    }

    /// Fails if the claim has been fenced, in which case any line may have been replaced unseen.
    pub fn check_claim(&mut self, claim: &Claim) -> Result<()> {
        self.lock()?;
        self.manifest.check_fence(claim)
    }

    /// Also for a listed part whose writer stopped short of it.
    pub fn make_final(&self, part: &Part) -> Result<()> {
        let path = self.path.join(&part.file);
        match fs::rename(self.temporary(part), &path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound || !path.exists() => Err(failed(&path, error)),
            _ => sync(&self.path),
        }
    }

    pub fn confirm(&mut self, lines: BTreeMap<String, Lines>) -> Result<()> {
        let file = self.lock()?;
        self.append(&file, &Record::Moved(lines))
    }

    fn temporary(&self, part: &Part) -> PathBuf {
        self.path.join(format!("{}{TEMPORARY}", part.file))
    }

    /// The part's bytes, if they are those that were written.
    fn bytes(&self, part: &Part) -> Result<Vec<u8>> {
        let (path, mut bytes) = (self.path.join(&part.file), Vec::new());
        let file =
            File::open(self.temporary(part)).or_else(|_| File::open(&path)).map_err(|error| damaged(&path, error))?;
        file.take(part.bytes.min(LARGEST_PART) + 1).read_to_end(&mut bytes).map_err(|error| failed(&path, error))?;
        if bytes.len() as u64 != part.bytes {
            return Err(damaged(&path, format!("it is not of {} bytes, as the manifest says", part.bytes)));
        }
        if hex::encode(Sha256::digest(&bytes)) != part.sha256 {
            return Err(damaged(&path, "its checksum is not the manifest's"));
        }
        Ok(bytes)
    }

    /// One row for each line.
    pub fn read(&self, part: &Part, json: &RowJson) -> Result<Vec<Vec<u8>>> {
        let (path, bytes) = (self.path.join(&part.file), self.bytes(part)?);
        let lines = BufReader::new(GzDecoder::new(&bytes[..]).take(LARGEST_PART)).split(b'\n');
        let row = |line: io::Result<Vec<u8>>| {
            json.read(&line.map_err(|error| damaged(&path, error))?).map_err(|error| damaged(&path, error))
        };
        // One more than is listed shows a surplus, which must not fill the memory first.
        let rows = lines.take((part.rows as usize).saturating_add(1)).map(row).collect::<Result<Vec<_>>>()?;
        if rows.len() as u64 == part.rows {
            Ok(rows)
        } else {
            Err(damaged(&path, "it has another number of rows than the manifest"))
        }
    }

    /// Checks every part's size and checksum, and that no other is there.
    pub fn verify(&self) -> Result<()> {
        self.check_all_are_listed()?;
        self.parts().iter().try_for_each(|listed| self.bytes(&listed.part).map(drop))
    }

    fn check_all_are_listed(&self) -> Result<()> {
        match names_in(&self.path)?.into_iter().find(|name| name.ends_with(PART) && !self.manifest.lists(name)) {
            Some(name) => Err(damaged(&self.path.join(MANIFEST), format!("it does not list {name}"))),
            None => Ok(()),
        }
    }
}

fn names_in(folder: &Path) -> Result<Vec<String>> {
    let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
    let names: io::Result<Vec<_>> = fs::read_dir(folder).and_then(|entries| entries.map(name).collect());
    let mut names = names.map_err(|error| Code::Invalid.error(format!("{}: {error}", folder.display())))?;
    names.sort();
    Ok(names)
}

fn sync(folder: &Path) -> Result<()> {
    File::open(folder).and_then(|folder| folder.sync_all()).map_err(|error| failed(folder, error))
}
