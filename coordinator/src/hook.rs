//! Runs a command of `rowcall.yaml`. No shell reads it, and it is killed when its time is up or its future is dropped.

use std::io;
use std::process::{ExitStatus, Stdio};

use rowcall_common::config::Hook;
use rowcall_common::text::printable;
use rowcall_common::{Code, Error, Result};
use rowcall_proto::Role;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

const MOST_OUTPUT_BYTES: usize = 16 << 20;
const KEPT_STDERR_BYTES: usize = 400;

/// Returns its standard output. An error quotes the end of its standard error, which may hold what it was given.
pub(crate) async fn run(hook: &Hook, stdin: Vec<u8>) -> Result<Vec<u8>> {
    let mut child = spawn(hook, Stdio::piped)?;
    let (stdout, stderr) = (child.stdout.take().expect("it is piped"), child.stderr.take().expect("it is piped"));
    let ending = async { tokio::try_join!(finish(&mut child, stdin), read_all(stdout), read_end(stderr)) };
    let (status, output, complaint) = in_time(hook, ending).await?;
    check(hook, status, &complaint).map(|()| output)
}

/// Drops all that it prints, so an error quotes nothing.
pub(crate) async fn notify(hook: &Hook, stdin: Vec<u8>) -> Result<()> {
    let mut child = spawn(hook, Stdio::null)?;
    check(hook, in_time(hook, finish(&mut child, stdin)).await?, "")
}

fn spawn(hook: &Hook, output: fn() -> Stdio) -> Result<Child> {
    let refused = |error| failed(hook, Code::Invalid, format!("cannot be started: {error}; check it in rowcall.yaml"));
    let folder = std::path::absolute(hook.folder.join(".")).map_err(refused)?;
    let program = if hook.program.contains('/') { folder.join(&hook.program) } else { hook.program.clone().into() };
    let mut command = Command::new(program);
    for variable in [Role::Client.variable(), Role::Worker.variable(), "ROWCALL_SECRET_KEY"] {
        command.env_remove(variable);
    }
    command.args(&hook.arguments).current_dir(folder).kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(output()).stderr(output()).spawn().map_err(refused)
}

async fn finish(child: &mut Child, input: Vec<u8>) -> io::Result<ExitStatus> {
    if let Some(mut stdin) = child.stdin.take() {
        // It need not read its input. Its exit status says whether it did its work.
        let _ = stdin.write_all(&input).await;
    }
    child.wait().await
}

async fn read_all(stdout: impl AsyncRead + Unpin) -> io::Result<Vec<u8>> {
    let mut output = Vec::new();
    if stdout.take(MOST_OUTPUT_BYTES as u64 + 1).read_to_end(&mut output).await? > MOST_OUTPUT_BYTES {
        return Err(io::Error::other(format!("it printed more than {} MiB", MOST_OUTPUT_BYTES >> 20)));
    }
    Ok(output)
}

async fn read_end(mut stderr: impl AsyncRead + Unpin) -> io::Result<String> {
    let mut end = Vec::with_capacity(8 << 10);
    while stderr.read_buf(&mut end).await? > 0 {
        end.drain(..end.len().saturating_sub(KEPT_STDERR_BYTES));
    }
    Ok(String::from_utf8_lossy(&end).into_owned())
}

async fn in_time<T>(hook: &Hook, ending: impl Future<Output = io::Result<T>>) -> Result<T> {
    let late = |_| failed(hook, Code::OutOfTime, format!("did not end within {:?}; raise its timeout", hook.timeout));
    let ended = tokio::time::timeout(hook.timeout, ending).await.map_err(late)?;
    ended.map_err(|error| failed(hook, Code::Unsupported, format!("was stopped: {error}")))
}

fn check(hook: &Hook, status: ExitStatus, stderr: &str) -> Result<()> {
    if status.success() {
        return Ok(());
    }
    let last_line = stderr.trim().lines().last().map(|line| format!(": {}", printable(line)));
    Err(failed(hook, Code::Query, format!("failed with {status}{}", last_line.unwrap_or_default())))
}

/// Its arguments may hold a secret.
fn failed(hook: &Hook, code: Code, how: String) -> Error {
    code.error(format!("the command {} {how}", hook.program))
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::time::Duration;

    use super::*;

    fn shell(script: &str, folder: &Path) -> Hook {
        let arguments = vec!["-c".into(), script.into()];
        Hook { program: "sh".into(), arguments, timeout: Duration::from_secs(60), folder: folder.into() }
    }

    #[tokio::test]
    async fn a_hook_is_fed_and_read_at_once_and_its_failures_name_their_cause() {
        let here = Path::new("");
        let input = vec![b'x'; 1 << 20];
        assert!(run(&shell("tee /dev/stderr", here), input.clone()).await.unwrap() == input);
        assert_eq!(run(&shell("echo unread", here), input).await.unwrap(), b"unread\n");
        for (hook, cause) in [
            (shell("echo a >&2; echo no good >&2; exit 3", here), "exit status: 3: no good"),
            (shell("exec yes", here), "more than 16 MiB"),
            (Hook { timeout: Duration::from_millis(50), ..shell("exec sleep 60", here) }, "within 50ms"),
            (Hook { program: "./absent".into(), ..shell("", here) }, "cannot be started"),
        ] {
            let message = run(&hook, Vec::new()).await.unwrap_err().message;
            assert!(message.contains(cause), "{message}");
        }
    }

    #[tokio::test]
    async fn a_dropped_hook_is_killed() {
        let folder = tempfile::tempdir().unwrap();
        let hook = shell("echo $$ > new; mv new pid; exec sleep 600", folder.path());
        let pause = || tokio::time::sleep(Duration::from_millis(5));
        let started = async {
            while !folder.path().join("pid").exists() {
                pause().await;
            }
        };
        tokio::select! {
            ended = run(&hook, Vec::new()) => panic!("{ended:?}"),
            () = started => {}
        }
        let stat = format!("/proc/{}/stat", std::fs::read_to_string(folder.path().join("pid")).unwrap().trim());
        let gone = async {
            while std::fs::read_to_string(&stat).is_ok_and(|stat| !stat.contains(") Z ")) {
                pause().await;
            }
        };
        tokio::time::timeout(Duration::from_secs(60), gone).await.expect("it still runs");
    }
}
