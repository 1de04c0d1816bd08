//! Standard output and standard error. A reader that has gone away is not an error.

use std::io::{self, Write};

use console::style;
use rowcall_common::{Code, Error, Result};
use serde::Serialize;

use super::text::printable;

pub fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Code::Storage.error(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    let json = serde_json::to_string_pretty(value).map_err(|error| Code::Internal.error(error))?;
    print(&(json + "\n"))
}

pub fn note(line: &str) {
    // There is nowhere left to report a failure of standard error.
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

pub fn error(error: &Error) {
    note(&format!("{} {}", style("error:").for_stderr().red().bold(), printable(&error.message)));
}
