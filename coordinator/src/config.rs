//! The coordinator's `rowcall.yaml`, and the secrets to which it points.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use rowcall_common::config::{Config, FILE_NAME, Hook, Routine, SecretSource, read_password};
use rowcall_common::schedule::Schedule;
use rowcall_common::spec::JobSpec;
use rowcall_common::{Code, Error, Result};
use secrecy::SecretString;

use crate::store::JobName;
use crate::{alerts, registry};

const LARGEST_FILE_BYTES: u64 = 64 << 20;

/// The file's bytes, or why there are none.
#[derive(Clone, PartialEq)]
pub(crate) enum Reading {
    Bytes(Vec<u8>),
    Absent(String),
    Unreadable(String),
}

/// The file's latest sound version, if it has had one.
pub(crate) struct ConfigFile {
    pub path: PathBuf,
    absolute_path: String,
    contents: Result<Config>,
    latest: Reading,
    /// Why the latest reading did not replace the contents.
    refusal: Option<Error>,
}

impl ConfigFile {
    /// A file that the user named must be sound. The current folder's fails only what depends on it.
    pub(crate) fn load(named: Option<PathBuf>) -> Result<Self> {
        let is_named = named.is_some();
        let path = named.unwrap_or_else(|| FILE_NAME.into());
        let latest = read(&path);
        let contents = match &latest {
            Reading::Absent(_) if !is_named => Ok(Config::default()),
            reading => parse(reading, &path),
        };
        match &contents {
            Err(error) if is_named => return Err(error.clone().within("ROWCALL_CONFIG")),
            Err(error) => tracing::warn!("no database or job can be used by its name: {error}"),
            Ok(_) => {}
        }
        // Links are not resolved: Kubernetes points them somewhere new at every change.
        let absolute_path = std::path::absolute(&path).as_ref().unwrap_or(&path).display().to_string();
        Ok(Self { path, absolute_path, contents, latest, refusal: None })
    }

    /// Returns whether the contents were replaced. A file that is wrong or gone leaves them as they are.
    pub(crate) fn reload(&mut self, reading: Reading) -> bool {
        if reading == self.latest {
            return false;
        }
        let parsed = parse(&reading, &self.path);
        self.latest = reading;
        self.refusal = parsed.as_ref().err().cloned();
        match &parsed {
            Ok(_) => tracing::info!("reloaded {}", self.path.display()),
            Err(error) => tracing::warn!("the changed file is wrong, so the configuration stays as it was: {error}"),
        }
        if parsed.is_ok() || self.contents.is_err() {
            self.contents = parsed;
        }
        self.refusal.is_none()
    }

    /// Why the file, as it is now, is not in force.
    pub(crate) fn fault(&self) -> Option<Error> {
        self.refusal.clone().or_else(|| self.contents().err())
    }

    /// Tells its jobs and channels from those of other files that use the same store.
    pub(crate) fn identity(&self) -> String {
        self.absolute_path.clone()
    }

    pub(crate) fn routine(&self, job: &JobName) -> Option<&Routine> {
        self.contents().ok().filter(|_| job.file == self.absolute_path)?.routines.get(&job.name)
    }

    pub(crate) fn schedules(&self) -> Vec<(String, Schedule)> {
        let routines = self.contents.iter().flat_map(|config| &config.routines);
        routines.filter_map(|(name, routine)| Some((name.clone(), routine.schedule.clone()?))).collect()
    }

    pub(crate) fn judge(&self, name: &str) -> Result<Hook> {
        self.contents()?.judge(name).map_err(|error| error.within(self.path.display()))
    }

    pub(crate) fn contents(&self) -> Result<&Config> {
        self.contents.as_ref().map_err(Clone::clone)
    }

    pub(crate) fn job(&self, name: &str) -> Result<JobSpec> {
        let config = self.contents()?;
        if config.jobs.is_empty() {
            let path = self.path.display();
            return Err(Code::NotFound.error(format!(
                "{path} is absent or defines no jobs; add them there, or name another file in ROWCALL_CONFIG"
            )));
        }
        config.job(name).map_err(|error| error.within(self.path.display()))
    }

    pub(crate) fn folder(&self) -> &Path {
        folder_of(&self.path)
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn read(path: &Path) -> Reading {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(LARGEST_FILE_BYTES + 1).read_to_end(&mut bytes)) {
        Ok(size) if size as u64 > LARGEST_FILE_BYTES => Reading::Unreadable("the file is too large".into()),
        Ok(_) => Reading::Bytes(bytes),
        Err(error) if error.kind() == ErrorKind::NotFound => Reading::Absent(error.to_string()),
        Err(error) => Reading::Unreadable(error.to_string()),
    }
}

/// `None` for such as a pipe, which can be read only once.
pub(crate) fn read_again(path: &Path) -> Option<Reading> {
    path.metadata().ok().is_none_or(|metadata| metadata.is_file()).then(|| read(path))
}

fn parse(reading: &Reading, path: &Path) -> Result<Config> {
    let config = match reading {
        Reading::Bytes(bytes) => Config::parse(&bytes[..], folder_of(path)),
        Reading::Absent(cause) | Reading::Unreadable(cause) => {
            Err(Code::Invalid.error(format!("cannot be read: {cause}")))
        }
    };
    let check = |config: Config| {
        config.databases.iter().try_for_each(registry::check_configured)?;
        config.channels.values().try_for_each(alerts::check_channel)?;
        Ok(config)
    };
    config.and_then(check).map_err(|error| error.within(path.display()))
}

pub(crate) fn read_secret(source: &SecretSource) -> Result<SecretString> {
    match source {
        SecretSource::Variable(name) => std::env::var_os(name)
            .ok_or_else(|| Code::Invalid.error("it is not set; set it where the coordinator runs"))
            .and_then(|value| read_password(value.as_encoded_bytes()))
            .map_err(|error| error.within(format_args!("the variable {name}"))),
        SecretSource::File(path) => File::open(path)
            .map_err(|error| Code::Invalid.error(error))
            .and_then(read_password)
            .map_err(|error| error.within(format_args!("the file {}", path.display()))),
    }
}
