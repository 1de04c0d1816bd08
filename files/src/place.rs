//! Where a job's folder may be.

use std::path::{Component, Path, PathBuf};

use rowcall_common::{Code, Result};

use crate::failed;

/// File systems whose contents end with the container or the machine's uptime.
const FLEETING: [&str; 6] = ["overlay", "aufs", "fuse.fuse-overlayfs", "tmpfs", "devtmpfs", "ramfs"];
const EMPTY_DIR: &str = "kubernetes.io~empty-dir";

#[derive(Clone, Debug, Default)]
pub struct Access {
    /// A job's folder is within this one.
    pub root: Option<PathBuf>,
    /// The job's author runs this process, and so may name any folder by its whole path.
    pub is_the_users_own: bool,
}

impl Access {
    /// The folder need not exist yet.
    pub fn resolve(&self, folder: &str) -> Result<PathBuf> {
        let folder = Path::new(folder);
        if self.is_the_users_own && folder.is_absolute() {
            return Ok(folder.to_owned());
        }
        let root = self.root.as_ref().ok_or_else(|| {
            Code::Invalid.error(
                "there is no folder for archives here; start the workers and the coordinator with --archive-root",
            )
        })?;
        let root = root.canonicalize().map_err(|error| failed(root, error))?;
        let is_plain = folder.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        if !is_plain || !real_start(&root.join(folder))?.starts_with(&root) {
            return Err(
                Code::Invalid.error("on a cluster, name a folder within the archive root, without .. or a leading /")
            );
        }
        Ok(root.join(folder))
    }
}

/// As much of the path as exists, with its links followed.
fn real_start(path: &Path) -> Result<PathBuf> {
    let start = path.ancestors().find(|start| start.symlink_metadata().is_ok()).unwrap_or(path);
    start.canonicalize().map_err(|error| failed(start, error))
}

/// Refuses a folder that will not outlive its container.
pub fn check_lasts(folder: &Path) -> Result<()> {
    let list = Path::new("/proc/self/mountinfo");
    let mounts = std::fs::read(list).map_err(|error| failed(list, error))?;
    match fleeting(&String::from_utf8_lossy(&mounts), &real_start(folder)?) {
        Some(kind) => Err(Code::Invalid.error(format!(
            "refused: {} is on {kind}, which does not outlive the container or a restart; use a lasting volume",
            folder.display()
        ))),
        None => Ok(()),
    }
}

pub(crate) fn fleeting<'a>(mounts: &'a str, path: &Path) -> Option<&'a str> {
    let mount = |line: &'a str| {
        let (own, kind) = line.split_once(" - ")?;
        let [_, _, _, source, point, ..] = own.split(' ').collect::<Vec<_>>()[..] else { return None };
        let point = point.replace(r"\040", " ");
        path.starts_with(&point).then_some((point.len(), source, kind.split(' ').next()?))
    };
    // Of two on one point, the later hides the earlier.
    let (_, source, kind) = mounts.lines().filter_map(mount).max_by_key(|(depth, ..)| *depth)?;
    if source.contains(EMPTY_DIR) { Some("an emptyDir volume") } else { FLEETING.contains(&kind).then_some(kind) }
}
