//! Random tables and rules, against a plain evaluation in memory.

use serde_json::json;

use super::{check, summary};
use crate::support::{MySql, Postgres, Side};

const WORDS: [&str; 8] = ["", "a", "A", "a ", "42", "４２", "中文字", "b-7"];

/// Whether a row passes. `None` for NULL.
type Oracle<'a> = Box<dyn Fn(&Row) -> Option<bool> + 'a>;

struct Row {
    id: usize,
    word: Option<&'static str>,
    number: Option<i64>,
}

#[test]
fn the_violations_are_those_of_a_plain_evaluation_at_any_shard_size() {
    let (postgres, mariadb) = (Postgres::shared().schema(), MySql::shared().database());
    for seed in 0..14 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (side, charset): (&dyn Side, _) =
            if seed % 2 == 0 { (&postgres, "") } else { (&mariadb, "CHARSET utf8mb4") };
        let row = |id| Row {
            id,
            word: WORDS.get(random.usize(..10)).copied(),
            number: Some(random.i64(-5..45)).filter(|n| *n < 40),
        };
        let rows: Vec<_> = (1..=40).map(row).collect();
        let parents: Vec<i64> = (-5..40).filter(|_| random.bool()).collect();
        let literal = |row: &Row| {
            let (word, number) =
                (row.word.map(|word| format!("'{word}'")), row.number.map(|number| number.to_string()));
            format!("({}, {}, {})", row.id, word.unwrap_or("NULL".into()), number.unwrap_or("NULL".into()))
        };
        side.sql(&format!(
            "DROP TABLE IF EXISTS t, p; CREATE TABLE t (id int PRIMARY KEY, word varchar(9), number int) {charset};
             CREATE TABLE p (id bigint PRIMARY KEY); INSERT INTO t VALUES {}; INSERT INTO p VALUES {}",
            rows.iter().map(literal).collect::<Vec<_>>().join(", "),
            parents.iter().map(|id| format!("({id})")).collect::<Vec<_>>().join(", "),
        ));
        for column in ["word", "number"].into_iter().filter(|_| random.bool()) {
            side.sql(&format!("CREATE INDEX t_{column} ON t ({column})"));
        }

        let (mut rules, mut wanted) = (Vec::new(), Vec::new());
        for place in 0..12 {
            let (nulls_fail, empty_is_null, from, bound) =
                (random.bool(), random.bool(), random.usize(..20), random.i64(0..30));
            let examined: Vec<_> = rows.iter().filter(|row| row.id > from).collect();
            let word = |row: &Row| row.word.filter(|word| !(empty_is_null && word.is_empty()));
            let listed = [WORDS[random.usize(..8)], WORDS[random.usize(..8)]];
            let copies = |is_copy: &dyn Fn(&Row) -> bool| examined.iter().filter(|row| is_copy(row)).count();
            let (mut rule, passes): (_, Oracle) = match random.usize(..8) {
                0 => (
                    json!({"type": "RegexMatch", "column": "word", "pattern": r"\d$"}),
                    Box::new(|row| word(row).map(|it| it.ends_with(|c: char| c.is_ascii_digit()))),
                ),
                1 => (
                    json!({"type": "LengthRange", "column": "word", "min": 1, "max": 2}),
                    Box::new(|row| word(row).map(|it| (1..=2).contains(&it.chars().count()))),
                ),
                2 => (
                    json!({"type": "EnumIn", "column": "word", "values": listed}),
                    Box::new(|row| word(row).map(|it| listed.contains(&it))),
                ),
                3 => (
                    json!({"type": "Range", "column": "number", "min": -2, "max": bound}),
                    Box::new(|row| row.number.map(|it| (-2..=bound).contains(&it))),
                ),
                4 => (
                    json!({"type": "Unique", "column": "word"}),
                    Box::new(|row| word(row).map(|it| copies(&|other| other.word == Some(it)) == 1)),
                ),
                5 => (
                    json!({"type": "Unique", "column": "number"}),
                    Box::new(|row| row.number.map(|it| copies(&|other| other.number == Some(it)) == 1)),
                ),
                6 => (
                    json!({"type": "ForeignKey", "column": "number", "references": "p"}),
                    Box::new(|row| row.number.map(|it| parents.contains(&it))),
                ),
                _ => (
                    json!({"type": "CustomSql", "violation": format!("number > {bound}")}),
                    Box::new(|row| row.number.map(|it| it <= bound)),
                ),
            };
            rule["name"] = json!(format!("r{place}"));
            rule["filter"] = json!(format!("id > {from}"));
            rule["nulls"] = json!(if nulls_fail { "fail" } else { "skip" });
            if rule["column"] == "word" {
                rule["treat_empty_string_as_null"] = json!(empty_is_null);
            }
            let keys: String = examined
                .iter()
                .filter(|row| !passes(row).unwrap_or(!nulls_fail))
                .map(|row| format!(" {}", row.id))
                .collect();
            wanted.push(format!("r{place}: {}{keys}", if keys.is_empty() { "pass" } else { "fail" }));
            rules.push(rule);
        }
        let (file, size) =
            (json!({"table": "t", "rules": rules}).to_string(), random.choice(["1", "3", "11", "100"]).unwrap());
        assert_eq!(summary(&check(side, &file, &["--shard-rows", size])), wanted, "seed {seed}: {file}");
    }
}

