//! Copies a trial's table from PostgreSQL, where the oracle joins it, into MySQL.

use super::trial::{Column, ICU_TEXT, Keying, Trial};
use crate::support::{Database, MySql, Schema, Side, mysql_literal};

/// `index` is 0 for the source and 1 for the target.
pub fn mirror(trial: &Trial, index: usize, original: &Schema) -> Database {
    let columns: Vec<_> = trial.key.iter().chain(&trial.others).collect();
    let key = trial.key_names();
    let mut parts: Vec<_> = columns.iter().map(|it| format!("{} {} NULL", it.name, like_type(it, index))).collect();
    // Under a collation that ignores case, keys that differ may not be unique.
    let ignores_case = trial.key.iter().any(|column| column.types[index] == ICU_TEXT);
    match (trial.keying, index) {
        (Keying::Primary, _) | (Keying::PrimaryInSource, 0) => {
            parts[..trial.key.len()].iter_mut().for_each(|part| *part = part.replace(" NULL", " NOT NULL"));
            parts.push(format!("{}KEY ({key})", if ignores_case { "" } else { "PRIMARY " }));
        }
        (Keying::Nullable | Keying::Duplicated, _) => parts.push(format!("KEY ({key})")),
        _ => {}
    }
    let mut sql = format!("CREATE TABLE t ({}, KEY (made));", parts.join(", "));
    let texts: Vec<_> = columns.iter().map(|column| format!("{}::text", column.name)).collect();
    let tuple = |row: &Vec<Option<String>>| {
        let cells = columns.iter().zip(row).map(|(column, cell)| mysql_literal(&column.types[index], cell.as_deref()));
        cells.collect::<Vec<_>>().join(",")
    };
    for rows in original.sql(&format!("SELECT {} FROM t", texts.join(","))).chunks(1000) {
        sql += &format!("INSERT INTO t VALUES ({});\n", rows.iter().map(tuple).collect::<Vec<_>>().join("),("));
    }
    MySql::shared().database().with(&format!("{sql} ANALYZE TABLE t"))
}

fn like_type(column: &Column, index: usize) -> &str {
    column.mysql_type.unwrap_or(match column.types[index].as_str() {
        ICU_TEXT => "varchar(40) COLLATE utf8mb4_general_ci",
        "text" | "varchar(40)" if MySql::is_mariadb() => "varchar(40) COLLATE utf8mb4_nopad_bin",
        "text" | "varchar(40)" => "varchar(40) COLLATE utf8mb4_0900_bin",
        "uuid" if !MySql::is_mariadb() => "char(36)",
        "timestamp" => "datetime(6)",
        "timestamptz" => "timestamp(6)",
        "mood" => "enum('sad', 'Happy', '', 'so, so', '喜')",
        same => same,
    })
}
