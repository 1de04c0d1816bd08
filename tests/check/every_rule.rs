//! One table and one rule file, whose answers are the same on every engine.

use super::{check, summary};
use crate::support::Side;

const RULES: &str = r#"
tables:
  - table: people
    rules:
      - {name: present, column: name, type: NotNull}
      - {name: filled, column: name, type: not_null, treat_empty_string_as_null: true}
      - {name: digits, column: code, type: RegexMatch, pattern: '^\d{3}[\dXx]$'}
      - {name: backslash, column: name, type: RegexMatch, pattern: '^[^\\'']*$'}
      - {name: han, column: name, type: RegexMatch, pattern: '^\p{Han}+$', filter: id = 2 OR id = 1}
      - {name: length, column: name, type: LengthRange, min: 1, max: 3}
      - {name: listed, column: name, type: EnumIn, values: [ann, 张三丰, 'a\b', "o'b"], nulls: fail}
      - {name: age, column: age, type: Range, min: 0, max: 130}
      - {name: cents, column: price, type: Scale, max: 2}
      - {name: born, column: born, type: ValidDate}
      - {name: since, column: seen, type: Range, min: 2001-01-01}
      - {name: condition, type: CustomSql, violation: age > id * 100}
      - {name: query, type: CustomSql, query: SELECT id FROM people WHERE age IS NULL}
      - {name: unique, column: code, type: Unique}
      - {name: pair, columns: [team, age], type: Unique}
      - {name: team, column: team, type: ForeignKey, references: teams}
      - {name: enough, type: RowCount, min: 7, max: 7}
      - {name: many, type: RowCount, min: 3, filter: age = 30}
      - {name: fresh, column: seen, type: Freshness, max_age: 2d}
      - {name: stale, column: seen, type: Freshness, max_age: 2d, filter: id > 1}
      - {name: there, type: TableExists}
      - {name: indexed, column: code, type: IndexValid}
      - {name: unindexed, column: age, type: IndexValid}
      - {name: lost index, index: people_lost, type: IndexValid}
  - table: ghosts
    rules: [{name: gone, type: TableExists}]
"#;

const ANSWERS: [&str; 25] = [
    "present: fail 3",
    "filled: fail 3 4",
    "digits: fail 2 7",
    "backslash: fail 5 6",
    "han: fail 1",
    "length: fail 4 7",
    "listed: fail 3 4 7",
    "age: fail 2 5",
    "cents: fail 2",
    "born: fail 2 5",
    "since: fail 7",
    "condition: fail 5",
    "query: fail",
    "unique: fail 1 6",
    "pair: fail 1 7",
    "team: fail 4",
    "enough: pass",
    "many: fail",
    "fresh: pass",
    "stale: fail",
    "there: pass",
    "indexed: pass",
    "unindexed: fail",
    "lost index: fail",
    "gone: fail",
];

/// `text` follows each text column's type. Row 4's name is stored empty, even where `''` is NULL.
pub fn holds_on(side: &dyn Side, time: &str, text: &str) {
    let is_mysql = time == "datetime";
    let (empty, backslash) = match is_mysql {
        true => ("''", "CONCAT('a', CHAR(92), 'b')"),
        false => (r"convert_from(E'\\x'::bytea, 'UTF8')", "'a' || chr(92) || 'b'"),
    };
    side.sql(&format!(
        "CREATE TABLE teams (id bigint PRIMARY KEY); INSERT INTO teams VALUES (1), (2);
         CREATE TABLE people (id int PRIMARY KEY, name varchar(20) {text}, code varchar(20) {text}, age int,
                              price decimal(9, 4), born varchar(10), seen {time}, team int);
         CREATE INDEX people_code ON people (code);
         INSERT INTO people VALUES
            (1, 'ann', '123X', 30, 1.5, '2024-02-29', CURRENT_TIMESTAMP, 1),
            (2, '张三丰', '１２３4', -1, 1.234, '2023-02-29', '2020-01-01', 1),
            (3, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
            (4, {empty}, NULL, 0, 0, NULL, NULL, 9),
            (5, {backslash}, '123x', 600, 2.25, '1999-1-1', NULL, 2),
            (6, 'o''b', '123X', 130, 3, NULL, NULL, NULL),
            (7, 'ANN ', '123X ', 30, 4, NULL, '2000-06-01', 1)"
    ));
    for size in ["1", "2", "1000"] {
        let outcome = check(side, RULES, &["--shard-rows", size]).exits(1);
        assert_eq!(summary(&outcome), ANSWERS, "in shards of {size}");
        let results = outcome.results();
        assert_eq!(
            [&results[2]["rows"], &results[2]["nulls"], &results[4]["rows"], &results[12]["violations"]],
            [7, 2, 2, 1]
        );
    }
}
