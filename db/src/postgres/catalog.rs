//! Tables, columns and indexes, read for many tables at a time.

use std::collections::HashMap;

use rowcall_common::schema::{Column, Index, ListedTable, Order, Table, TableName};
use rowcall_common::{Code, Result};
use tokio_postgres::{Client, SimpleQueryRow};

use super::dialect::{Postgres, string};
use super::session::{all_rows, flag, number, one_row, text};
use super::types::Types;
use crate::sql::{Dialect, join};

/// Assumed of a table that was never analysed.
const GUESSED_ROW_BYTES: f64 = 100.0;
/// Below this correlation of an index with the table's order on disk, neighbouring keys are on other pages.
const SCATTERED_BELOW: f64 = 0.5;

pub(super) struct Catalog {
    version: u32,
    encoding: String,
    search_path: String,
}

/// A hash of the names and types of a relation's columns.
pub(super) fn fingerprint(oid: &str) -> String {
    format!(
        "(SELECT md5(coalesce(string_agg(attname || ' ' || atttypid || ' ' || atttypmod || ' ' || attcollation, ',' \
         ORDER BY attnum), '-')) FROM pg_attribute WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped)"
    )
}

impl Catalog {
    pub(super) fn new(version: u32, encoding: &str, search_path: &str) -> Self {
        Self { version, encoding: encoding.to_owned(), search_path: search_path.to_owned() }
    }

    /// So that the names in a filter mean each side's own tables.
    pub(super) fn search_path_from(&self, schema: &str) -> String {
        let parts = [Postgres.quote(schema), self.search_path.clone()];
        join(parts.into_iter().filter(|part| !part.trim().is_empty()), ", ")
    }

    pub(super) async fn list_tables(&self, client: &Client) -> Result<Vec<ListedTable>> {
        let is_partition = if self.version >= 100_000 { "c.relispartition" } else { "false" };
        let sql = format!(
            "SELECT n.nspname, c.relname, c.relkind IN ('r', 'p') AND NOT {is_partition}
             FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
             WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'
             ORDER BY 1, 2"
        );
        let listed = |row: &SimpleQueryRow| ListedTable { name: table_name(row), is_base: flag(row, 2) };
        Ok(all_rows(client, &sql).await?.iter().map(listed).collect())
    }

