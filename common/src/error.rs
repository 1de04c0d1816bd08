//! The one error type. An error is classified where it arises, and the class decides whether to retry.

use std::fmt;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Code {
    /// The command, URL, filter or window is wrong.
    Invalid,
    /// No such job, schema, table or column.
    NotFound,
    /// The job is not in a state that allows the request.
    Conflict,
    /// The coordinator has as many jobs as it takes.
    Exhausted,
    /// The server refused the login. Never retried: repeats can lock an account.
    Login,
    /// A privilege is lacking, or row security hides rows.
    Denied,
    /// The server could not be reached, or the connection broke.
    Connection,
    /// A lock, a deadlock or a conflict with recovery.
    Busy,
    /// A side stopped sending rows.
    Stalled,
    /// Some keys kept changing, so it is not known whether they differ.
    Unsettled,
    /// The server refused a statement.
    Query,
    /// The table was altered after it was planned.
    Altered,
    /// Something that rowcall cannot compare, or a stated limit.
    Unsupported,
    /// The worker that ran the shard is gone.
    WorkerLost,
    Cancelled,
    /// The run reached its time limit.
    OutOfTime,
    /// The job store or a spill file failed.
    Storage,
    Internal,
}

impl Code {
    /// Whether the same request may succeed a moment later.
    pub fn is_passing(self) -> bool {
        matches!(self, Self::Connection | Self::Busy | Self::Stalled | Self::WorkerLost)
    }

    pub fn error(self, message: impl fmt::Display) -> Error {
        Error { code: self, message: message.to_string(), sqlstate: None }
    }
}

/// The message names the cause and, where there is one, the fix. It never holds a password, but a server's
/// words can quote a value, so logs and traces carry only `code` and `sqlstate`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    pub code: Code,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sqlstate: Option<String>,
}

impl Error {
    /// All of it that cannot quote a value.
    pub fn codes(&self) -> String {
        let sqlstate = self.sqlstate.as_ref().map(|state| format!(" (SQLSTATE {state})"));
        format!("error {}{}", crate::text::word(self.code), sqlstate.unwrap_or_default())
    }

    /// Says where the error arose, such as the label of a database.
    pub fn within(mut self, place: impl fmt::Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