/// A filter makes a rule read every row, and without one most runs of rows are cleared by their summaries.
#[test]
fn summaries_change_no_count_and_hide_no_violation() {
    let side = Postgres::shared().schema();
    let oddities = [
        "word = NULL",
        "word = ''",
        "word = 'ab' || chr(1) || 'ab'",
        "word = repeat('a', 3000)",
        "word = '中文'",
        "code = 'x'",
        "code = NULL",
        "number = NULL",
        "number = -0.01",
        "number = 'NaN'",
        "weight = 'NaN'",
        "weight = 0.11",
        "day = 'infinity'",
        "day = '1999-12-31'",
    ];
    for seed in 0..6 {
        let mut random = fastrand::Rng::with_seed(seed);
        let damage = oddities.map(|change| format!("UPDATE t SET {change} WHERE id = {};", random.i32(-500..20_000)));
        side.sql(&format!(
            "DROP TABLE IF EXISTS t;
             CREATE TABLE t (id int PRIMARY KEY, word varchar, code char(4), number numeric, weight real, day date);
             INSERT INTO t SELECT n, CASE WHEN n % 7 > 0 THEN 'ab' END, 'EU', abs(n % 50), 0.1, '2030-01-01'
             FROM generate_series(-500, 20000) n WHERE n % 11 > -9; {} ANALYZE t",
            damage.concat()
        ));
        let rules = [
            json!({"type": "RegexMatch", "column": "word", "pattern": "^a+b?$", "treat_empty_string_as_null": random.bool()}),
            json!({"type": "LengthRange", "column": "word", "min": 1, "max": 2}),
            json!({"type": "NotNull", "column": "code"}),
            json!({"type": "EnumIn", "column": "code", "values": ["EU"]}),
            json!({"type": "Range", "column": "number", "min": 0, "nulls": random.choice(["skip", "fail"])}),
            json!({"type": "Range", "column": "weight", "max": 0.1}),
            json!({"type": "Range", "column": "day", "min": "2000-01-01", "max": "2100-01-01"}),
            json!({"type": "RowCount", "min": 1}),
        ];
        let size = random.usize(300..9_000).to_string();
        let [screened, read] = [None, Some("id = id")].map(|filter| {
            let mut rules = rules.clone();
            for (place, rule) in rules.iter_mut().enumerate() {
                (rule["name"], rule["filter"]) = (format!("r{place}").into(), filter.into());
            }
            let outcome = check(&side, &json!({"table": "t", "rules": rules}).to_string(), &["--shard-rows", &size]);
            let outcome = outcome.exits(1);
            let counts = |result: &serde_json::Value| ["rows", "nulls"].map(|field| result[field].as_u64().unwrap());
            (summary(&outcome), outcome.results().iter().map(counts).collect::<Vec<_>>())
        });
        assert_eq!(screened, read, "seed {seed}");
    }
}
