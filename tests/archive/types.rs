//! Every type arrives exactly, as the server's own text shows.

use super::*;
use crate::support::{LIKE_TYPES, assert_no_faults, column_types, create_user_types, mysql_literal};

/// Moves the tables `t0`, `t1` and so on to `table` by way of files, and restores those into `place`.
fn moves_exactly(names: &[&str], source: &dyn Side, table: &dyn Side, place: &dyn Side) {
    let all = |side: &dyn Side| {
        let selects = String::from_iter((0..names.len()).map(|n| format!("SELECT {n}, id, v FROM t{n} ORDER BY id;")));
        side.sql(&selects)
    };
    let (original, home) = (all(source), Rowcall::new());
    let flags = ["--table", "t*", "--where", "1 = 1", "--apply", "--create", "--via", "vault"];
    let moved = archive(&home, &source.url(), &table.url()).args(flags).run();
    assert!(moved.status == Some(0), "{:.3000}\n{moved}", moved.diffs);
    restore(&home.path("vault"), place).args(["--create"]).run().exits(0);
    let mut faults = Vec::new();
    for (way, copies) in [("moved", all(table)), ("restored", all(place))] {
        assert_eq!(copies.len(), original.len(), "{way}");
        for (row, copy) in original.iter().zip(copies).filter(|(row, copy)| *row != copy) {
            let name = names[row[0].as_ref().unwrap().parse::<usize>().unwrap()];
            faults.push(format!("{name}: {:?} was {way} as {:?}", row[2], copy[2]));
        }
    }
    assert_no_faults(&faults);
    assert!(all(source).is_empty());
}

fn table(place: usize, column_type: &str, values: impl Iterator<Item = String>) -> String {
    let rows = Vec::from_iter(values.chain(["NULL".into()]).enumerate().map(|(id, value)| format!("({id}, {value})")));
    format!(
        "CREATE TABLE t{place} (id int PRIMARY KEY, v {column_type} NULL); INSERT INTO t{place} VALUES {};",
        rows.join(", ")
    )
}

#[test]
fn every_postgres_type_moves_and_is_restored_in_its_own_spelling() {
    // In `public`, so that the user's types have the same names everywhere.
    let [source, destination, place] = [Postgres::shared(), Postgres::durable(), Postgres::shared()]
        .map(|it| it.database("").with(create_user_types()));
    for (place, it) in column_types().iter().enumerate() {
        let values = it.values.iter().chain(it.spellings.iter().flatten());
        source.sql(&table(place, &it.name, values.map(|value| it.cast(Some(value)))));
    }
    moves_exactly(&Vec::from_iter(column_types().iter().map(|it| it.name.as_str())), &source, &destination, &place);
}

#[test]
fn every_mysql_type_moves_and_is_restored() {
    let definition = |(place, (like, own, values)): (usize, &(&str, &str, &[&str]))| {
        table(place, own, values.iter().map(|value| mysql_literal(like, Some(value))))
    };
    let source = Engine::MySql.side(&String::from_iter(LIKE_TYPES.iter().enumerate().map(definition)));
    let names = Vec::from_iter(LIKE_TYPES.iter().map(|it| it.1));
    moves_exactly(&names, &*source, &MySql::durable().database(), &MySql::shared().database());
}
