//! Reads single fields of messages, with errors that name the field.

use std::time::Duration;

use jiff::Timestamp;
use rowcall_common::{Code, Error, Result};
use secrecy::{ExposeSecret, SecretString};

pub fn invalid(field: &str, fault: &str) -> Error {
    Code::Invalid.error(format!("the field {field} {fault}"))
}

/// The field and the fault, if [`invalid`] made this error.
pub fn violation(error: &Error) -> Option<(&str, &str)> {
    error.message.strip_prefix("the field ").filter(|_| error.code == Code::Invalid)?.split_once(' ')
}

pub fn required<T>(field: &str, value: Option<T>) -> Result<T> {
    value.ok_or_else(|| invalid(field, "is required"))
}

/// The generated getters would read an unknown number as the default.
pub fn variant<T: TryFrom<i32>>(field: &str, number: i32) -> Result<T> {
    T::try_from(number).map_err(|_| invalid(field, &format!("has the unknown value {number}")))
}

pub fn time_in(field: &str, time: Option<prost_types::Timestamp>) -> Result<Option<Timestamp>> {
    time.map(|time| Timestamp::new(time.seconds, time.nanos).map_err(|_| invalid(field, "is out of range"))).transpose()
}

pub fn time_out(time: Timestamp) -> prost_types::Timestamp {
    prost_types::Timestamp { seconds: time.as_second(), nanos: time.subsec_nanosecond() }
}

pub fn duration_in(field: &str, duration: Option<prost_types::Duration>) -> Result<Option<Duration>> {
    duration.map(|duration| duration.try_into().map_err(|_| invalid(field, "is negative"))).transpose()
}

pub fn duration_out(duration: Duration) -> prost_types::Duration {
    duration.try_into().unwrap_or(prost_types::Duration { seconds: i64::MAX, nanos: 0 })
}

pub fn secret_out(secret: SecretString) -> String {
    secret.expose_secret().to_owned()
}

pub fn each_into<T, U: From<T>>(items: Vec<T>) -> Vec<U> {
    items.into_iter().map(U::from).collect()
}

pub fn each_try_into<T, U: TryFrom<T, Error = Error>>(items: Vec<T>) -> Result<Vec<U>> {
    items.into_iter().map(U::try_from).collect()
}
