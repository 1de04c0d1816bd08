//! Turns the server's errors, and the socket's, into classified ones that say what happened.

use std::io;

use rowcall_common::{Code, Error};

use crate::tls;

/// MySQL has one SQLSTATE for all refused logins. The planner knows a refused password by PostgreSQL's.
const WRONG_PASSWORD: &str = "28P01";

pub(super) fn malformed() -> Error {
    Code::Connection.error("what the server sent is not MySQL's protocol; check the port")
}

pub(super) fn broken(error: io::Error) -> Error {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        // No retry mends a certificate.
        Some(cause @ (rustls::Error::InvalidCertificate(_) | rustls::Error::AlertReceived(_))) => {
            Code::Login.error(tls::explain(cause))
        }
        Some(cause) => Code::Connection.error(tls::explain(cause)),
        None if error.kind() == io::ErrorKind::UnexpectedEof => {
            Code::Connection.error("the server closed the connection")
        }
        None => Code::Connection.error(format!("the connection failed: {error}")),
    }
}

/// From an error packet: a number, a SQLSTATE unless it comes before the login, and a message.
pub(super) fn refusal(details: &[u8]) -> Error {
    let Some((number, rest)) = details.split_first_chunk() else { return malformed() };
    let number = u16::from_le_bytes(*number);
    let (sqlstate, message) = match rest.strip_prefix(b"#").and_then(|rest| rest.split_at_checked(5)) {
        Some((sqlstate, message)) => (Some(String::from_utf8_lossy(sqlstate).into_owned()), message),
        None => (None, rest),
    };
    let (code, fix) = match number {
        1045 | 1698 => (Code::Login, "; check the user name, the password (in the URL or MYSQL_PWD) and sslmode"),
        3159 => (Code::Login, "; use sslmode=require"),
        1129 | 1130 | 1251 | 1820 | 1862 | 3118 | 3955 | 4150 | 4151 => (Code::Login, ""),
        1044 | 1142 | 1143 | 1227 | 1370 => (Code::Denied, ""),
        1049 => (Code::NotFound, "; check the database name in the URL"),
        1054 | 1146 => (Code::NotFound, ""),
        1040 | 1203 | 1226 => (Code::Connection, "; lower --max-connections, or wait for other sessions to end"),
        1153 => (Code::Unsupported, "; raise it on the server"),
        1047 | 1053 | 1152 | 1154..=1161 | 1927 | 4031 => (Code::Connection, ""),
        // 1412: the table was rebuilt after the snapshot was taken.
        1205 | 1213 | 1412 | 1615 => (Code::Busy, ""),
        1317 => (Code::Cancelled, ""),
        _ => (Code::Query, ""),
    };
    let sqlstate = if matches!(number, 1045 | 1698) { Some(WRONG_PASSWORD.to_owned()) } else { sqlstate };
    Error { code, message: format!("{} (error {number}){fix}", String::from_utf8_lossy(message)), sqlstate }
}
