//! Tables, columns and indexes.
//!
//! The catalog shows an account only what it holds a privilege on, so both a schema and a table are checked for parts
//! that are hidden.

use md5::{Digest, Md5};
use rowcall_common::schema::{Column, Index, IndexState, ListedTable, Table, TableName};
use rowcall_common::{Code, Error, Result};

use super::dialect::{quote, string, table_name};
use super::types::{self, Definition};
use super::wire::{Record, Wire};
use crate::session::{GUESSED_ROW_BYTES, altered, query_table};

/// Stands in a schema's list for the tables that may be hidden, so that comparing the whole schema fails.
const HIDDEN_TABLES: &str = "(tables hidden from this account)";
pub(super) const NO_SUCH_NAME: &str = "rowcall_no_such_name";
const INNODB: &str = "InnoDB";
/// Above this, it costs more to read a table through a secondary index than to sort it.
const SMALL_TABLE_BYTES: u64 = 8 << 20;

pub(super) async fn list_tables(wire: &mut Wire) -> Result<Vec<ListedTable>> {
    let sql = "SELECT table_schema, table_name, table_type FROM information_schema.tables
               WHERE table_schema NOT IN ('mysql', 'information_schema', 'performance_schema', 'sys')";
    let listed = |row: &Record| ListedTable {
        name: TableName { schema: row.text("table_schema").to_owned(), name: row.text("table_name").to_owned() },
        is_base: matches!(row.text("table_type"), "BASE TABLE" | "SYSTEM VERSIONED"),
    };
    let mut tables: Vec<_> = wire.query(sql).await?.iter().map(listed).collect();
    if !may_read_all_of(wire, NO_SUCH_NAME).await? {
        let schemas: std::collections::BTreeSet<_> = tables.iter().map(|table| table.name.schema.clone()).collect();
        for schema in schemas {
            if !may_read_all_of(wire, &schema).await? {
                tables.push(ListedTable { name: TableName { schema, name: HIDDEN_TABLES.to_owned() }, is_base: true });
            }
        }
    }
    tables.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(tables)
}

/// Only an account that may read any table of a schema is told that one does not exist.
pub(super) async fn may_read_all_of(wire: &mut Wire, schema: &str) -> Result<bool> {
    match wire.query(&format!("SELECT 1 FROM {}.{NO_SUCH_NAME} LIMIT 0", quote(schema))).await {
        Err(error) if error.code == Code::Denied => Ok(false),
        Err(error) if error.code != Code::NotFound => Err(error),
        _ => Ok(true),
    }
}

