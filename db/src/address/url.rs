//! The syntax `[jdbc:]postgres://[USER[:PASSWORD]@][HOST[:PORT][,…]][/DATABASE][?NAME=VALUE[&…]]`.
//!
//! People paste passwords without encoding them, so the query is found first, and the password runs to the last `@`
//! before it.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use rowcall_common::{Code, Error, Result};

use super::parameters::{Key, Parameters, choose, names, value_of};
use super::{Engine, SCHEMES, mysql, parse_port};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const ENCODE_HINT: &str = "in a password or a name, write @ as %40, / as %2F, ? as %3F, & as %26 and % as %25";
/// Room for a token as the password. Finding the query takes time by the square of the length.
const LONGEST_BYTES: usize = 8 << 10;

pub fn check_length(url: &str) -> Result<()> {
    if url.len() > LONGEST_BYTES {
        return Err(Code::Invalid.error(format!("the URL is over {} KB when written in full", LONGEST_BYTES >> 10)));
    }
    Ok(())
}

pub fn encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

pub fn parse(url: &str) -> Result<(Engine, Parameters)> {
    check_length(url)?;
    let (scheme, rest) = url.trim().split_once("://").unwrap_or_default();
    let engine = engine(&scheme.to_ascii_lowercase())?;
    let (user_info, rest) = split_user_info(engine, rest)?;
    let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (hosts, database) = location.split_once('/').unwrap_or((location, ""));
    let (user, password) = user_info.split_once(':').unwrap_or((user_info, ""));
    let (names, ports) = split_hosts(hosts)?;

    let mut parameters = Parameters::default();
    let ports = if ports.iter().all(|port| port.is_empty()) { String::new() } else { ports.join(",") };
    let names = names.join(",");
    for (key, part) in [
        (Key::User, user),
        (Key::Password, password),
        (Key::Host, &names),
        (Key::Port, &ports),
        (Key::Dbname, database),
    ] {
        if !part.is_empty() {
            parameters.set(key, decode(key, part)?);
        }
    }
    read_query(engine, query, &mut parameters)?;
    if engine == Engine::MySql {
        mysql::translate(&mut parameters)?;
    }
    if choose(&parameters, Key::UseSsl, &[("true", true), ("false", false)])? == Some(true) {
        parameters.set_if_absent(Key::SslMode, "require");
    }
    Ok((engine, parameters))
}

fn engine(scheme: &str) -> Result<Engine> {
    value_of(SCHEMES, scheme.strip_prefix("jdbc:").unwrap_or(scheme)).ok_or_else(|| {
        Code::Invalid.error(
            "not a database URL; write postgres://USER@HOST:PORT/DATABASE, \
             or the same with opengauss://, kingbase://, mysql:// or mariadb://",
        )
    })
}

/// Splits off `USER:PASSWORD@`, which may be absent.
fn split_user_info(engine: Engine, text: &str) -> Result<(&str, &str)> {
    let before_query = &text[..query_start(engine, text)];
    let Some((user_info, location)) = before_query.rsplit_once('@') else { return Ok(("", text)) };
    // In `a:1/b@c`, either `1/b` is a password or `b@c` is a database.
    if let Some((authority, _)) = user_info.split_once('/')
        && !location.contains('/')
        && split_hosts(authority.rsplit_once('@').map_or(authority, |(_, hosts)| hosts)).is_ok()
    {
        return Err(malformed("the URL can be read in two ways"));
    }
    Ok((user_info, &text[user_info.len() + 1..]))
}

/// The first `?` that reads as the start of a query, and not as a part of a password.
fn query_start(engine: Engine, text: &str) -> usize {
    let starts_query = |at: &usize| {
        let (before, after) = (&text[..*at], &text[*at + 1..]);
        let Some((name, _)) = after.split_once(['=', '&']) else { return false };
        let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
        let follows_host = before.contains('@') || split_hosts(before.split('/').next().unwrap_or_default()).is_ok();
        Key::named(engine, name).is_some() || (is_name && follows_host)
    };
    text.match_indices('?').map(|(at, _)| at).find(starts_query).unwrap_or(text.len())
}

/// Splits `a:1,[::1],b` into names and ports.
fn split_hosts(hosts: &str) -> Result<(Vec<&str>, Vec<&str>)> {
    hosts.split(',').map(split_host).collect()
}

fn split_host(host: &str) -> Result<(&str, &str)> {
    let (name, port) = match host.strip_prefix('[').map(|rest| rest.split_once(']')) {
        None => host.split_once(':').unwrap_or((host, "")),
        Some(Some((name, ""))) => (name, ""),
        Some(Some((name, port))) if port.starts_with(':') => (name, &port[1..]),
        Some(_) => return Err(Code::Invalid.error("write an IPv6 address in the URL as [ADDRESS] or [ADDRESS]:PORT")),
    };
    parse_port(port).map_err(|_| {
        Code::Invalid.error(
            "the URL's port must be a number from 1 to 65535; write postgres://USER:PASSWORD@HOST:PORT/DATABASE, \
             with an IPv6 address in [brackets]",
        )
    })?;
    Ok((name, port))
}

fn read_query(engine: Engine, query: &str, parameters: &mut Parameters) -> Result<()> {
    let mut may_be_password = query.contains('@');
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let Some((name, value)) = pair.split_once('=') else {
            return Err(malformed("a parameter of the URL is not of the form NAME=VALUE"));
        };
        if engine == Engine::MySql && mysql::is_without_effect(name) {
            continue;
        }
        let key = Key::named(engine, name).ok_or_else(|| unknown_parameter(engine, name, may_be_password))?;
        may_be_password |= key == Key::Password;
        parameters.set(key, decode(key, value)?);
    }
    Ok(())
}

fn unknown_parameter(engine: Engine, name: &str, may_be_password: bool) -> Error {
    let names = names(engine).into_iter().map(|(name, _)| name);
    let closest = names.clone().min_by_key(|known| strsim::damerau_levenshtein(known, name));
    let advice = match closest.filter(|known| strsim::damerau_levenshtein(known, name) <= known.len() / 3) {
        Some(known) => format!("did you mean {known}?"),
        None => format!("the known ones are {}", Vec::from_iter(names).join(", ")),
    };
    if may_be_password {
        return Code::Invalid.error(format!("the URL has an unknown parameter ({ENCODE_HINT}); {advice}"));
    }
    Code::Invalid.error(format!("the URL has an unknown parameter {name:?}; {advice}"))
}

fn decode(key: Key, text: &str) -> Result<String> {
    let is_escape = |rest: &str| rest.get(..2).is_some_and(|digits| digits.bytes().all(|b| b.is_ascii_hexdigit()));
    match percent_decode_str(text).decode_utf8() {
        Ok(decoded) if text.split('%').skip(1).all(is_escape) && !decoded.contains('\0') => Ok(decoded.into_owned()),
        _ => Err(malformed(&format!("the URL's {key} is not validly percent-encoded"))),
    }
}

fn malformed(cause: &str) -> Error {
    Code::Invalid.error(format!("{cause}; {ENCODE_HINT}"))
}
