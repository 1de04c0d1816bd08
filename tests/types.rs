//! Every type of `cases/types.toml`, and its array, as a value and as a key. Each type gets a table, and one job
//! compares them all.

use crate::support::{
    ColumnType, Difference, Postgres, Relay, Rowcall, Schema, Side, assert_no_faults, column_types, create_user_types,
    pair,
};

const METHODS: [&str; 2] = ["rows", "hash"];

/// One table for each type, on both sides.
struct Tables {
    source: Schema,
    target: Schema,
    types: Vec<ColumnType>,
}

impl Tables {
    /// `definition` gives a table's columns, and `rows` its source's and target's rows, as SQL.
    fn new(
        types: Vec<ColumnType>,
        definition: impl Fn(&ColumnType) -> String,
        rows: impl Fn(&ColumnType) -> [Vec<String>; 2],
    ) -> Self {
        let (source, target) = pair(create_user_types());
        for (index, it) in types.iter().enumerate() {
            for (side, rows) in [&source, &target].into_iter().zip(rows(it)) {
                side.sql(&format!(
                    "CREATE TABLE t{index} ({}); INSERT INTO t{index} VALUES {} ON CONFLICT DO NOTHING",
                    definition(it),
                    rows.join(", ")
                ));
            }
        }
        Self { source, target, types }
    }

    /// Tables `(id, v)` whose row `id` holds that pair's first value in the source and its second in the target.
    fn of_pairs(types: Vec<ColumnType>, pairs: impl Fn(&ColumnType) -> Vec<[Option<&str>; 2]>) -> Self {
        let rows = |it: &ColumnType| {
            [0, 1].map(|side| {
                pairs(it).iter().enumerate().map(|(id, pair)| format!("({id}, {})", it.cast(pair[side]))).collect()
            })
        };
        Self::new(types, |it| format!("id int PRIMARY KEY, v {}", it.name), rows)
    }

    /// Compares all tables, and checks that each was read through and that `fault` finds nothing in its differences.
    fn check(&self, args: &[&str], fault: impl Fn(&str, &ColumnType, &[&Difference]) -> Option<String>) {
        let outcome = Rowcall::new().compare(&self.source, &self.target).args(args).run();
        let (results, differences) = (outcome.results(), outcome.differences());
        assert_eq!(results.len(), self.types.len(), "{outcome}");
        let faults = results.iter().filter_map(|result| {
            let table = result["table"].as_str().unwrap();
            let it = &self.types[table[1..].parse::<usize>().unwrap()];
            let rows = [&self.source, &self.target].map(|side| side.number(&format!("SELECT count(*) FROM {table}")));
            let fault = if result["verdict"] == "incomplete" {
                Some(result["error"].to_string())
            } else if result["source_rows"] != rows[0] || result["target_rows"] != rows[1] {
                Some(format!("the tables hold {rows:?} rows, but {result}"))
            } else {
                fault(table, it, &differences.iter().filter(|line| line.table == table).collect::<Vec<_>>())
            };
            fault.map(|fault| format!("{} {args:?}: {fault}", it.name))
        });
        assert_no_faults(&faults.collect::<Vec<_>>());
    }
}

fn with_arrays() -> Vec<ColumnType> {
    let schema = Postgres::shared().schema().with(create_user_types());
    // Domains have had arrays since version 11.
    let has_array = |it: &&ColumnType| {
        schema.number(&format!("SELECT typarray FROM pg_type WHERE oid = pg_typeof({})", it.cast(None))) > 0
    };
    let scalars = column_types().iter().filter(|it| !it.name.ends_with("[]")).filter(has_array);
    column_types().iter().cloned().chain(scalars.map(ColumnType::array)).collect()
}

fn null_and_values(it: &ColumnType) -> Vec<Option<&str>> {
    [None].into_iter().chain(it.values.iter().map(|value| Some(value.as_str()))).collect()
}

fn all_pairs(it: &ColumnType) -> Vec<[Option<&str>; 2]> {
    let values = null_and_values(it);
    values.iter().flat_map(|&source| values.iter().map(move |&target| [source, target])).collect()
}

fn neighbours(it: &ColumnType) -> Vec<[Option<&str>; 2]> {
    null_and_values(it).windows(2).map(|pair| [pair[0], pair[1]]).collect()
}

fn spellings(it: &ColumnType) -> Vec<[Option<&str>; 2]> {
    it.spellings.iter().map(|[source, target]| [Some(source.as_str()), Some(target.as_str())]).collect()
}

/// Exactly the unequal pairs must be reported, each with two values that read differently.
fn misjudged(pairs: &[[Option<&str>; 2]], differences: &[&Difference]) -> Option<String> {
    let wrong = pairs.iter().enumerate().filter(|(id, [source, target])| {
        let line = differences.iter().find(|line| line.key_text() == id.to_string());
        match line.and_then(|line| line.columns.get("v")) {
            Some(change) => source == target || change["source"] == change["target"],
            None => source != target || line.is_some(),
        }
    });
    let wrong: Vec<_> = wrong.map(|(_, pair)| pair).collect();
    (!wrong.is_empty()).then(|| format!("misjudged {wrong:?}"))
}