pub(super) async fn describe(wire: &mut Wire, server_id: &str, name: &TableName) -> Result<Option<Table>> {
    if name.name == HIDDEN_TABLES {
        return Err(Code::Denied.error(format!(
            "the account sees only the tables of {0} that it was granted; grant it SELECT on {0}.*, \
             or name each table with --table",
            name.schema
        )));
    }
    match read_table(wire, server_id, name).await {
        Err(error) if error.code == Code::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

async fn read_table(wire: &mut Wire, server_id: &str, name: &TableName) -> Result<Table> {
    let quoted = table_name(name);
    let definitions = definitions(wire, name).await?;
    let sql = format!(
        "SELECT table_name, engine, table_rows, data_length FROM information_schema.tables
         WHERE table_schema = {} AND table_name = {}",
        string(name.schema.as_bytes()),
        string(name.name.as_bytes())
    );
    let status = wire.query(&sql).await?.into_iter().find(|row| row.text("table_name") == name.name);
    let status = status.ok_or_else(|| Code::NotFound.error(format!("{name} was dropped")))?;
    let (engine, rows, bytes) = (status.text("engine"), status.number("table_rows"), status.number("data_length"));

    // A view has no engine. The statement needs a privilege on the whole table, which shows invisible columns too.
    let mut statement = String::new();
    if !engine.is_empty() {
        let shown = wire.one_record(&format!("SHOW CREATE TABLE {quoted}")).await;
        shown.map_err(|error| needs_whole(name, error))?.text("Create Table").clone_into(&mut statement);
    }
    let column = |row: &Record| {
        let json_check = format!("CHECK (json_valid(\"{}\"))", row.text("Field").replace('"', "\"\""));
        types::column(Definition {
            name: row.text("Field"),
            declared_type: row.text("Type"),
            collation: row.text("Collation"),
            nullable: row.text("Null") != "NO",
            is_checked_as_json: statement.contains(&json_check),
        })
    };
    let columns: Vec<_> = definitions.iter().map(column).collect();
    Ok(Table {
        name: name.clone(),
        indexes: indexes(&wire.query(&format!("SHOW INDEX FROM {quoted}")).await?, &columns, bytes),
        columns,
        fingerprint: format!("{engine} {}", hash(&definitions)),
        identity: Some(format!("{server_id}/{quoted}")),
        // A snapshot that is older than a rebuilt table fails to read it.
        lockable: false,
        estimated_rows: rows,
        estimated_row_bytes: bytes.checked_div(rows).map_or(GUESSED_ROW_BYTES, |bytes: u64| bytes.max(1)),
        query: None,
    })
}

/// A statement that parses alone cannot close the brackets around it, and only a query parses within them.
pub(super) async fn describe_query(wire: &mut Wire, server_id: &str, sql: &str, schema: &str) -> Result<Table> {
    wire.describe(sql).await?;
    let sent = wire.describe(&format!("SELECT * FROM ({sql}\n) AS `query`")).await?;
    query_table(sql, schema, sent.iter().map(types::sent_column).collect(), server_id)
}

/// Keeps the table from being altered until the snapshot ends, and checks that it is as it was described.
pub(super) async fn hold(wire: &mut Wire, table: &Table) -> Result<()> {
    let name = &table.name;
    if let Some(query) = &table.query {
        let is_as_it_was = describe_query(wire, "", query, &name.schema).await?.fingerprint == table.fingerprint;
        return if is_as_it_was { Ok(()) } else { Err(altered(table)) };
    }
    wire.query(&format!("SELECT * FROM {} LIMIT 0", table_name(name))).await.map_err(|e| needs_whole(name, e))?;
    if !table.fingerprint.ends_with(&hash(&definitions(wire, name).await?)) {
        return Err(altered(table));
    }
    Ok(())
}

pub(super) fn is_innodb(table: &Table) -> bool {
    table.query.is_none() && table.fingerprint.starts_with(INNODB)
}

fn needs_whole(name: &TableName, mut error: Error) -> Error {
    if error.code == Code::Denied {
        error.message += &format!("; grant SELECT on all of {name}, since a grant on some columns hides the others");
    }
    error
}

pub(super) async fn definitions(wire: &mut Wire, name: &TableName) -> Result<Vec<Record>> {
    wire.query(&format!("SHOW FULL COLUMNS FROM {}", table_name(name))).await
}

fn hash(definitions: &[Record]) -> String {
    let parts = definitions.iter().flat_map(|row| ["Field", "Type", "Collation", "Null"].map(|part| row.text(part)));
    hex::encode(Md5::digest(Vec::from_iter(parts).join("\0")))
}

pub(super) async fn index_states(wire: &mut Wire, table: &TableName) -> Result<Vec<IndexState>> {
    let parts = wire.query(&format!("SHOW INDEX FROM {}", table_name(table))).await?;
    let state = |parts: &[Record]| IndexState {
        name: parts[0].text("Key_name").to_owned(),
        columns: parts
            .iter()
            .map(|part| part.text("Column_name").to_owned())
            .take_while(|name| !name.is_empty())
            .collect(),
        is_valid: is_in_use(&parts[0]),
    };
    Ok(parts.chunk_by(|a, b| a.text("Key_name") == b.text("Key_name")).map(state).collect())
}

fn is_in_use(part: &Record) -> bool {
    part.text("Visible") != "NO" && part.text("Ignored") != "YES" && part.text("Comment") != "disabled"
}

fn indexes(parts: &[Record], columns: &[Column], table_bytes: u64) -> Vec<Index> {
    let is_usable = |parts: &&[Record]| parts[0].text("Index_type") == "BTREE" && is_in_use(&parts[0]);
    // The server lists first the index by which InnoDB lays the rows out.
    let index = |(place, parts): (usize, &[Record])| {
        let known = |part: &Record| columns.iter().find(|column| column.name == part.text("Column_name"));
        let columns: Vec<_> = parts.iter().map_while(known).map(|column| column.name.clone()).collect();
        let unique = columns.len() == parts.len() && parts[0].text("Non_unique") == "0";
        // An index on a prefix finds ranges and keys, but gives them in no order.
        let has_prefix = parts.iter().any(|part| !part.text("Sub_part").is_empty());
        let scattered = has_prefix || ((place > 0 || !unique) && table_bytes > SMALL_TABLE_BYTES);
        Index { columns, unique, primary: parts[0].text("Key_name") == "PRIMARY", scattered, has_selective_lead: false }
    };
    parts.chunk_by(|a, b| a.text("Key_name") == b.text("Key_name")).filter(is_usable).enumerate().map(index).collect()
}
