//! For random tables, drift and flags, rowcall's differences equal those of a plain join in the database.
//! `ROWCALL_TEST_SEEDS=FROM..TO` picks other seeds.

mod mirror;
mod oracle;
mod trial;

use std::ops::Range;
use std::thread;
use std::time::Duration;

use crate::support::{Postgres, Rowcall, Side, assert_no_faults, create_user_types, pair};
use mirror::mirror;
use trial::Trial;

fn seeds(default: Range<u64>) -> Range<u64> {
    std::env::var("ROWCALL_TEST_SEEDS").map_or(default, |seeds| {
        let (from, to) = seeds.split_once("..").expect("ROWCALL_TEST_SEEDS is FROM..TO");
        from.parse().unwrap()..to.parse().unwrap()
    })
}

fn check(default_seeds: Range<u64>, rows: Range<usize>) {
    let rowcall = Rowcall::new();
    let mut faults = Vec::new();
    for seed in seeds(default_seeds) {
        let trial = Trial::random(seed, rows.clone(), false);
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

/// PostgreSQL against MySQL in both directions, and MySQL against itself by digests.
fn check_with_mysql(default_seeds: Range<u64>, rows: Range<usize>) {
    let rowcall = Rowcall::new();
    let mut faults = Vec::new();
    for seed in seeds(default_seeds) {
        let trial = Trial::random(seed, rows.clone(), true);
        let (source, target) = pair(create_user_types());
        trial.load(&source, &target);
        let (source_copy, target_copy) = (mirror(&trial, 0, &source), mirror(&trial, 1, &target));
        let [by_hash, other] = &trial.settings[..] else { panic!("a trial has two settings") };
        let runs: [(_, &dyn Side, &dyn Side, _); 3] = [
            ("to MySQL", &source, &target_copy, other),
            ("from MySQL", &source_copy, &target, other),
            ("within MySQL", &source_copy, &target_copy, by_hash),
        ];
        for (way, from, to, setting) in runs {
            let outcome = rowcall.compare(from, to).args(&trial.args).args(setting).run();
            let fault = oracle::fault(&trial, &source, &target, &outcome);
            faults.extend(fault.map(|fault| format!("seed {seed}, {way}: {trial} {setting:?}\n    {fault}")));
        }
    }
    assert_no_faults(&faults);
}

#[test]
fn small_tables_in_mysql_differ_exactly_as_a_join_says() {
    check_with_mysql(0..12, 0..60);
}

#[test]
fn tables_of_thousands_of_rows_in_mysql_differ_exactly_as_a_join_says() {
    check_with_mysql(1008..1010, 2000..4000);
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