#[test]
fn the_list_of_types_holds_every_built_in_type_that_a_table_can_store() {
    let schema = Postgres::shared().schema().with(create_user_types());
    let listed: Vec<_> = column_types().iter().map(|it| format!("pg_typeof({})", it.cast(None))).collect();
    // The types left out accept no input: only the server makes their values.
    let unlisted = schema.column(&format!(
        "SELECT typname FROM pg_type
         WHERE typnamespace = 'pg_catalog'::regnamespace AND typtype IN ('b', 'r', 'm') AND typname !~ '^_'
           AND typname !~ '^(gtsvector|pg_(node_tree|ndistinct|dependencies|mcv_list|brin_.*))$'
           AND oid::regtype NOT IN ({})",
        listed.join(", ")
    ));
    assert_eq!(unlisted, [""; 0]);
}

#[test]
fn both_methods_tell_every_two_values_of_a_type_apart() {
    let tables = Tables::of_pairs(with_arrays(), all_pairs);
    for method in METHODS {
        tables.check(&["--method", method], |_, it, differences| misjudged(&all_pairs(it), differences));
    }
}

/// A hash that misses one change would be covered for by any other change in the shard, so each is alone in its own.
#[test]
fn the_hash_of_a_shard_sees_a_lone_change_between_values_that_are_easily_confused() {
    Tables::of_pairs(with_arrays(), neighbours)
        .check(&["--method", "hash", "--shard-rows", "1"], |_, it, differences| {
            misjudged(&neighbours(it), differences)
        });
}

#[test]
fn two_spellings_of_one_value_are_equal_in_both_methods() {
    let types = with_arrays().into_iter().filter(|it| !it.spellings.is_empty()).collect();
    let tables = Tables::of_pairs(types, spellings);
    for method in METHODS {
        tables.check(&["--method", method], |_, _, lines| (!lines.is_empty()).then(|| format!("reported {lines:?}")));
    }
}

#[test]
fn edge_values_serve_as_keys_and_shard_borders() {
    let keyed = |it: &ColumnType| {
        // The target changes every other row.
        [1, -1].map(|sign| {
            let row =
                |(n, value): (i32, &String)| format!("({}, {})", it.cast(Some(value)), n * [1, sign][n as usize % 2]);
            (1..).zip(&it.values).map(row).collect()
        })
    };
    let types = column_types().iter().filter(|it| !it.unordered).cloned().collect();
    let tables = Tables::new(types, |it| format!("k {} PRIMARY KEY, n int", it.name), keyed);
    for args in [["--method", "rows", "--shard-rows", "1"], ["--method", "hash", "--shard-rows", "2"]] {
        tables.check(&args, |table, it, differences| {
            // A reported key must lead the user back to its row.
            let keys: Vec<_> = differences.iter().map(|line| it.cast(line.key[0].1.as_deref())).collect();
            let named = keys.iter().map(|key| format!("k = {key}")).chain(["false".into()]).collect::<Vec<_>>();
            let rows =
                |condition: &str| tables.target.column(&format!("SELECT n FROM {table} WHERE {condition} ORDER BY n"));
            let changed = rows("n < 0");
            let right = differences.iter().all(|line| line.kind == "changed")
                && keys.len() == changed.len()
                && rows(&named.join(" OR ")) == changed;
            (!right).then(|| format!("rows {changed:?} changed, but it reported {differences:?}"))
        });
    }
}

#[test]
fn a_table_of_any_type_compares_without_a_key() {
    let rows = |it: &ColumnType| {
        let all: Vec<_> = null_and_values(it).into_iter().map(|value| format!("({})", it.cast(value))).collect();
        // The target lacks the NULL and holds the last value twice.
        let target = all[1..].iter().rev().chain(all.last()).cloned().collect();
        [all, target]
    };
    Tables::new(with_arrays(), |it| format!("v {}", it.name), rows).check(&[], |_, _, differences| {
        let found: Vec<_> = differences.iter().map(|line| (line.kind.as_str(), line.key[0].1.is_some())).collect();
        (found != [("missing", false), ("extra", true)]).then(|| format!("reported {differences:?}"))
    });
}

#[test]
fn the_hash_method_leaves_equal_rows_in_the_database() {
    const ROWS: usize = 20_000;
    let sql = format!(
        "CREATE TABLE t (id bigint PRIMARY KEY, amount numeric, made timestamptz, note text);
         INSERT INTO t SELECT g, g / 7.0, to_timestamp(g), md5(g::text) FROM generate_series(1, {ROWS}) g;
         ANALYZE t"
    );
    // In databases of their own, where the other tests' tables do not swell the catalog.
    let [source, target] = [(); 2].map(|()| Postgres::shared().database("").with(&sql));
    let [by_rows, by_hash] = METHODS.map(|method| {
        let relay = Relay::to(target.address.port);
        let urls = [source.url(), target.address.with_port(relay.port).url()];
        let outcome = Rowcall::new().compare_urls(urls).args(["--method", method]).run().exits(0);
        assert_eq!(outcome.total("matched"), ROWS as u64);
        relay.bytes()
    });
    assert!(by_rows > 50 * ROWS && by_hash < ROWS, "rows sent {by_rows} bytes and hash {by_hash}");
}
