//! Errors as messages and as gRPC statuses. Both keep the error's code.

use std::collections::HashMap;
use std::time::Duration;

use rowcall_common::{Code, Error};
use serde::Deserialize;
use serde::de::value::{self, StrDeserializer};
use tonic::Status;
use tonic_types::{ErrorDetails, StatusExt};

use crate::{field, v1};

const DOMAIN: &str = "rowcall";
const SQLSTATE: &str = "sqlstate";
const RETRY_AFTER: Duration = Duration::from_secs(5);

/// A status's message travels in two headers, and peers refuse large ones.
const MAX_STATUS_MESSAGE_BYTES: usize = 1500;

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
    status_as(grpc_code, error)
}

/// Its details are an `ErrorInfo`, and where they apply a `BadRequest` or a `RetryInfo`.
pub fn status_as(grpc_code: tonic::Code, error: Error) -> Status {
    let reason = code_name(error.code).to_uppercase().replace('-', "_");
    let metadata: HashMap<_, _> = error.sqlstate.iter().map(|state| (SQLSTATE.to_owned(), state.clone())).collect();
    let mut details = ErrorDetails::with_error_info(reason, DOMAIN, metadata);
    if let Some((field, fault)) = field::violation(&error) {
        details.add_bad_request_violation(field, fault);
    }
    if error.code.is_passing() || error.code == Code::Exhausted {
        details.set_retry_info(Some(RETRY_AFTER));
    }
    let mut message = error.message;
    if message.len() > MAX_STATUS_MESSAGE_BYTES {
        message.truncate(message.floor_char_boundary(MAX_STATUS_MESSAGE_BYTES));
        message.push('…');
    }
    Status::with_error_details(grpc_code, message, details)
}

/// A status that [`status`] did not make arose in the transport.
pub fn error(status: Status) -> Error {
    let mut error = Code::Connection.error(status.message());
    if let Some(mut info) = status.get_details_error_info().filter(|info| info.domain == DOMAIN) {
        error.code = code_named(&info.reason.to_lowercase().replace('_', "-"));
        error.sqlstate = info.metadata.remove(SQLSTATE);
    }
    error
}

/// Of statuses, only a failure of the transport has one, and it says the most.
pub fn root_cause(error: &dyn std::error::Error) -> Option<&dyn std::error::Error> {
    std::iter::successors(error.source(), |&cause| cause.source()).last().map(|cause| cause as _)
}

pub fn code_name(code: Code) -> String {
    serde_json::json!(code).as_str().expect("a code serializes as its name").to_owned()
}

/// A newer peer may know more codes.
fn code_named(name: &str) -> Code {
    Code::deserialize(StrDeserializer::<value::Error>::new(name)).unwrap_or(Code::Internal)
}

impl From<Error> for v1::Error {
    fn from(error: Error) -> Self {
        Self { code: code_name(error.code), message: error.message, sqlstate: error.sqlstate }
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
        assert_eq!(status(sent.clone()).get_details_retry_info().unwrap().retry_delay, Some(RETRY_AFTER));
        assert_eq!(v1::Error::from(sent.clone()).code, "worker-lost");
        assert_eq!(Error::from(v1::Error::from(sent.clone())), sent);
    }
}
