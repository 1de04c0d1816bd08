//! Matching the names that users type with those that databases hold: exactly first, then ignoring case.

use std::collections::{BTreeMap, HashSet};

use wildmatch::WildMatch;

use crate::schema::{ListedTable, TableName};
use crate::{Code, Error, Result};

/// The spelling that all of a text's letter cases share.
pub fn fold_case(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    // The way through upper case joins ς with σ, and ß with ss.
    text.chars().flat_map(char::to_lowercase).flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect()
}

/// The place of `wanted` among `names`. `what` says what they name, such as "column".
pub fn find<'a>(what: &str, wanted: &str, names: impl Iterator<Item = &'a str> + Clone) -> Result<Option<usize>> {
    if let Some(exact) = names.clone().position(|name| name == wanted) {
        return Ok(Some(exact));
    }
    let folded = fold_case(wanted);
    let (places, candidates): (Vec<_>, Vec<_>) =
        names.enumerate().filter(|(_, name)| fold_case(name) == folded).unzip();
    if places.len() > 1 {
        return Err(Code::Invalid.error(format!(
            "the {what} name {wanted} is ambiguous: it could be {}; write it in its exact letter case",
            candidates.join(" or ")
        )));
    }
    Ok(places.first().copied())
}

/// Says that nothing has this name, and suggests the nearest of `names` if it is near.
pub fn not_found<'a>(what: &str, wanted: &str, names: impl Iterator<Item = &'a str>) -> Error {
    missing(what, wanted, nearest(wanted, names.map(|name| (name, name))))
}

fn missing(what: &str, wanted: &str, suggestion: Option<&str>) -> Error {
    let suggestion = suggestion.map(|name| format!("; did you mean {name}?")).unwrap_or_default();
    Code::NotFound.error(format!("no {what} named {wanted}{suggestion}"))
}

/// What goes with the name that is fewest typing slips from `wanted`, allowing about one in three letters.
pub(crate) fn nearest<'a, T>(wanted: &str, candidates: impl Iterator<Item = (&'a str, T)>) -> Option<T> {
    let wanted = fold_case(wanted);
    let allowed = wanted.chars().count().div_ceil(3);
    candidates
        .map(|(name, candidate)| (strsim::osa_distance(&wanted, &fold_case(name)), candidate))
        .filter(|(slips, _)| *slips <= allowed)
        .min_by_key(|(slips, _)| *slips)
        .map(|(_, candidate)| candidate)
}

/// Splits `schema.name` at the first dot outside double quotes, and unquotes the parts.
pub fn split_qualified(text: &str) -> (Option<String>, String) {
    let (schema, name) = split_parts(text);
    (schema.map(|schema| schema.text), name.text)
}

/// The tables that a `--table` pattern means, in listed order.
///
/// A pattern is `name` or `schema.name`. An unquoted part may be a glob, and then only base tables match. A table
/// whose own name holds a dot or a `*` is found without quotes too. With no `default_schema`, an unqualified name is
/// sought in every schema.
pub fn select_tables(pattern: &str, default_schema: Option<&str>, listed: &[ListedTable]) -> Result<Vec<TableName>> {
    let default_schema = default_schema.map(Part::literal);
    let (schema, name) = split_parts(pattern);
    let mut selected = select(schema.as_ref().or(default_schema.as_ref()), &name, listed)?;
    if selected.is_empty() {
        selected = select(default_schema.as_ref(), &Part::literal(pattern), listed)?;
    }
    if !selected.is_empty() {
        return Ok(selected);
    }
    if name.is_glob || schema.as_ref().is_some_and(|schema| schema.is_glob) {
        return Err(Code::NotFound.error(format!("no table matches {pattern}")));
    }
    let sought_in = schema.as_ref().or(default_schema.as_ref());
    let is_at_home = |table: &TableName| sought_in.is_none_or(|home| home.text == table.schema);
    let (home, elsewhere): (Vec<_>, Vec<_>) = listed.iter().map(|table| &table.name).partition(|name| is_at_home(name));
    let suggestion = nearest(&name.text, home.into_iter().chain(elsewhere).map(|table| (table.name.as_str(), table)))
        .map(|table| if schema.is_none() && is_at_home(table) { table.name.clone() } else { table.to_string() });
    Err(missing("table", pattern, suggestion.as_deref()))
}

fn select(schema: Option<&Part>, name: &Part, listed: &[ListedTable]) -> Result<Vec<TableName>> {
    let mut by_schema: BTreeMap<&str, Vec<&ListedTable>> = BTreeMap::new();
    for table in listed {
        by_schema.entry(&table.name.schema).or_default().push(table);
    }
    let mut schemas: Vec<&str> = by_schema.keys().copied().collect();
    let mut only_base = false;
    if let Some(schema) = schema {
        only_base = schema.acts_as_glob(&schemas);
        schemas = schema.pick("schema", &schemas)?;
    }
    let mut chosen = HashSet::new();
    for schema in schemas {
        let names = |only_base: bool| -> Vec<&str> {
            let tables = by_schema[schema].iter().filter(|table| table.is_base || !only_base);
            tables.map(|table| table.name.name.as_str()).collect()
        };
        let candidates = names(only_base || name.acts_as_glob(&names(only_base)));
        chosen.extend(name.pick("table", &candidates)?.into_iter().map(|name| (schema, name)));
    }
    let is_chosen = |table: &&TableName| chosen.contains(&(table.schema.as_str(), table.name.as_str()));
    Ok(listed.iter().map(|table| &table.name).filter(is_chosen).cloned().collect())
}

