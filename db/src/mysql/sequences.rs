//! Where a table's AUTO_INCREMENT stands.

use rowcall_common::Result;
use rowcall_common::schema::{Sequence, Standing, Table};

use super::catalog::definitions;
use super::dialect::{quote, string, table_name};
use super::wire::Wire;
use crate::session::{check_scan, whole_number};

pub(super) async fn of(wire: &mut Wire, table: &Table, may_scan: bool) -> Result<Option<Sequence>> {
    let definitions = definitions(wire, &table.name).await?;
    let Some(column) = definitions.iter().find(|row| row.text("Extra").contains("auto_increment")) else {
        return Ok(None);
    };
    let column = column.text("Field").to_owned();
    let standing = match standing(wire, table, &column, may_scan).await {
        Err(error) if error.code == rowcall_common::Code::Connection => return Err(error),
        standing => standing,
    };
    Ok(Some(Sequence { table: table.name.clone(), column, title: "AUTO_INCREMENT".into(), standing }))
}

/// The rows come first, so that one inserted meanwhile cannot seem to be ahead of the counter.
async fn standing(wire: &mut Wire, table: &Table, column: &str, may_scan: bool) -> Result<Standing> {
    check_scan(table, column, may_scan)?;
    let name = &table.name;
    let rows =
        wire.one_record(&format!("SELECT floor(max({})) AS top FROM {}", quote(column), table_name(name))).await?;
    let sql = format!(
        "SELECT table_name AS name, auto_increment AS upcoming FROM information_schema.tables
         WHERE table_schema = {} AND table_name = {}",
        string(name.schema.as_bytes()),
        string(name.name.as_bytes())
    );
    let counters = wire.query(&sql).await?;
    let next = counters.iter().find(|row| row.text("name") == name.name).map_or("", |row| row.text("upcoming"));
    let furthest = Some(rows.text("top")).filter(|top| !top.is_empty()).map(whole_number).transpose()?;
    Ok(Standing { next: whole_number(next)?, descends: false, furthest })
}
