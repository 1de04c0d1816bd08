//! Aggregates that stand for many rows, and cost less than sending each.

use super::dialect::string;
use super::flavor::{Flavor, Product};
use crate::query::{Output, Summary};
use crate::sql::{Dialect, Rows};

/// Bounds the size of a summary.
const LONGEST_TEXT: usize = 2_048;
/// Types whose order and text are known to be those of their cells.
const ORDERED: [&str; 9] = [
    "smallint",
    "integer",
    "bigint",
    "numeric",
    "real",
    "double precision",
    "date",
    "timestamp without time zone",
    "timestamp with time zone",
];
const TEXTS: [&str; 3] = ["text", "character varying", "bpchar"];

pub(super) fn select(flavor: &Flavor, output: &Output, rows: &Rows) -> Option<String> {
    let &Output::Summaries { of, column, first, last, width } = output else { return None };
    // A filter could be run again for each bucket.
    if flavor.product != Product::PostgreSql || !flavor.has_lateral() || rows.has_filter {
        return None;
    }
    let cells: String = of.iter().map(|summary| cells(flavor, summary)).collect::<Option<_>>()?;
    let [first, last] = [first, last].map(|end| format!("'{end}'::int8"));
    Some(format!(
        "SELECT rowcall_bucket, d.* FROM generate_series({first}, {last}, {width}) rowcall_bucket, LATERAL (\
         SELECT count(*){cells} {} AND {} BETWEEN rowcall_bucket AND rowcall_bucket + least({width} - 1, {last} - rowcall_bucket)) d",
        rows.from_where,
        flavor.quote(&column.name),
    ))
}

fn cells(flavor: &Flavor, summary: &Summary) -> Option<String> {
    let (Summary::Count(column) | Summary::Extremes(column) | Summary::Texts(column)) = summary;
    let (name, base_type, separator) = (flavor.quote(&column.name), &*column.base_type, string([Summary::SEPARATOR]));
    let rest = match summary {
        Summary::Count(_) => String::new(),
        Summary::Extremes(_) if ORDERED.contains(&base_type) => format!(", min({name}), max({name})"),
        Summary::Texts(_) if TEXTS.contains(&base_type) => format!(
            ", string_agg(CASE WHEN octet_length({name}) > {LONGEST_TEXT} THEN {separator} ELSE {name}::text END, {separator})"
        ),
        _ => return None,
    };
    Some(format!(", count({name}){rest}"))
}
