//! Tables, columns and indexes, read for many tables at a time.

use std::collections::HashMap;

use md5::{Digest, Md5};
use rowcall_common::schema::{Column, Index, IndexState, ListedTable, Order, Table, TableName};
use rowcall_common::{Code, Result};
use tokio_postgres::{Client, SimpleQueryRow};

use super::dialect::string;
use super::error::classify;
use super::flavor::{Flavor, Product};
use super::session::{all_rows, flag, number, one_row, text};
use super::types::Types;
use crate::session::{GUESSED_ROW_BYTES, query_table};
use crate::sql::{Dialect, join};

/// Below this correlation of an index with the table's order on disk, neighbouring keys are on other pages.
const SCATTERED_BELOW: f64 = 0.5;
/// For each value of a column, well within a digest's bucket.
const SELECTIVE_ROWS: u32 = 64;

/// Lower OIDs belong to what the server is installed with, which includes the schema `public`.
const FIRST_USER_OID: u32 = 16_384;
const PUBLIC_OID: u32 = 2200;

pub(super) struct Catalog<'a> {
    pub flavor: &'a Flavor,
    pub client: &'a Client,
}

/// The names and types of a relation's columns. Their [`short_hash`] is its fingerprint.
pub(super) fn column_list(flavor: &Flavor, oid: &str) -> String {
    format!(
        "(SELECT string_agg(attname || ' ' || atttypid || ' ' || atttypmod || ' ' || attcollation, ',' ORDER BY attnum) \
         FROM {}attribute WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped)",
        flavor.prefix
    )
}

/// Made here, since a server in FIPS mode has no MD5.
pub(super) fn short_hash(text: &str) -> String {
    hex::encode(Md5::digest(text))
}

