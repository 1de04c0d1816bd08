//! Makes a random pair of tables, and the flags to compare them with, from a seed.

use std::fmt;
use std::ops::Range;

use fastrand::Rng;

use crate::support::{LIKE_TYPES, Side, column_types, literal};

type Row = Vec<Option<String>>;

/// A key column: its type in the source and in the target, and a distinct value for each number.
#[derive(Clone, Copy)]
struct KeyType([&'static str; 2], fn(i64) -> String);

pub const ICU_TEXT: &str = r#"text COLLATE "en-US-x-icu""#;

const KEY_TYPES: [KeyType; 12] = [
    KeyType(["int", "int"], |n| (n * 3 - 50).to_string()),
    KeyType(["int", "bigint"], |n| (n * n - 900).to_string()),
    KeyType(["bigint", "numeric(20,0)"], |n| scatter(n).cast_signed().to_string()),
    KeyType(["numeric(30,4)"; 2], |n| format!("{}.{:04}", scatter(n / 3).cast_signed(), n % 3)),
    KeyType(["uuid"; 2], |n| format!("{:016x}{:016x}", scatter(n), n)),
    KeyType(["text"; 2], word),
    KeyType([ICU_TEXT; 2], word),
    KeyType([ICU_TEXT, "text"], word),
    KeyType(["varchar(40)", ICU_TEXT], word),
    KeyType(["date"; 2], |n| format!("J{}", 2_451_500 + n * 2)),
    KeyType(["timestamp"; 2], moment),
    KeyType(["timestamptz"; 2], moment),
];

/// Leads a composite key, so it has few values.
const ENUM_KEY: KeyType = KeyType(["mood"; 2], |n| ["sad", "Happy", "", "so, so", "喜"][n as usize].into());

fn scatter(n: i64) -> u64 {
    n.cast_unsigned().wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// Spells a number in letters that collations order differently.
fn word(n: i64) -> String {
    const DIGITS: [char; 10] = ['a', 'B', '_', 'é', 'Z', ' ', '\'', '\\', '山', 'b'];
    n.to_string().bytes().map(|digit| DIGITS[usize::from(digit - b'0')]).collect()
}

fn moment(n: i64) -> String {
    format!("{}-12-31 23:59:{:02}.{:06}", 1995 + n % 10, n / 10 % 60, n)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Keying {
    Primary,
    /// The target has no index.
    PrimaryInSource,
    /// `--key`, on columns that hold NULLs.
    Nullable,
    /// `--key`, on columns that repeat.
    Duplicated,
    Keyless,
}

pub struct Column {
    pub name: String,
    /// In the source and in the target.
    pub types: [String; 2],
    /// Where the type alone does not say which.
    pub mysql_type: Option<&'static str>,
    /// What a column outside the key draws its values from.
    values: Vec<String>,
}

impl Column {
    fn new(name: impl ToString, types: [&str; 2], values: impl IntoIterator<Item = String>) -> Self {
        Self {
            name: name.to_string(),
            types: types.map(str::to_owned),
            mysql_type: None,
            values: values.into_iter().collect(),
        }
    }

    fn random_value(&self, rng: &mut Rng) -> Option<String> {
        rng.choice(&self.values).filter(|_| rng.u8(..10) > 0).cloned()
    }
}

pub struct Trial {
    pub keying: Keying,
    pub key: Vec<Column>,
    pub others: Vec<Column>,
    /// The filter and window, as SQL.
    pub condition: String,
    pub args: Vec<String>,
    /// Methods and shard sizes, none of which may change the answer.
    pub settings: Vec<Vec<String>>,
    rows: [Vec<Row>; 2],
}

impl Trial {
    /// A `portable` trial has only types and filters that MySQL has too.
    pub fn random(seed: u64, rows: Range<usize>, portable: bool) -> Self {
        use Keying::*;
        let rng = &mut Rng::with_seed(seed);
        let count = rng.usize(rows);
        // Cycling through these two, instead of drawing them, covers each with few seeds.
        let keying = [Primary, Nullable, Primary, Duplicated, Primary, Keyless, PrimaryInSource][seed as usize % 7];
        let mut key_types = vec![KEY_TYPES[seed as usize % KEY_TYPES.len()]];
        for _ in 0..rng.choice([0, 0, 0, 1, 1, 2]).unwrap() {
            key_types.insert(0, if rng.bool() { ENUM_KEY } else { rng.choice(KEY_TYPES).unwrap() });
        }
        let key = key_types.iter().enumerate().map(|(index, it)| Column::new(format!("k{index}"), it.0, [])).collect();
        let mut trial = Self {
            keying,
            key,
            others: random_columns(rng, portable),
            condition: "true".into(),
            args: Vec::new(),
            settings: random_settings(rng, count),
            rows: Default::default(),
        };
        let rows = (0..count).map(|n| trial.random_row(rng, &key_types, n)).collect();
        trial.rows = trial.drift(rng, rows);
        trial.choose_rows(rng, portable);
        if matches!(keying, Nullable | Duplicated) || (portable && keying != Keyless) {
            trial.args.extend(["--key".into(), trial.key_names()]);
        }
        trial
    }

    pub fn key_names(&self) -> String {
        names(&self.key)
    }

    pub fn column_names(&self) -> String {
        names(self.key.iter().chain(&self.others))
    }

    fn may_repeat_keys(&self) -> bool {
        matches!(self.keying, Keying::Duplicated | Keying::Keyless)
    }

    fn random_row(&self, rng: &mut Rng, key_types: &[KeyType], n: usize) -> Row {
        // The leading parts count in base 5, and the last takes what remains, so no two numbers share a key.
        let mut rest = n as i64;
        let mut row = Row::new();
        for (index, KeyType(_, value)) in key_types.iter().enumerate() {
            let part = if index + 1 == key_types.len() { rest } else { rest % 5 };
            rest /= 5;
            row.push((self.keying != Keying::Nullable || part != 1).then(|| value(part)));
        }
        row.extend(self.others.iter().map(|column| column.random_value(rng)));
        row
    }

    fn changed(&self, rng: &mut Rng, row: &Row) -> Row {
        let mut row = row.clone();
        let index = rng.usize(..self.others.len());
        row[self.key.len() + index] = self.others[index].random_value(rng);
        row
    }

    /// Deals rows out to both sides, damaging some.
    fn drift(&self, rng: &mut Rng, rows: Vec<Row>) -> [Vec<Row>; 2] {
        let count = rows.len().max(1);
        let damaged = rng.choice([0, 2, 2, 6, 6, count / 10, count]).unwrap();
        // A run of rows that one side lacks: at times all of them.
        let gap = match rng.u8(..12) {
            0 => 0..count,
            1 | 2 => rng.usize(..count)..rng.usize(..=count),
            _ => 0..0,
        };
        let gap_side = rng.usize(..2);
        let mut sides = [Vec::new(), Vec::new()];
        for (n, row) in rows.into_iter().enumerate() {
            let mut copies = vec![row.clone()];
            if self.may_repeat_keys() && rng.u8(..4) == 0 {
                copies.push(if rng.bool() { row.clone() } else { self.changed(rng, &row) });
            }
            let mut copies = [copies.clone(), copies];
            if rng.usize(..count) < damaged {
                let side = &mut copies[rng.usize(..2)];
                match rng.u8(..4) {
                    0 => drop(side.pop()),
                    1 if self.may_repeat_keys() => side.push(row),
                    _ => side[0] = self.changed(rng, &row),
                }
            }
            if gap.contains(&n) {
                copies[gap_side].clear();
            }
            sides.iter_mut().zip(copies).for_each(|(side, copies)| side.extend(copies));
        }
        sides.iter_mut().for_each(|side| rng.shuffle(side));
        sides
    }

    /// Adds a filter, a window or time shards to some trials.
    fn choose_rows(&mut self, rng: &mut Rng, portable: bool) {
        let mut add = |args: &[&str], condition: &str| {
            self.args.extend(args.iter().map(|&arg| arg.into()));
            self.condition = format!("{} AND ({condition})", self.condition);
        };
        // Where a key repeats, a filter on other columns would split its rows, and no one answer is right.
        let is_splittable = self.keying != Keying::Duplicated;
        if rng.u8(..3) == 0 && (is_splittable || !portable) {
            let filter = if is_splittable { "region < 2 OR region IS NULL" } else { "length(k0::text) % 3 <> 0" };
            add(&["--where", filter], filter);
        }
        match rng.u8(..6) {
            0 => add(&["--time-column", "made", "--shard-by", "time"], "true"),
            1 if is_splittable => add(
                &["--time-column", "made", "--from", "2031-03-05", "--to", "2031-03-20"],
                "made >= '2031-03-05' AND made < '2031-03-20'",
            ),
            _ => {}
        }
    }

    pub fn load(&self, source: &dyn Side, target: &dyn Side) {
        for (index, side) in [source, target].into_iter().enumerate() {
            let mut columns: Vec<_> =
                self.key.iter().chain(&self.others).map(|it| format!("{} {}", it.name, it.types[index])).collect();
            // Columns match by name.
            columns.rotate_left(index);
            side.sql(&format!("CREATE TABLE t ({})", columns.join(", ")));
            for rows in self.rows[index].chunks(1000) {
                let tuple = |row: &Row| row.iter().map(|cell| literal(cell.as_deref())).collect::<Vec<_>>().join(",");
                let tuples: Vec<_> = rows.iter().map(tuple).collect();
                side.sql(&format!("INSERT INTO t ({}) VALUES ({})", self.column_names(), tuples.join("),(")));
            }
            let key = self.key_names();
            side.sql(&match (self.keying, index) {
                (Keying::Primary, _) | (Keying::PrimaryInSource, 0) => format!("ALTER TABLE t ADD PRIMARY KEY ({key})"),
                (Keying::Nullable | Keying::Duplicated, _) => format!("CREATE INDEX ON t ({key})"),
                _ => String::new(),
            });
            side.sql("CREATE INDEX ON t (made); ANALYZE t");
        }
    }
}

fn names<'a>(columns: impl IntoIterator<Item = &'a Column>) -> String {
    columns.into_iter().map(|column| column.name.as_str()).collect::<Vec<_>>().join(",")
}

fn random_columns(rng: &mut Rng, portable: bool) -> Vec<Column> {
    let mut columns = vec![
        Column::new(
            "region",
            ["int", rng.choice(["int", "int", "int", "bigint"]).unwrap()],
            (0..4).map(|n| n.to_string()),
        ),
        Column::new("made", ["timestamp"; 2], (0..112).map(|n| format!("2031-03-{} {}:00", 1 + n / 4, n % 4 * 6))),
    ];
    for index in 0..rng.usize(..5) {
        if portable {
            let (postgres, mysql, values) = rng.choice(LIKE_TYPES).unwrap();
            let column = Column::new(format!("c{index}"), [postgres; 2], values.iter().map(|&value| value.into()));
            columns.push(Column { mysql_type: Some(mysql), ..column });
            continue;
        }
        let it = rng.choice(column_types()).unwrap();
        columns.push(Column::new(format!("c{index}"), [it.name.as_str(); 2], it.values.clone()));
    }
    columns
}

fn random_settings(rng: &mut Rng, rows: usize) -> Vec<Vec<String>> {
    let setting = |method: &str| {
        let shard_rows = 1 + rows / rng.choice([1, 2, 3, 7, 20]).unwrap();
        ["--method", method, "--shard-rows", &shard_rows.to_string()].map(str::to_owned).to_vec()
    };
    ["hash", ["rows", "auto"][rows % 2]].map(setting).to_vec()
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns: Vec<_> = self.key.iter().chain(&self.others).map(|it| (&it.name, it.types.join(" / "))).collect();
        write!(f, "{:?} {columns:?}, {:?} rows, {:?}", self.keying, self.rows.each_ref().map(Vec::len), self.args)
    }
}
