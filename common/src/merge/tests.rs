use std::collections::BTreeMap;

use jiff::tz::TimeZone;

use super::*;
use crate::value::{ColumnTolerances, KeyColumn, Kind, Value};

/// Matched, missing, extra and changed.
type Answer = [u64; 4];

/// Merges tables of (key, value), fed in batches of `batch_rows`.
fn merge(tables: &[Vec<(i64, i64)>], batch_rows: usize) -> Result<Vec<Answer>> {
    let (kinds, none) = ([Kind::Int, Kind::Int], ColumnTolerances::default());
    let judges: Vec<_> = tables[1..].iter().map(|_| Judge::new(&kinds, &kinds, &[none; 2], &TimeZone::UTC)).collect();
    let key = || vec![KeyColumn { kind: Kind::Int, common: Kind::Int, tolerances: none }];
    let mut merge = Merge::new(tables.iter().map(|_| KeyCodec::new(key(), TimeZone::UTC)).collect(), &judges);
    let mut chunks: Vec<_> = tables.iter().map(|table| table.chunks(batch_rows)).collect();
    let mut answers = vec![[0; 4]; judges.len()];
    loop {
        match merge.step() {
            Step::Hungry(input) => merge.feed(input, chunks[input].next().map(batch)),
            Step::Failed(_, error) => return Err(error),
            Step::Done => break,
            Step::Candidate => {
                for (place, (judge, answer)) in judges.iter().zip(&mut answers).enumerate() {
                    let judgement = judge.judge(merge.group(0), merge.group(place + 1))?;
                    answer[0] += judgement.matched;
                    for Finding { source, target, copies } in judgement.findings {
                        answer[usize::from(source.is_some()) + 2 * usize::from(target.is_some())] += copies;
                    }
                }
            }
        }
    }
    answers.iter_mut().for_each(|answer| answer[0] += merge.equal_rows());
    Ok(answers)
}

fn batch(rows: &[(i64, i64)]) -> RowBatch {
    let mut batch = RowBatch::default();
    for &(key, value) in rows {
        batch.push_with(|row| [key, value].into_iter().for_each(|cell| Value::Int(cell).encode(row)));
    }
    batch
}

fn multiset_difference(source: &[(i64, i64)], target: &[(i64, i64)]) -> Answer {
    let mut balance: BTreeMap<i64, BTreeMap<i64, i64>> = BTreeMap::new();
    for (rows, sign) in [(source, 1), (target, -1)] {
        rows.iter().for_each(|(key, value)| *balance.entry(*key).or_default().entry(*value).or_default() += sign);
    }
    let mut answer = [source.len() as u64, 0, 0, 0];
    for values in balance.values() {
        let surplus = |sign: i64| values.values().map(|count| (count * sign).max(0) as u64).sum::<u64>();
        let changed = surplus(1).min(surplus(-1));
        answer = [
            answer[0] - surplus(1),
            answer[1] + surplus(1) - changed,
            answer[2] + surplus(-1) - changed,
            answer[3] + changed,
        ];
    }
    answer
}

#[test]
fn the_merge_finds_the_multiset_difference_for_every_target_and_batch_size() {
    for seed in 0..500 {
        let mut random = fastrand::Rng::with_seed(seed);
        let source: Vec<_> = (0..random.usize(..40)).map(|_| (random.i64(-9..9), random.i64(0..3))).collect();
        let mut tables = vec![source; random.usize(2..5)];
        for table in &mut tables {
            table.retain(|_| random.u8(..8) > 0);
            table.extend((0..random.usize(..4)).map(|_| (random.i64(-12..12), random.i64(0..3))).collect::<Vec<_>>());
            random.shuffle(table);
            table.sort_by_key(|row| row.0);
        }
        let wanted: Vec<_> = tables[1..].iter().map(|target| multiset_difference(&tables[0], target)).collect();
        assert_eq!(merge(&tables, random.usize(1..9)).unwrap(), wanted, "seed {seed}");
    }
}

#[test]
fn a_stream_that_steps_backwards_is_an_error() {
    let error = merge(&[vec![(1, 0), (2, 0)], vec![(2, 0), (1, 0)]], 5).unwrap_err();
    assert!(error.message.contains("out of key order"), "{error}");
}