    pub(super) async fn describe(&self, client: &Client, names: &[TableName]) -> Result<Vec<Option<Table>>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let mut tables = self.tables(client, names).await?;
        if !tables.is_empty() {
            let oids = join(tables.keys().cloned(), ", ");
            let places = self.add_columns(client, &oids, &mut tables).await?;
            self.add_indexes(client, &oids, &mut tables, &places).await?;
        }
        Ok(names.iter().map(|name| tables.values().find(|table| table.name == *name).cloned()).collect())
    }

    /// By OID, as yet with no columns or indexes.
    async fn tables(&self, client: &Client, names: &[TableName]) -> Result<HashMap<String, Table>> {
        let names = join(names.iter().map(|name| format!("({}, {})", string(&name.schema), string(&name.name))), ", ");
        // Sizes come from pg_class where they can: pg_relation_size waits for a lock.
        let sql = format!(
            "SELECT n.nspname, c.relname, c.oid, {},
                    extract(epoch FROM pg_postmaster_start_time()) || '/' || current_setting('port')
                        || '/' || current_database() || '/' || c.oid,
                    c.relkind IN ('r', 'p') AND has_table_privilege(c.oid, 'SELECT'), size.tuples, size.bytes, size.live
             FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace,
             LATERAL (WITH RECURSIVE tree(oid) AS (
                          SELECT c.oid UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid)
                      SELECT sum(greatest(p.reltuples, 0)::float8) AS tuples, sum(pg_stat_get_live_tuples(p.oid)) AS live,
                             sum(p.relpages::float8 + coalesce((SELECT relpages FROM pg_class WHERE oid = p.reltoastrelid), 0))
                                 * current_setting('block_size')::int AS bytes
                      FROM pg_class p WHERE p.oid = ANY (ARRAY(SELECT oid FROM tree)) AND p.relkind <> 'p') size
             WHERE (n.nspname, c.relname) IN (SELECT s::name, t::name FROM (VALUES {names}) v(s, t))",
            fingerprint("c.oid")
        );
        let table = |row: &SimpleQueryRow| {
            let (tuples, bytes, live) = (number(row, 6), number(row, 7), number(row, 8));
            let table = Table {
                name: table_name(row),
                columns: Vec::new(),
                indexes: Vec::new(),
                fingerprint: text(row, 3).to_owned(),
                identity: row.get(4).map(str::to_owned),
                lockable: flag(row, 5),
                estimated_rows: tuples.max(live) as u64,
                // Less a page, which even one row fills.
                estimated_row_bytes: if tuples > 0.0 { ((bytes - 8192.0) / tuples).max(1.0) } else { GUESSED_ROW_BYTES }
                    as u64,
            };
            (text(row, 2).to_owned(), table)
        };
        Ok(all_rows(client, &sql).await?.iter().map(table).collect())
    }

    async fn add_columns(&self, client: &Client, oids: &str, tables: &mut HashMap<String, Table>) -> Result<Places> {
        let sql = format!(
            "SELECT a.attrelid, a.attnum, a.attname, a.atttypid, format_type(a.atttypid, a.atttypmod), a.attnotnull,
                    a.attcollation, CASE WHEN a.attcollation NOT IN (0, 100)
                        THEN (SELECT row_to_json(c) FROM pg_collation c WHERE c.oid = a.attcollation) END
             FROM pg_attribute a WHERE a.attrelid IN ({oids}) AND a.attnum > 0 AND NOT a.attisdropped ORDER BY 1, 2"
        );
        let rows = all_rows(client, &sql).await?;
        let types = Types::load(client, rows.iter().map(|row| text(row, 3).to_owned()).collect()).await?;
        let database =
            one_row(client, "SELECT row_to_json(d) FROM pg_database d WHERE datname = current_database()").await?;
        let default_order = self.collation_order(text(&database, 0));

        let mut places = Places::new();
        for row in &rows {
            let Some(table) = tables.get_mut(text(row, 0)) else { continue };
            let base = types.get(text(row, 3), &self.encoding);
            let base = base.ok_or_else(|| Code::Altered.error(format!("the type of {} was dropped", text(row, 2))))?;
            let collation = || row.get(7).map_or_else(|| default_order.clone(), |json| self.collation_order(json));
            let place = Place { column: table.columns.len(), collation: text(row, 6).to_owned() };
            places.insert((text(row, 0).to_owned(), text(row, 1).to_owned()), place);
            table.columns.push(Column {
                name: text(row, 2).to_owned(),
                declared_type: text(row, 4).to_owned(),
                base_type: base.name,
                kind: base.kind,
                nullable: !flag(row, 5),
                order: base.order.unwrap_or_else(collation),
                repertoire: base.repertoire,
            });
        }
        Ok(places)
    }

    /// From a row of `pg_collation` or `pg_database` as JSON, since their columns change between versions.
    fn collation_order(&self, json: &str) -> Order {
        let row: serde_json::Value = serde_json::from_str(json).unwrap_or_default();
        let first = |names: &[&str]| names.iter().find_map(|name| row[name].as_str()).unwrap_or_default();
        let provider = first(&["collprovider", "datlocprovider"]);
        let locale = first(&["colllocale", "colliculocale", "datlocale", "daticulocale", "collcollate", "datcollate"]);
        let bytewise = provider == "b" || (provider != "i" && matches!(locale, "C" | "POSIX"));
        if bytewise && matches!(self.encoding.as_str(), "UTF8" | "SQL_ASCII") {
            return Order::Natural;
        }
        let library = if provider == "i" { "icu" } else { "libc" };
        Order::Named(format!(
            "{library}/{}/{}",
            locale.to_lowercase().replace('-', ""),
            first(&["collicurules", "daticurules"])
        ))
    }

    async fn add_indexes(
        &self,
        client: &Client,
        oids: &str,
        tables: &mut HashMap<String, Table>,
        places: &Places,
    ) -> Result<()> {
        let key_columns = if self.version >= 110_000 { "i.indnkeyatts" } else { "i.indnatts" };
        // A parent's index says nothing of the tables that inherit from it, unless they are partitions.
        let sql = format!(
            "SELECT i.indrelid, i.indkey, i.indcollation, {key_columns}, i.indisprimary,
                    i.indisunique AND NOT (t.relkind = 'r' AND EXISTS (SELECT 1 FROM pg_inherits WHERE inhparent = t.oid)),
                    (SELECT bool_and(opcdefault) FROM pg_opclass WHERE oid = ANY (i.indclass::oid[])),
                    CASE WHEN t.relpages NOT BETWEEN 0 AND 1000 OR t.relkind = 'p' THEN
                        (SELECT min(abs(correlation)) FROM pg_stats s
                         WHERE s.schemaname = (SELECT nspname FROM pg_namespace WHERE oid = t.relnamespace)
                           AND s.tablename = t.relname
                           AND s.attname = (SELECT attname FROM pg_attribute WHERE attrelid = t.oid AND attnum = i.indkey[0])) END
             FROM pg_index i JOIN pg_class t ON t.oid = i.indrelid JOIN pg_class x ON x.oid = i.indexrelid
             WHERE i.indrelid IN ({oids}) AND i.indisvalid AND i.indpred IS NULL
               AND x.relam = (SELECT oid FROM pg_am WHERE amname = 'btree')
             ORDER BY i.indisprimary DESC, i.indisunique DESC, i.indnatts, x.relname"
        );
        for row in all_rows(client, &sql).await? {
            let Some(table) = tables.get_mut(text(&row, 0)) else { continue };
            let length = number(&row, 3) as usize;
            let parts = text(&row, 1).split(' ').zip(text(&row, 2).split(' ')).take(length);
            let columns: Vec<_> = parts
                .map_while(|(attnum, collation)| {
                    let place = places.get(&(text(&row, 0).to_owned(), attnum.to_owned()))?;
                    (place.collation == collation && flag(&row, 6)).then(|| table.columns[place.column].name.clone())
                })
                .collect();
            let whole = columns.len() == length;
            let scattered = row.get(7).is_some() && number(&row, 7) < SCATTERED_BELOW;
            table.indexes.push(Index { columns, unique: whole && flag(&row, 5), primary: flag(&row, 4), scattered });
        }
        Ok(())
    }
}

/// By table OID and column number.
type Places = HashMap<(String, String), Place>;

struct Place {
    column: usize,
    collation: String,
}

fn table_name(row: &SimpleQueryRow) -> TableName {
    TableName { schema: text(row, 0).to_owned(), name: text(row, 1).to_owned() }
}
