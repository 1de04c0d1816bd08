//! The state folder: the store's file, the key that seals its secrets, and a lock for each job.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rowcall_common::{Code, Error, Result};
use secrecy::SecretString;

use super::Store;

#[derive(Clone)]
pub(crate) struct Folder(PathBuf);

/// Whoever holds it owns the job. The system releases it when its process dies.
pub(crate) struct JobLock(#[expect(dead_code, reason = "held until dropped")] File);

impl Folder {
    /// Makes the folder and the store, or brings the store's schema up to date.
    pub(crate) fn prepare(path: &Path) -> Result<(Self, Store)> {
        let folder = Self(path.to_owned());
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(path.join("locks"))
            .map_err(|error| folder.failed(error))?;
        let _alone = folder.lock_for_setup()?;
        // SQLite gives its other files this one's permissions. Closing a file drops this process's locks on it.
        if !folder.store_path().exists() {
            folder.private_file("jobs.db")?;
        }
        let mut store = folder.open_store()?;
        store.migrate()?;
        Ok((folder, store))
    }

    pub(crate) fn open_store(&self) -> Result<Store> {
        Store::open(&self.store_path())
    }

    /// The contents of a file that only this user can read, made of random bytes when first asked for.
    pub(crate) fn generated_secret(&self, name: &str) -> Result<SecretString> {
        let _alone = self.lock_for_setup()?;
        let mut file = self.private_file(name)?;
        let mut secret = fs::read_to_string(self.0.join(name)).map_err(|error| self.failed(error))?.trim().to_owned();
        if secret.is_empty() {
            secret = hex::encode(crate::seal::random_bytes::<32>()?);
            file.write_all(secret.as_bytes()).and_then(|()| file.sync_all()).map_err(|error| self.failed(error))?;
        }
        Ok(secret.into())
    }

    /// `None` if the job has an owner.
    pub(crate) fn lock_job(&self, id: &str) -> Result<Option<JobLock>> {
        self.try_lock(id, File::try_lock)
    }

    pub(crate) fn forget_job(&self, id: &str, _owned: JobLock) {
        // An empty file that stays behind does no harm.
        let _ = fs::remove_file(self.0.join("locks").join(id));
    }

    pub(crate) fn job_has_owner(&self, id: &str) -> Result<bool> {
        Ok(self.try_lock(id, File::try_lock_shared)?.is_none())
    }

    fn try_lock(&self, id: &str, lock: fn(&File) -> Result<(), TryLockError>) -> Result<Option<JobLock>> {
        let file = self.private_file(&format!("locks/{id}"))?;
        match lock(&file) {
            Ok(()) => Ok(Some(JobLock(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(self.failed(error)),
        }
    }

    fn lock_for_setup(&self) -> Result<File> {
        let file = self.private_file("locks/setup")?;
        file.lock().map_err(|error| self.failed(error))?;
        Ok(file)
    }

    fn store_path(&self) -> PathBuf {
        self.0.join("jobs.db")
    }

    fn private_file(&self, name: &str) -> Result<File> {
        let mut options = OpenOptions::new();
        options
            .read(true)
            .write(true)
            .create(true)
            .mode(0o600)
            .open(self.0.join(name))
            .map_err(|error| self.failed(error))
    }

    fn failed(&self, error: io::Error) -> Error {
        Code::Storage
            .error(format!("cannot use the state folder {}: {error}; ROWCALL_STATE names another", self.0.display()))
    }
}