impl Catalog<'_> {
    pub(super) async fn list_tables(&self) -> Result<Vec<ListedTable>> {
        let pg = self.flavor.prefix;
        let is_partition = if self.flavor.has("relispartition") { "c.relispartition" } else { "false" };
        let is_users = match self.flavor.product {
            Product::PostgreSql => "n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'".to_owned(),
            Product::OpenGauss | Product::Kingbase => {
                format!(
                    "(n.oid >= {FIRST_USER_OID} OR n.oid = {PUBLIC_OID}) AND n.nspname !~ '^(pg|sys)_(toast_)?temp_'"
                )
            }
        };
        let sql = format!(
            "SELECT n.nspname, c.relname, c.relkind IN ('r', 'p') AND NOT {is_partition}
             FROM {pg}class c JOIN {pg}namespace n ON n.oid = c.relnamespace
             WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND {is_users} ORDER BY 1, 2"
        );
        let listed = |row: &SimpleQueryRow| ListedTable { name: table_name(row), is_base: flag(row, 2) };
        Ok(all_rows(self.client, &sql).await?.iter().map(listed).collect())
    }

    pub(super) async fn describe(&self, names: &[TableName]) -> Result<Vec<Option<Table>>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let mut tables = self.tables(names).await?;
        if !tables.is_empty() {
            let oids = join(tables.keys().cloned(), ", ");
            let places = self.add_columns(&oids, &mut tables).await?;
            self.add_indexes(&oids, &mut tables, &places).await?;
        }
        Ok(names.iter().map(|name| tables.values().find(|table| table.name == *name).cloned()).collect())
    }

    /// Equal on two connections only if they reach one database of one running server.
    pub(super) fn database_identity(&self) -> String {
        let pg = self.flavor.prefix;
        format!(
            "extract(epoch FROM {pg}postmaster_start_time()) || '/' || current_setting('port') || '/' || current_database()"
        )
    }

    /// A statement that parses alone cannot close the brackets around it, and only a query parses within them.
    pub(super) async fn describe_query(&self, sql: &str, schema: &str) -> Result<Table> {
        self.client.prepare(sql).await.map_err(classify)?;
        let statement = self.client.prepare(&format!("SELECT * FROM ({sql}\n) AS query")).await.map_err(classify)?;
        let oids: Vec<_> = statement.columns().iter().map(|column| column.type_().oid().to_string()).collect();
        let types = Types::load(self.flavor, self.client, oids.clone()).await?;
        let column = |(column, oid): (&tokio_postgres::Column, &String)| {
            let base = types.get(oid, self.flavor).ok_or_else(|| Code::Altered.error("a type was dropped"))?;
            Ok(Column {
                name: column.name().to_owned(),
                declared_type: base.name.clone(),
                base_type: base.name,
                kind: base.kind,
                nullable: true,
                order: Order::Unknown,
                repertoire: base.repertoire,
            })
        };
        let columns = statement.columns().iter().zip(&oids).map(column).collect::<Result<_>>()?;
        let place = one_row(self.client, &format!("SELECT {}", self.database_identity())).await?;
        query_table(sql, schema, columns, text(&place, 0))
    }

    /// By OID, as yet with no columns or indexes.
    async fn tables(&self, names: &[TableName]) -> Result<HashMap<String, Table>> {
        let names = join(names.iter().map(|name| format!("({}, {})", string(&name.schema), string(&name.name))), ", ");
        let pg = self.flavor.prefix;
        let database = self.database_identity();
        // Sizes come from pg_class where they can: pg_relation_size waits for a lock.
        let sql = format!(
            "SELECT n.nspname, c.relname, c.oid, {},
                    {database} || '/' || c.oid,
                    c.relkind IN ('r', 'p') AND has_table_privilege(c.oid, 'SELECT'),
                    (WITH RECURSIVE tree(oid) AS (
                         SELECT c.oid UNION SELECT inhrelid FROM {pg}inherits JOIN tree ON inhparent = tree.oid)
                     SELECT sum(greatest(p.reltuples, 0)::float8) || ' ' || sum({pg}stat_get_live_tuples(p.oid)) || ' ' ||
                            sum(p.relpages::float8 + coalesce((SELECT relpages FROM {pg}class WHERE oid = p.reltoastrelid), 0))
                                * current_setting('block_size')::int
                     FROM {pg}class p WHERE p.oid = ANY (ARRAY(SELECT oid FROM tree)) AND p.relkind <> 'p')
             FROM {pg}class c JOIN {pg}namespace n ON n.oid = c.relnamespace
             WHERE (n.nspname, c.relname) IN (SELECT s::name, t::name FROM (VALUES {names}) v(s, t))",
            column_list(self.flavor, "c.oid")
        );
        let table = |row: &SimpleQueryRow| {
            let mut sizes = text(row, 6).split(' ');
            let [tuples, live, bytes] =
                [(); 3].map(|()| sizes.next().and_then(|size| size.parse().ok()).unwrap_or(0.0_f64));
            let table = Table {
                name: table_name(row),
                columns: Vec::new(),
                indexes: Vec::new(),
                fingerprint: short_hash(text(row, 3)),
                identity: row.get(4).map(str::to_owned),
                lockable: flag(row, 5),
                estimated_rows: tuples.max(live) as u64,
                // Less a page, which even one row fills.
                estimated_row_bytes: if tuples > 0.0 {
                    ((bytes - 8192.0) / tuples).max(1.0) as u64
                } else {
                    GUESSED_ROW_BYTES
                },
                query: None,
            };
            (text(row, 2).to_owned(), table)
        };
        Ok(all_rows(self.client, &sql).await?.iter().map(table).collect())
    }

    async fn add_columns(&self, oids: &str, tables: &mut HashMap<String, Table>) -> Result<Places> {
        let pg = self.flavor.prefix;
        let sql = format!(
            "SELECT a.attrelid, a.attnum, a.attname, a.atttypid, format_type(a.atttypid, a.atttypmod), a.attnotnull,
                    a.attcollation, CASE WHEN a.attcollation NOT IN (0, 100)
                        THEN (SELECT row_to_json(c) FROM {pg}collation c WHERE c.oid = a.attcollation) END
             FROM {pg}attribute a WHERE a.attrelid IN ({oids}) AND a.attnum > 0 AND NOT a.attisdropped ORDER BY 1, 2"
        );
        let rows = all_rows(self.client, &sql).await?;
        let types =
            Types::load(self.flavor, self.client, rows.iter().map(|row| text(row, 3).to_owned()).collect()).await?;
        let database = format!("SELECT row_to_json(d) FROM {pg}database d WHERE datname = current_database()");
        let database = one_row(self.client, &database).await?;
        let default_order = self.collation_order(text(&database, 0));

        let mut places = Places::new();
        for row in &rows {
            let Some(table) = tables.get_mut(text(row, 0)) else { continue };
            let base = types.get(text(row, 3), self.flavor);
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
        if bytewise && matches!(self.flavor.encoding(), "UTF8" | "SQL_ASCII") {
            return Order::Natural;
        }
        let library = if provider == "i" { "icu" } else { "libc" };
        Order::Named(format!(
            "{library}/{}/{}",
            locale.to_lowercase().replace('-', ""),
            first(&["collicurules", "daticurules"])
        ))
    }

    /// In openGauss an index, or its part for one partition, can be valid yet not kept up.
    fn index_is_usable(&self) -> &'static str {
        match self.flavor.has("indisusable") {
            true => {
                "i.indisusable AND NOT EXISTS (SELECT 1 FROM pg_partition WHERE parentid = x.oid AND NOT indisusable)"
            }
            false => "true",
        }
    }

    pub(super) async fn index_states(&self, table: &TableName) -> Result<Vec<IndexState>> {
        let pg = self.flavor.prefix;
        let sql = format!(
            "SELECT x.relname, i.indisvalid AND i.indisready AND {}, a.attname
             FROM (SELECT *, generate_subscripts(indkey, 1) AS place FROM {pg}index WHERE indrelid = {}::regclass) i
                  JOIN {pg}class x ON x.oid = i.indexrelid
                  LEFT JOIN {pg}attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[i.place]
             ORDER BY 1, i.place",
            self.index_is_usable(),
            string(self.flavor.table(table)),
        );
        let state = |parts: &[SimpleQueryRow]| IndexState {
            name: text(&parts[0], 0).to_owned(),
            columns: parts.iter().map_while(|part| part.get(2).map(str::to_owned)).collect(),
            is_valid: flag(&parts[0], 1),
        };
        Ok(all_rows(self.client, &sql).await?.chunk_by(|a, b| text(a, 0) == text(b, 0)).map(state).collect())
    }

    async fn add_indexes(&self, oids: &str, tables: &mut HashMap<String, Table>, places: &Places) -> Result<()> {
        let (flavor, pg) = (self.flavor, self.flavor.prefix);
        let key_columns = if flavor.has("indnkeyatts") { "i.indnkeyatts" } else { "i.indnatts" };
        let is_usable = self.index_is_usable();
        let is_enforced = match flavor.has("condisable") {
            true => {
                "NOT EXISTS (SELECT 1 FROM pg_constraint WHERE conrelid = t.oid AND conindid = x.oid AND condisable)"
            }
            false => "true",
        };
        let of_the_lead = format!(
            "{pg}stats s WHERE s.schemaname = (SELECT nspname FROM {pg}namespace WHERE oid = t.relnamespace)
             AND s.tablename = t.relname
             AND s.attname = (SELECT attname FROM {pg}attribute WHERE attrelid = t.oid AND attnum = i.indkey[0])"
        );
        // A parent's index says nothing of the tables that inherit from it, unless they are partitions.
        // A column table's index gives it a key, but any range scans the table, so it counts as scattered.
        let sql = format!(
            "SELECT i.indrelid, i.indkey, i.indcollation, {key_columns}, i.indisprimary,
                    i.indisunique AND {is_enforced}
                        AND NOT (t.relkind = 'r' AND EXISTS (SELECT 1 FROM {pg}inherits WHERE inhparent = t.oid)),
                    (SELECT bool_and(opcdefault) FROM {pg}opclass WHERE oid = ANY (i.indclass::oid[])),
                    CASE WHEN m.amname = 'cbtree' THEN 0 WHEN t.relpages NOT BETWEEN 0 AND 1000 OR t.relkind = 'p' THEN
                        (SELECT min(abs(correlation)) FROM {of_the_lead}) END,
                    CASE WHEN t.relpages > 1000 AND i.indnatts > 1 THEN
                        (SELECT bool_and(n_distinct < -1.0 / {SELECTIVE_ROWS} OR n_distinct > t.reltuples / {SELECTIVE_ROWS})
                         FROM {of_the_lead}) END
             FROM {pg}index i JOIN {pg}class t ON t.oid = i.indrelid JOIN {pg}class x ON x.oid = i.indexrelid
                  JOIN {pg}am m ON m.oid = x.relam
             WHERE i.indrelid IN ({oids}) AND i.indisvalid AND i.indpred IS NULL AND {is_usable}
               AND lower(m.amname) IN ('btree', 'ubtree', 'cbtree')
             ORDER BY i.indisprimary DESC, i.indisunique DESC, i.indnatts, x.relname"
        );
        for row in all_rows(self.client, &sql).await? {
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
            table.indexes.push(Index {
                columns,
                unique: whole && flag(&row, 5),
                primary: flag(&row, 4),
                scattered,
                has_selective_lead: flag(&row, 8),
            });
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
