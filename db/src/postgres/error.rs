//! Turns the driver's errors into classified ones that say what happened.

use std::error::Error as _;
use std::io;

use rowcall_common::{Code, Error};
use tokio_postgres::error::DbError;

use crate::tls;

const CLOSED: &str = "the server closed the connection";

pub fn classify(error: tokio_postgres::Error) -> Error {
    if let Some(refusal) = error.as_db_error() {
        return from_server(refusal);
    }
    if error.is_closed() {
        return Code::Connection.error(CLOSED);
    }
    match error.source() {
        Some(cause) => match cause.downcast_ref::<io::Error>() {
            // The driver also wraps its own failures to encode a message in `io::Error`.
            Some(cause) if !error.to_string().starts_with("error encoding") => Code::Connection.error(describe(cause)),
            _ => Code::Query.error(format!("{error}: {cause}")),
        },
        None => Code::Query.error(error),
    }
}

/// As [`classify`], for a failure to log in.
pub fn classify_login(error: tokio_postgres::Error) -> Error {
    // The driver's kinds of error can be told apart only by their words.
    let (kind, cause) = (error.to_string(), error.source().map(ToString::to_string).unwrap_or_default());
    if cause == "password missing" {
        return no_password();
    }
    if cause == "server did not use channel binding" {
        return no_channel_binding();
    }
    if kind == "authentication error" {
        return Code::Login.error(format!("{cause}; rowcall logs in by SCRAM, MD5, password or certificate"));
    }
    // Under TLS 1.3, a refusal of the client's certificate arrives after the handshake.
    if let Some(cause) = error.source().and_then(|cause| cause.downcast_ref()) {
        return classify_handshake(cause);
    }
    let mut error = classify(error);
    let fix = match error.sqlstate.as_deref() {
        Some("28P01") => "check the user name and the password",
        Some("28000") if error.message.contains("pg_hba.conf") => {
            "check the user, sslmode and the server's pg_hba.conf"
        }
        Some("28000") if error.message.contains("certificate") => "check sslcert and sslkey",
        Some("28000") if error.message.contains("has been locked") => "run ALTER USER … ACCOUNT UNLOCK there",
        Some("28000") => "check the user name and how the server lets it log in",
        Some("3D000") => "check the database name in the URL",
        Some("53300") => "lower --max-connections, or wait for other sessions to end",
        // PgBouncer has one SQLSTATE for all its refusals.
        Some("08P01") if error.message.contains("authentication failed") || error.message.contains("no such user") => {
            error.code = Code::Login;
            "check the user name and the password"
        }
        _ => return error,
    };
    error.message = format!("{}; {fix}", error.message);
    error
}

pub fn no_password() -> Error {
    Code::Login
        .error("the server asks for a password; give it in PGPASSWORD, in the URL, or in ~/.pgpass (with mode 600)")
}

pub fn no_channel_binding() -> Error {
    Code::Login.error("channel_binding=require needs TLS and a SCRAM password, and this login lacks one")
}

pub fn classify_handshake(error: &io::Error) -> Error {
    // No retry mends a certificate.
    let is_refusal =
        matches!(tls_cause(error), Some(rustls::Error::InvalidCertificate(_) | rustls::Error::AlertReceived(_)));
    if is_refusal { Code::Login } else { Code::Connection }.error(describe(error))
}

fn tls_cause(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

fn describe(error: &io::Error) -> String {
    match tls_cause(error) {
        Some(cause) => tls::explain(cause),
        None if error.kind() == io::ErrorKind::UnexpectedEof => CLOSED.to_owned(),
        None => format!("the connection failed: {error}"),
    }
}

fn from_server(refusal: &DbError) -> Error {
    let sqlstate = refusal.code().code();
    let mut message = refusal.message().to_owned();
    // The routine's name, unlike the message, is never translated.
    if sqlstate == "42501" && (refusal.routine() == Some("check_enable_rls") || message.contains("row-level security"))
    {
        message += "; row security would hide rows, so connect as a role that has BYPASSRLS";
    } else if let Some(hint) = refusal.hint() {
        message += &format!(" (hint: {hint})");
    }
    Error { code: code_of(sqlstate), message, sqlstate: Some(sqlstate.to_owned()) }
}

fn code_of(sqlstate: &str) -> Code {
    match sqlstate {
        "42501" => Code::Denied,
        "3D000" | "42P01" | "42703" => Code::NotFound,
        "53300" => Code::Connection,
        "55P03" | "40001" | "40P01" | "72000" => Code::Busy,
        "57014" => Code::Cancelled,
        _ if sqlstate.starts_with("28") => Code::Login,
        _ if sqlstate.starts_with("08") || sqlstate.starts_with("57P0") => Code::Connection,
        _ => Code::Query,
    }
}
