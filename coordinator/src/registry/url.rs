//! Takes apart URLs that are known to hold no password, in which the first `?` starts the query.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rowcall_common::spec::Database;
use rowcall_common::{Code, Result};
use rowcall_db::address::{Address, Engine};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

pub const SCHEMA: &str = "schema";

/// These have no say in who receives a password, or in how it is protected on the way.
const NOT_OF_THE_LOGIN: [&str; 4] = [SCHEMA, "connect_timeout", "application_name", "options"];

pub fn address(url: &str) -> Result<Address> {
    Address::parse(&Database { url: url.into(), ..Database::default() })
}

pub fn engine(url: &str) -> Result<String> {
    Ok(address(url)?.engine.scheme().to_owned())
}

/// A canonical URL as it is stored beside its schema. MySQL's holds the schema as its path, so the two must agree.
pub fn beside_schema(url: &str, schema: Option<&str>) -> Result<String> {
    let url = without(url, &[SCHEMA]);
    if address(&url)?.engine != Engine::MySql {
        return Ok(url);
    }
    let (start, query) = url.split_at(url.find('?').unwrap_or(url.len()));
    let server = start.rsplit_once('/').unwrap_or_default().0;
    Ok(format!("{server}/{}{query}", utf8_percent_encode(schema.unwrap_or_default(), RESERVED)))
}

/// The values are still percent-encoded.
pub fn parameters(url: &str) -> impl Iterator<Item = (&str, &str)> {
    url.split_once('?').unwrap_or_default().1.split('&').filter_map(|pair| pair.split_once('='))
}

pub fn is_among(name: &str, names: &[&str]) -> bool {
    names.iter().any(|other| other.eq_ignore_ascii_case(name))
}

pub fn without(url: &str, names: &[&str]) -> String {
    let Some((start, query)) = url.split_once('?') else { return url.to_owned() };
    let is_kept = |pair: &&str| !is_among(pair.split('=').next().unwrap_or_default(), names);
    match query.split('&').filter(is_kept).collect::<Vec<_>>().join("&") {
        query if query.is_empty() => start.to_owned(),
        query => format!("{start}?{query}"),
    }
}

/// It overrides an earlier parameter of that name.
pub fn with(url: &str, name: &str, value: Option<&str>) -> String {
    let Some(value) = value else { return url.to_owned() };
    let separator = if url.contains('?') { '&' } else { '?' };
    format!("{url}{separator}{name}={}", utf8_percent_encode(value, RESERVED))
}

/// The schema that is given beside a URL or in it, if either is.
pub fn one_schema(url: &str, beside: Option<String>) -> Result<Option<String>> {
    match (address(url)?.schema, beside) {
        (Some(within), Some(beside)) if within != beside => {
            Err(Code::Invalid.error("the URL names another schema than the one given beside it; keep one of them"))
        }
        (within, beside) => Ok(beside.or(within)),
    }
}

/// Whether two canonical URLs send a password to the same listener, as the same user, and as well protected.
/// It goes by spelling, since another user of a machine may own a socket in /tmp, or the same port of ::1.
pub fn is_same_login(a: &str, b: &str) -> bool {
    let login = |url| {
        let url = without(url, &NOT_OF_THE_LOGIN);
        let (start, query) = url.split_once('?').unwrap_or((&url, ""));
        (start.rsplit_once('/').unwrap_or_default().0.to_owned(), query.to_owned())
    };
    login(a) == login(b)
}

/// Whether a table's name means the same table under two canonical URLs.
pub fn is_same_database(a: &str, b: &str) -> Result<bool> {
    let meaning = |url| {
        let address = address(url)?;
        // Without a schema, the user and the session's options choose one.
        let chooser = (address.account_id(), parameters(url).find(|(name, _)| *name == "options"));
        Ok((address.engine, address.database_id(), address.schema.ok_or(chooser)))
    };
    let (a, b): (Result<_>, Result<_>) = (meaning(a), meaning(b));
    Ok(a? == b?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_and_a_database_are_each_the_same_only_where_nothing_that_decides_them_has_changed() {
        let old = "postgres://u@localhost:5432/d?sslmode=require";
        for (new, login, database) in [
            ("postgres://u@localhost:5432/d?sslmode=require&connect_timeout=9", true, true),
            ("postgres://u@localhost:5432/e?sslmode=require", true, false),
            ("postgres://u@localhost:5432/d?schema=s&sslmode=require", true, false),
            ("postgres://u@localhost:5432/d?sslmode=require&options=-csearch_path%3Ds", true, false),
            ("postgres://u@localhost:5432/d", false, true),
            ("postgres://u@%2Ftmp:5432/d?sslmode=require", false, true),
            ("postgres://v@localhost:5432/d?sslmode=require", false, false),
            ("postgres://u@localhost:5433/d?sslmode=require", false, false),
            ("postgres://u@localhost:5432,other:5432/d?sslmode=require", false, false),
            ("postgres://u@localhost:5432/d?hostaddr=192.0.2.1&sslmode=require", false, false),
        ] {
            assert_eq!((is_same_login(old, new), is_same_database(old, new).unwrap()), (login, database), "{new}");
        }
        assert!(is_same_database("postgres://u@h:1/d?schema=s", "postgres://v@h:1/d?schema=s").unwrap());
    }
}
