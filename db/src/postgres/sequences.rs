//! Where the sequences stand that columns own, are identities of, or name in their defaults.

use rowcall_common::schema::{Sequence, Standing, Table, TableName};
use rowcall_common::value::Kind;
use rowcall_common::{Code, Result};

use super::catalog::Catalog;
use super::dialect::string;
use super::session::{all_rows, flag, one_row, text};
use crate::session::{check_scan, whole_number};
use crate::sql::{Dialect, join};

/// Before it, a sequence's own row holds its increment.
const FIRST_WITH_SEQUENCE_CATALOG: u32 = 100_000;

impl Catalog<'_> {
    /// Call it in a transaction.
    pub(super) async fn sequences(&self, tables: &[&Table], may_scan: bool) -> Result<Vec<Sequence>> {
        let pg = self.flavor.prefix;
        let names =
            tables.iter().map(|table| format!("({}, {})", string(&table.name.schema), string(&table.name.name)));
        // A column's default says what numbers it. Only without one does ownership, as an identity's does.
        let sql = format!(
            "SAVEPOINT sound;
             WITH t AS (SELECT c.oid AS id, n.nspname, c.relname FROM {pg}class c JOIN {pg}namespace n ON n.oid = c.relnamespace
                        WHERE (n.nspname, c.relname) IN (SELECT s::name, t::name FROM (VALUES {}) v(s, t))),
                  used AS (SELECT f.adrelid AS id, f.adnum::int AS attnum, d.refobjid AS seq
                           FROM {pg}attrdef f JOIN {pg}depend d ON d.classid = '{pg}attrdef'::regclass AND d.objid = f.oid
                                JOIN {pg}class s ON s.oid = d.refobjid AND s.relkind IN ('S', 'L')
                           WHERE d.refclassid = '{pg}class'::regclass AND f.adrelid IN (SELECT id FROM t)),
                  owned AS (SELECT refobjid AS id, refobjsubid AS attnum, objid AS seq FROM {pg}depend
                            WHERE classid = '{pg}class'::regclass AND refclassid = '{pg}class'::regclass
                              AND deptype IN ('a', 'i') AND refobjid IN (SELECT id FROM t)
                              AND (refobjid, refobjsubid) NOT IN (SELECT id, attnum FROM used))
             SELECT t.nspname, t.relname, a.attname, n.nspname, s.relname, s.oid
             FROM (SELECT * FROM used UNION SELECT * FROM owned) u JOIN t ON t.id = u.id
                  JOIN {pg}class s ON s.oid = u.seq AND s.relkind IN ('S', 'L')
                  JOIN {pg}namespace n ON n.oid = s.relnamespace
                  JOIN {pg}attribute a ON a.attrelid = u.id AND a.attnum = u.attnum
             ORDER BY 1, 2, 3, 4, 5",
            join(names, ", ")
        );
        let mut sequences = Vec::new();
        for row in all_rows(self.client, &sql).await? {
            let name = |at| TableName { schema: text(&row, at).to_owned(), name: text(&row, at + 1).to_owned() };
            let (owner, column, sequence) = (name(0), text(&row, 2), name(3));
            let Some(table) = tables.iter().find(|table| table.name == owner) else { continue };
            if !table.column(column).is_some_and(|column| matches!(column.kind, Kind::Int | Kind::Decimal)) {
                continue;
            }
            let standing = self.standing(table, column, &sequence, text(&row, 5), may_scan).await;
            if standing.is_err() {
                all_rows(self.client, "ROLLBACK TO SAVEPOINT sound").await?;
            }
            let title = format!("the sequence {sequence}");
            sequences.push(Sequence { table: owner, column: column.to_owned(), title, standing });
        }
        Ok(sequences)
    }

    /// The rows are the snapshot's and the sequence is as it is now, so an insert meanwhile makes no false lag.
    async fn standing(
        &self,
        table: &Table,
        column: &str,
        sequence: &TableName,
        oid: &str,
        may_scan: bool,
    ) -> Result<Standing> {
        check_scan(table, column, may_scan)?;
        let flavor = self.flavor;
        let increment = match flavor.version >= FIRST_WITH_SEQUENCE_CATALOG {
            true => format!("(SELECT seqincrement FROM {}sequence WHERE seqrelid = {oid})", flavor.prefix),
            false => "increment_by".to_owned(),
        };
        let (column, table) = (flavor.quote(column), flavor.table(&table.name));
        let sql = format!(
            "SELECT last_value, is_called, {increment},
                    CASE WHEN {increment} > 0 THEN (SELECT floor(max({column})::numeric) FROM {table})
                         ELSE (SELECT ceil(min({column})::numeric) FROM {table}) END
             FROM {}",
            flavor.table(sequence)
        );
        let row = one_row(self.client, &sql).await?;
        let (last, increment) = (whole_number(text(&row, 0))?, whole_number(text(&row, 2))?);
        let next = last.checked_add(if flag(&row, 1) { increment } else { 0 });
        let next = next.ok_or_else(|| Code::Unsupported.error("it has run out"))?;
        Ok(Standing { next, descends: increment < 0, furthest: row.get(3).map(whole_number).transpose()? })
    }
}
