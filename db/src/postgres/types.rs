//! What each PostgreSQL type is to rowcall.

use std::collections::HashMap;

use rowcall_common::Result;
use rowcall_common::schema::Order;
use rowcall_common::value::Kind;
use tokio_postgres::Client;

use super::catalog::short_hash;
use super::flavor::{Flavor, Product};
use super::session::{all_rows, text};
use crate::sql::join;

/// A type, seen through any domains over it.
#[derive(Clone)]
pub(super) struct Type {
    /// As it follows a cast.
    pub name: String,
    pub kind: Kind,
    /// `None` where the column's collation decides.
    pub order: Option<Order>,
    pub repertoire: String,
    is_enum: bool,
}

struct TypeRow {
    name: String,
    /// `typname`, for a type of the system's own.
    built_in: Option<String>,
    bare_name: String,
    class: String,
    base: String,
    element: Option<String>,
    labels: String,
}

/// Rows of `pg_type`, by OID.
#[derive(Default)]
pub(super) struct Types(HashMap<String, TypeRow>);

impl Types {
    /// Loads these types, and those that they are built on.
    pub(super) async fn load(flavor: &Flavor, client: &Client, mut wanted: Vec<String>) -> Result<Self> {
        let mut types = Self::default();
        let pg = flavor.prefix;
        let own_schemas = match flavor.product {
            Product::Kingbase => "'pg_catalog', 'sys_catalog', 'sys'",
            Product::PostgreSql | Product::OpenGauss => "'pg_catalog'",
        };
        while !wanted.is_empty() {
            wanted.sort();
            wanted.dedup();
            let sql = format!(
                "SELECT t.oid, CASE WHEN lower(n.nspname) = '{pg}catalog' THEN format_type(t.oid, -1)
                            ELSE quote_ident(n.nspname) || '.' || quote_ident(t.typname) END,
                        CASE WHEN lower(n.nspname) IN ({own_schemas}) THEN lower(t.typname) END,
                        t.typname, t.typtype, t.typbasetype, CASE WHEN t.typinput = 'array_in'::regproc THEN t.typelem END,
                        CASE WHEN t.typtype = 'e' THEN (SELECT textsend(array_agg(enumlabel::text ORDER BY enumsortorder)::text)
                            FROM {pg}enum WHERE enumtypid = t.oid) END
                 FROM {pg}type t JOIN {pg}namespace n ON n.oid = t.typnamespace WHERE t.oid IN ({})",
                join(wanted.drain(..), ", ")
            );
            for row in all_rows(client, &sql).await? {
                let type_row = TypeRow {
                    name: text(&row, 1).to_owned(),
                    built_in: row.get(2).map(str::to_owned),
                    bare_name: text(&row, 3).to_owned(),
                    class: text(&row, 4).to_owned(),
                    base: text(&row, 5).to_owned(),
                    element: row.get(6).map(str::to_owned),
                    labels: short_hash(text(&row, 7)),
                };
                wanted.extend((type_row.class == "d").then(|| type_row.base.clone()).or(type_row.element.clone()));
                types.0.insert(text(&row, 0).to_owned(), type_row);
            }
            wanted.retain(|oid| !types.0.contains_key(oid));
        }
        Ok(types)
    }

    pub(super) fn get(&self, oid: &str, flavor: &Flavor) -> Option<Type> {
        let (row, encoding) = (self.0.get(oid)?, flavor.encoding());
        let own_rule = Some(Order::Named(row.bare_name.clone()));
        let (kind, order, repertoire) = match (row.class.as_str(), &row.element) {
            ("d", _) => {
                let base = self.get(&row.base, flavor)?;
                // A domain over an enum has no comparison operators.
                return Some(if base.is_enum { Type { order: Some(Order::Unknown), ..base } } else { base });
            }
            ("e", _) => (Kind::Text, Some(Order::Named(row.labels.clone())), row.labels.clone()),
            // A record of NULLs both is NULL and sorts among the others.
            ("c", _) => (Kind::Other, Some(Order::Unknown), row.bare_name.clone()),
            (_, Some(element)) => {
                let element = self.get(element, flavor)?;
                let as_text = element.name == "money" || matches!(element.kind, Kind::Array(_));
                let kind = if as_text { Kind::Other } else { Kind::Array(Box::new(element.kind)) };
                (kind, Some(Order::Unknown), row.bare_name.clone())
            }
            _ => match (row.kind(flavor.product), row.bare_name.as_str()) {
                (kind @ (Kind::Text | Kind::PaddedText), _) => {
                    (kind, (!flavor.obeys_collations()).then_some(Order::Unknown), encoding.to_owned())
                }
                // It is compared through the session's time zone, and never by its index.
                (kind @ Kind::Timestamp, "smalldatetime") => (kind, Some(Order::Unknown), String::new()),
                (Kind::Json, _) => (Kind::Json, Some(Order::Unknown), String::new()),
                (kind @ Kind::Interval, _) | (kind, "money") => (kind, own_rule, row.bare_name.clone()),
                // A value that prints as nothing would have no literal.
                (Kind::Other, _) if flavor.empty_is_null => (Kind::Other, Some(Order::Unknown), row.bare_name.clone()),
                (Kind::Other, _) => (Kind::Other, own_rule, format!("{}/{encoding}", row.bare_name)),
                (kind, _) => (kind, Some(Order::Natural), String::new()),
            },
        };
        Some(Type { name: row.name.clone(), kind, order, repertoire, is_enum: row.class == "e" })
    }
}

impl TypeRow {
    fn kind(&self, product: Product) -> Kind {
        match (product, self.built_in.as_deref().unwrap_or_default()) {
            (Product::OpenGauss, "int1") | (Product::Kingbase, "tinyint") => Kind::Int,
            (Product::OpenGauss, "nvarchar2" | "clob") => Kind::Text,
            (Product::OpenGauss, "raw" | "blob") => Kind::Bytes,
            (Product::OpenGauss, "smalldatetime") => Kind::Timestamp,
            // In Oracle mode it carries a time of day, and any date is equal to its midnight.
            (Product::Kingbase, "date" | "datetime") => Kind::Timestamp,
            (_, name) => built_in_kind(name),
        }
    }
}

fn built_in_kind(name: &str) -> Kind {
    match name {
        "bool" => Kind::Bool,
        "int2" | "int4" | "int8" => Kind::Int,
        "numeric" | "money" => Kind::Decimal,
        "float4" | "float8" => Kind::Float,
        "text" | "varchar" => Kind::Text,
        "bpchar" => Kind::PaddedText,
        "bytea" => Kind::Bytes,
        "uuid" => Kind::Uuid,
        "date" => Kind::Date,
        "time" => Kind::Time,
        "timestamp" => Kind::Timestamp,
        "timestamptz" => Kind::TimestampTz,
        "interval" => Kind::Interval,
        "json" | "jsonb" => Kind::Json,
        _ => Kind::Other,
    }
}
