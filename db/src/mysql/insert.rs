//! Inserts rows through a prepared statement of many rows, which spares the server its parser.

use mysql_common::constants::{ColumnType, Command};
use rowcall_common::schema::{Column, Table};
use rowcall_common::value::Value;
use rowcall_common::{Code, Result};

use super::datum::Datum;
use super::dialect::{quote, table_name};
use super::wire::Wire;
use crate::sql::join;

/// Well within the smallest `max_allowed_packet` that servers come with.
const STATEMENT_BYTES: usize = 1 << 20;
/// More would cost more to prepare than they save in round trips.
const STATEMENT_PARAMETERS: usize = 2_048;

/// Of some rows, in the binary protocol.
#[derive(Default)]
struct Parameters {
    types: Vec<[u8; 2]>,
    values: Vec<u8>,
}

pub(super) async fn insert(wire: &mut Wire, table: &Table, columns: &[&Column], rows: &[Vec<Value<'_>>]) -> Result<()> {
    let names = join(columns.iter().map(|column| quote(&column.name)), ", ");
    let marks = format!("({})", vec!["?"; columns.len()].join(","));
    // The statement, and how many rows it takes.
    let mut prepared: Option<(u32, usize)> = None;
    let inserted = async {
        let mut rest = rows;
        while !rest.is_empty() {
            let (parameters, count) = Parameters::of_first(rest, columns)?;
            if let Some((statement, _)) = prepared.take_if(|(_, takes)| *takes != count) {
                wire.forget(statement).await?;
            }
            let statement = match prepared {
                Some((statement, _)) => statement,
                None => {
                    let values = vec![marks.as_str(); count].join(",");
                    let sql = format!("INSERT INTO {} ({names}) VALUES {values}", table_name(&table.name));
                    prepared.insert((wire.prepare_with(&sql, parameters.types.len()).await?.0, count)).0
                }
            };
            wire.execute_packet(&parameters.packet(statement)).await?;
            rest = &rest[count..];
        }
        Ok(())
    }
    .await;
    // Also after a refusal, since the server limits its prepared statements.
    match prepared {
        Some((statement, _)) => inserted.and(wire.forget(statement).await),
        None => inserted,
    }
}

impl Parameters {
    /// As many rows as one statement takes, and their number.
    fn of_first(rows: &[Vec<Value>], columns: &[&Column]) -> Result<(Self, usize)> {
        let mut this = Self::default();
        for (count, row) in rows.iter().enumerate() {
            let before = (this.types.len(), this.values.len());
            for (value, column) in row.iter().zip(columns) {
                let datum = Datum::to_store(value, column).ok_or_else(|| {
                    Code::Unsupported.error(format!("{} ({}) cannot hold the value", column.name, column.declared_type))
                })?;
                this.types.push(datum.bind(&mut this.values));
            }
            if count > 0 && (this.values.len() > STATEMENT_BYTES || this.types.len() > STATEMENT_PARAMETERS) {
                this.types.truncate(before.0);
                this.values.truncate(before.1);
                return Ok((this, count));
            }
        }
        Ok((this, rows.len()))
    }

    /// `mysql_common` would want each value copied, and has no type for a decimal or for bytes that are not text.
    fn packet(&self, statement: u32) -> Vec<u8> {
        let is_null = |kind: &[u8; 2]| kind[0] == ColumnType::MYSQL_TYPE_NULL as u8;
        let null_bits =
            |kinds: &[[u8; 2]]| kinds.iter().rev().fold(0, |bits, kind| bits << 1 | u8::from(is_null(kind)));
        let nulls: Vec<u8> = self.types.chunks(8).map(null_bits).collect();
        let (no_cursor, once, types_follow) = ([0], 1_u32.to_le_bytes(), [1]);
        let head = [&[Command::COM_STMT_EXECUTE as u8][..], &statement.to_le_bytes(), &no_cursor, &once].concat();
        [&head[..], &nulls, &types_follow, self.types.as_flattened(), &self.values].concat()
    }
}
