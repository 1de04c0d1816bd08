//! Errors as messages and as gRPC statuses. Both keep the error's code.

use rowcall_common::{Code, Error};
use serde::Deserialize;
use serde::de::value::{self, StrDeserializer};
use tonic::Status;

use crate::v1;

const CODE_HEADER: &str = "rowcall-code";
const SQLSTATE_HEADER: &str = "rowcall-sqlstate";

/// A status's message travels in a header, and peers refuse large ones.
const MAX_STATUS_MESSAGE_BYTES: usize = 2000;

pub fn status(error: Error) -> Status {
    let grpc_code = match error.code {
        Code::Invalid => tonic::Code::InvalidArgument,
        Code::NotFound => tonic::Code::NotFound,
        Code::Conflict | Code::Login | Code::Denied | Code::Query | Code::Unsupported => {
            tonic::Code::FailedPrecondition
        }
        Code::Connection | Code::Stalled | Code::WorkerLost => tonic::Code::Unavailable,
        Code::Busy | Code::Unsettled | Code::Altered => tonic::Code::Aborted,
        Code::Cancelled => tonic::Code::Cancelled,
        Code::Exhausted => tonic::Code::ResourceExhausted,
        Code::OutOfTime => tonic::Code::DeadlineExceeded,
        Code::Storage | Code::Internal => tonic::Code::Internal,
    };
    let mut message = error.message;
    if message.len() > MAX_STATUS_MESSAGE_BYTES {
        message.truncate(message.floor_char_boundary(MAX_STATUS_MESSAGE_BYTES));
        message.push('…');
    }
    let mut status = Status::new(grpc_code, message);
    for (header, text) in [(CODE_HEADER, Some(name_of(error.code))), (SQLSTATE_HEADER, error.sqlstate)] {
        if let Some(value) = text.and_then(|text| text.parse().ok()) {
            status.metadata_mut().insert(header, value);
        }
    }
    status
}

/// A status that [`status`] did not make arose in the transport.
pub fn error(status: Status) -> Error {
    let header = |name| status.metadata().get(name).and_then(|value| value.to_str().ok());
    let code = header(CODE_HEADER).map_or(Code::Connection, code_named);
    Error { code, message: status.message().to_owned(), sqlstate: header(SQLSTATE_HEADER).map(str::to_owned) }
}

fn name_of(code: Code) -> String {
    serde_json::json!(code).as_str().expect("a code serializes as its name").to_owned()
}

/// A newer peer may know more codes.
fn code_named(name: &str) -> Code {
    Code::deserialize(StrDeserializer::<value::Error>::new(name)).unwrap_or(Code::Internal)
}

impl From<Error> for v1::Error {
    fn from(error: Error) -> Self {
        Self { code: name_of(error.code), message: error.message, sqlstate: error.sqlstate }
    }
}

impl From<v1::Error> for Error {
    fn from(error: v1::Error) -> Self {
        Self { code: code_named(&error.code), message: error.message, sqlstate: error.sqlstate }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_keeps_its_code_and_sqlstate_as_a_status_and_as_a_message() {
        let sent = Error { code: Code::WorkerLost, message: "gone".into(), sqlstate: Some("57P01".into()) };
        assert_eq!(error(status(sent.clone())), sent);
        assert_eq!(v1::Error::from(sent.clone()).code, "worker-lost");
        assert_eq!(Error::from(v1::Error::from(sent.clone())), sent);
    }
}
