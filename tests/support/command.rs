//! Runs the `rowcall` binary.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use tempfile::TempDir;

use super::outcome::parse_differences;
use super::{Difference, Outcome, PASSWORD_PREFIX, Side, comes_true};

/// One user of rowcall, with an own home and state folder and none of our environment.
pub struct Rowcall {
    home: Arc<TempDir>,
    variables: Vec<(String, String)>,
}

impl Rowcall {
    pub fn new() -> Self {
        Self { home: Arc::new(scratch_folder()), variables: Vec::new() }
    }

    pub fn client_of(coordinator: &str) -> Self {
        Self::new().with(&[("ROWCALL_COORDINATOR", coordinator)])
    }

    /// Sets variables for all of this user's commands.
    pub fn with(mut self, variables: &[(&str, &str)]) -> Self {
        self.variables.extend(variables.iter().map(|&(name, value)| (name.into(), value.into())));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    /// Writes a file in the home folder, which is also the commands' current folder.
    pub fn write_private(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o600)).unwrap();
    }

    pub fn command(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Invocation {
        let mut command = Command::new("setpriv");
        command.args(["--pdeathsig", "KILL", env!("CARGO_BIN_EXE_rowcall")]).args(args);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).current_dir(self.home.path());
        command.env("HOME", self.home.path()).env("ROWCALL_STATE", self.path("state"));
        command.envs(self.variables.clone());
        Invocation { command, output: scratch_folder(), home: self.home.clone() }
    }

    /// `compare`, with a JSON report and a file of differences.
    pub fn compare_urls(&self, urls: impl IntoIterator<Item: AsRef<OsStr>>) -> Invocation {
        // Other tests write to the shared server, so by default every difference would wait.
        self.command(["compare", "--settle", "0"]).args(urls).json().diffs()
    }

    pub fn compare(&self, source: &dyn Side, target: &dyn Side) -> Invocation {
        self.compare_urls([source.url(), target.url()])
    }

    pub fn job(&self, verb: &str, job: &str) -> Invocation {
        self.command(["job", verb, job])
    }

    /// A stored job's differences.
    pub fn stored_differences(&self, job: &str) -> Vec<Difference> {
        parse_differences(&self.job("diffs", job).json().run().exits(0).stdout)
    }

    /// Every byte in the state folder, as lossy text.
    pub fn stored_text(&self) -> String {
        let text = read_all(&self.path("state"));
        assert!(!text.is_empty(), "the state folder is empty");
        text
    }
}

fn scratch_folder() -> TempDir {
    TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

fn read_all(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| read_all(&entry.unwrap().path())).collect(),
        Err(_) => String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned(),
    }
}

#[must_use]
pub struct Invocation {
    command: Command,
    output: TempDir,
    home: Arc<TempDir>,
}

impl Invocation {
    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn json(self) -> Self {
        self.args(["--format", "json"])
    }

    pub fn diffs(mut self) -> Self {
        self.command.arg("--diffs").arg(self.output.path().join("diffs.jsonl"));
        self
    }

    pub fn spawn(mut self) -> Running {
        let file = |name| File::create(self.output.path().join(name)).unwrap();
        let child = self.command.stdin(Stdio::null()).stdout(file("stdout")).stderr(file("stderr")).spawn().unwrap();
        Running { child, output: self.output, _home: self.home }
    }

    #[track_caller]
    pub fn run(self) -> Outcome {
        self.spawn().finish()
    }
}

/// A process that is killed when dropped.
pub struct Running {
    child: Child,
    output: TempDir,
    _home: Arc<TempDir>,
}

impl Running {
    pub fn stderr(&self) -> String {
        self.read("stderr")
    }

    /// `name` is such as `INT`.
    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Makes its writes fail past this many bytes of any file, as they would on a full disk.
    pub fn limit_file_size(&self, bytes: &str) {
        let args = [format!("--pid={}", self.child.id()), format!("--fsize={bytes}:")];
        assert!(Command::new("prlimit").args(args).status().unwrap().success());
    }

    /// Waits until `condition` holds, which must happen while the process runs.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut condition: impl FnMut(&Self) -> bool) {
        comes_true(|| condition(self) || self.has_ended());
        assert!(condition(self), "it never happened that {what}:\n{}{}", self.read("stdout"), self.stderr());
    }

    /// Waits for its end, and checks that it neither panicked nor printed a password.
    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        assert!(comes_true(|| self.has_ended()), "rowcall hangs:\n{}", self.stderr());
        let outcome = Outcome {
            status: self.child.wait().unwrap().code(),
            stdout: self.read("stdout"),
            stderr: self.stderr(),
            diffs: self.read("diffs.jsonl"),
        };
        assert!(!outcome.mentions(PASSWORD_PREFIX), "a password leaked: {outcome}");
        assert!(!outcome.stderr.contains("panicked at"), "{outcome}");
        outcome
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    fn read(&self, name: &str) -> String {
        read_all(&self.output.path().join(name))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.kill();
    }
}
