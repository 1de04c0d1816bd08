//! The coordinator's `rowcall.yaml`, and the secrets to which it points.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use rowcall_common::config::{Config, FILE_NAME, SecretSource, read_password};
use rowcall_common::spec::JobSpec;
use rowcall_common::{Code, Result};
use secrecy::SecretString;

use crate::registry;

/// One reading of the file.
pub(crate) struct ConfigFile {
    pub path: PathBuf,
    contents: Result<Config>,
}

impl ConfigFile {
    /// A file that the user named must be sound. The current folder's fails only what depends on it.
    pub(crate) fn load(named: Option<PathBuf>) -> Result<Self> {
        let is_named = named.is_some();
        let path = named.unwrap_or_else(|| FILE_NAME.into());
        let contents = match File::open(&path) {
            Ok(file) => parse(file, &path),
            Err(error) if error.kind() == ErrorKind::NotFound && !is_named => Ok(Config::default()),
            Err(error) => Err(Code::Invalid.error(format!("cannot be read: {error}"))),
        };
        match contents.map_err(|error| error.within(path.display())) {
            Err(error) if is_named => Err(error.within("ROWCALL_CONFIG")),
            contents => {
                if let Err(error) = &contents {
                    tracing::warn!("no database or job can be used by its name: {error}");
                }
                Ok(Self { path, contents })
            }
        }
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

fn parse(file: File, path: &Path) -> Result<Config> {
    let config = Config::parse(file, folder_of(path))?;
    config.databases.iter().try_for_each(registry::check_configured)?;
    Ok(config)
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
