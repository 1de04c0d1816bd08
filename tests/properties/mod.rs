//! For random tables, drift and flags, rowcall's differences equal those of a plain join in the database.
//! `ROWCALL_TEST_SEEDS=FROM..TO` picks other seeds.

mod oracle;
mod trial;

use std::ops::Range;
use std::thread;
use std::time::Duration;

use crate::support::{Postgres, Rowcall, Side, assert_no_faults, create_user_types, pair};
use trial::Trial;

fn check(default_seeds: Range<u64>, rows: Range<usize>) {
    let seeds = std::env::var("ROWCALL_TEST_SEEDS").map_or(default_seeds, |seeds| {
        let (from, to) = seeds.split_once("..").expect("ROWCALL_TEST_SEEDS is FROM..TO");
        from.parse().unwrap()..to.parse().unwrap()
    });
    let rowcall = Rowcall::new();
    let mut faults = Vec::new();
    for seed in seeds {
        let trial = Trial::random(seed, rows.clone());
        let (source, target) = pair(create_user_types());
        trial.load(&source, &target);
        faults.extend(trial.settings.iter().find_map(|setting| {
            let outcome = rowcall.compare(&source, &target).args(&trial.args).args(setting).run();
            let fault = oracle::fault(&trial, &source, &target, &outcome)?;
            Some(format!("seed {seed}: {trial} {setting:?}\n    {fault}"))
        }));
    }
    assert_no_faults(&faults);
}

#[test]
fn small_tables_differ_exactly_as_a_join_says() {
    check(0..28, 0..60);
}

/// Writes anywhere on the server make rowcall read each differing key again.
#[test]
fn small_tables_differ_exactly_as_a_join_says_while_another_table_is_written() {
    let busy = Postgres::shared().schema().with("CREATE TABLE beats (n int)");
    thread::scope(|scope| {
        let checking = scope.spawn(|| check(28..56, 0..60));
        while !checking.is_finished() {
            busy.sql("INSERT INTO beats VALUES (1)");
            thread::sleep(Duration::from_millis(2));
        }
    });
}

/// Large enough for many hash buckets in a shard, and for several batches of rows.
#[test]
fn tables_of_thousands_of_rows_differ_exactly_as_a_join_says() {
    check(1000..1014, 2000..6000);
}