/// The schema or the name in a pattern.
struct Part {
    text: String,
    is_glob: bool,
}

impl Part {
    fn literal(text: &str) -> Self {
        Self { text: text.to_owned(), is_glob: false }
    }

    fn parse(text: &str) -> Self {
        match text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(quoted) => Self::literal(&quoted.replace("\"\"", "\"")),
            None => Self { text: text.to_owned(), is_glob: text.contains(['*', '?']) },
        }
    }

    /// A glob that is also a name means that name, except that a lone `*` always means everything.
    fn acts_as_glob(&self, names: &[&str]) -> bool {
        self.is_glob && (self.text == "*" || !names.contains(&self.text.as_str()))
    }

    fn pick<'a>(&self, what: &str, names: &[&'a str]) -> Result<Vec<&'a str>> {
        if !self.acts_as_glob(names) {
            return Ok(find(what, &self.text, names.iter().copied())?.map(|at| names[at]).into_iter().collect());
        }
        let glob = WildMatch::new(&self.text);
        let exact: Vec<_> = names.iter().copied().filter(|name| glob.matches(name)).collect();
        if !exact.is_empty() {
            return Ok(exact);
        }
        let glob = WildMatch::new(&fold_case(&self.text));
        Ok(names.iter().copied().filter(|name| glob.matches(&fold_case(name))).collect())
    }
}

fn split_parts(text: &str) -> (Option<Part>, Part) {
    let mut in_quotes = false;
    let is_separator = |c: char| {
        in_quotes ^= c == '"' && text.starts_with('"');
        c == '.' && !in_quotes
    };
    match text.split_once(is_separator) {
        Some((schema, name)) => (Some(Part::parse(schema)), Part::parse(name)),
        None => (None, Part::parse(text)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selected(pattern: &str, default_schema: Option<&str>) -> Result<String> {
        let names = "app.orders app.order_items app.order_view app.Ab app.AB app.v1.2 app.a* app.* old.orders old.log";
        let list = |qualified: &str| {
            let (schema, name) = qualified.split_once('.').unwrap();
            ListedTable { name: TableName { schema: schema.into(), name: name.into() }, is_base: name != "order_view" }
        };
        let tables = select_tables(pattern, default_schema, &names.split(' ').map(list).collect::<Vec<_>>())?;
        Ok(tables.iter().map(TableName::to_string).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn a_name_matches_exactly_first_then_in_any_case_if_that_is_unambiguous() {
        let find = |wanted| find("column", wanted, ["Ab", "AB", "ΟΔΟΣ"].into_iter());
        assert_eq!(find("AB"), Ok(Some(1)));
        assert_eq!(find("οδος"), Ok(Some(2)));
        assert_eq!(find("x"), Ok(None));
        assert!(find("ab").unwrap_err().message.contains("Ab or AB"));
    }

    #[test]
    fn only_a_near_name_is_suggested() {
        let message = |wanted| not_found("table", wanted, ["users", "orders"].into_iter()).message;
        assert_eq!(message("ordres"), "no table named ordres; did you mean orders?");
        assert_eq!(message("ledger"), "no table named ledger");
    }

    #[test]
    fn patterns_select_tables_in_listed_order() {
        for (pattern, tables) in [
            ("ORDERS", "app.orders"),
            ("OLD.orders", "old.orders"),
            (r#""app"."v1.2""#, "app.v1.2"),
            ("v1.2", "app.v1.2"),
            ("app.v1.2", "app.v1.2"),
            ("order_view", "app.order_view"),
            ("order*", "app.orders app.order_items"),
            ("ORDER?", "app.orders"),
            ("*.orders", "app.orders old.orders"),
            ("a*", "app.a*"),
            (r#""*""#, "app.*"),
            ("*", "app.orders app.order_items app.Ab app.AB app.v1.2 app.a* app.*"),
        ] {
            assert_eq!(selected(pattern, Some("app")).unwrap(), tables);
        }
        assert_eq!(selected("orders", None).unwrap(), "app.orders old.orders");
    }

    #[test]
    fn matching_nothing_is_an_error_that_points_to_the_nearest_table() {
        for (pattern, message) in [
            ("ordres", "no table named ordres; did you mean orders?"),
            ("log", "no table named log; did you mean old.log?"),
            ("old.ordres", "no table named old.ordres; did you mean old.orders?"),
            ("*.order_view", "no table matches *.order_view"),
            ("order_v*", "no table matches order_v*"),
        ] {
            assert_eq!(selected(pattern, Some("app")), Err(Code::NotFound.error(message)));
        }
        assert_eq!(selected("ab", Some("app")).unwrap_err().code, Code::Invalid);
    }

    #[test]
    fn quotes_protect_dots_and_quotes() {
        assert_eq!(split_qualified(r#""a.""b"."c""#), (Some(r#"a."b"#.into()), "c".into()));
        assert_eq!(split_qualified(r#""a.b""#), (None, "a.b".into()));
    }
}
