//! A database or mail server, run by its script in `scripts/servers/`, which stops it when our end of the pipe closes.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

pub struct Server {
    /// The administrator's, with the password.
    pub url: String,
    pub folder: PathBuf,
    script: Child,
    answers: BufReader<ChildStdout>,
}

impl Server {
    pub fn launch(engine: &str, args: &[&str]) -> Self {
        let mut script = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("scripts/servers").join(engine))
            .args(args)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            // A signal to the test's whole group must leave the script alive to clean up.
            .process_group(0)
            .spawn()
            .unwrap();
        let mut answers = BufReader::new(script.stdout.take().unwrap());
        let greeting = read_answer(&mut answers);
        let (url, folder) = greeting.split_once(' ').unwrap();
        Self { url: url.into(), folder: folder.into(), script, answers }
    }

    pub fn stop(&mut self) {
        self.tell("stop");
    }

    /// Ends it as a crash would.
    pub fn kill(&mut self) {
        self.tell("kill");
    }

    /// Starts it again on the same port.
    pub fn start(&mut self) {
        self.tell("start");
    }

    /// Suspends its processes. Its connections stay open and silent.
    pub fn freeze(&mut self) {
        self.tell("freeze");
    }

    pub fn thaw(&mut self) {
        self.tell("thaw");
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.folder.join("log")).unwrap()).into_owned()
    }

    fn tell(&mut self, command: &str) {
        writeln!(self.script.stdin.as_ref().unwrap(), "{command}").unwrap();
        assert_eq!(read_answer(&mut self.answers), "ok");
    }
}

fn read_answer(answers: &mut impl BufRead) -> String {
    answers.lines().next().expect("the server's script failed; its message is on stderr").unwrap()
}

impl Drop for Server {
    fn drop(&mut self) {
        // `wait` closes the script's stdin first.
        let _ = self.script.wait();
    }
}
