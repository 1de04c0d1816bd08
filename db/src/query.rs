//! What to read, in no engine's words.

use rowcall_common::Result;
use rowcall_common::plan::{Plan, SidePlan};
use rowcall_common::row::Cell;
use rowcall_common::schema::{Column, Referrer, Table};
use rowcall_common::shard::{Border, Range, leading_values};
use rowcall_common::spec::Side;
use rowcall_common::value::{Kind, Value};

#[derive(Clone)]
pub struct Query<'a> {
    pub table: &'a Table,
    pub output: Output<'a>,
    /// All of them hold.
    pub conditions: Vec<Condition<'a>>,
    pub order_by: &'a [Column],
    pub descending: bool,
    /// Return only the row at this offset.
    pub only_row: Option<u64>,
    pub lock: Option<Lock>,
}

/// Locks the rows against any change, until the transaction ends.
#[derive(Clone, Copy)]
pub enum Lock {
    OrWait,
    /// Leaves out the rows that another transaction holds.
    OrSkip,
}

#[derive(Clone)]
pub enum Output<'a> {
    Rows(&'a [Column]),
    /// The columns, then a cell for each flag: NULL if it is unknown, and otherwise zero only if it holds.
    Flagged(&'a [Column], &'a [Flag<'a>]),
    /// One row, of one integer.
    Count,
    /// For each bucket: its number, its count of rows, and a digest of them in one cell or more. An empty
    /// bucket may be left out. With no buckets, all rows are in bucket 0.
    Digests {
        digest: Digest<'a>,
        columns: &'a [Column],
        buckets: Option<Buckets<'a>>,
        expected_rows: u64,
    },
    /// For each run of `width` values of the integer `column`, from `first` to `last`: its first value, its count of
    /// rows, and the cells of each summary. Not every engine can.
    Summaries {
        of: &'a [Summary<'a>],
        column: &'a Column,
        first: i64,
        last: i64,
        width: i64,
    },
}

/// Of a column in some rows. Each begins with a cell that counts the values that are not NULL.
#[derive(Clone, Copy, PartialEq)]
pub enum Summary<'a> {
    Count(&'a Column),
    /// Then the least value and the greatest. NaN is the greatest of all.
    Extremes(&'a Column),
    /// Then all the values, joined by [`Summary::SEPARATOR`]. A long one is replaced by that, so there are too many.
    Texts(&'a Column),
}

impl Summary<'_> {
    pub const SEPARATOR: u8 = 1;
}

/// Something that the server says of each row.
#[derive(Clone, Copy, PartialEq)]
pub enum Flag<'a> {
    /// A user's SQL, as in [`Condition::Filter`]. It is evaluated only on the rows that pass `within`.
    Holds {
        sql: &'a str,
        within: Option<&'a str>,
    },
    IsNull(&'a Column),
}

impl Flag<'_> {
    /// Reads the cell that was sent for a flag.
    #[inline]
    pub fn read(cell: Cell) -> Option<bool> {
        cell.map(|bytes| bytes.iter().all(|byte| *byte == 0))
    }
}

/// One of the server's digests. All sides of a shard must use the same seed.
#[derive(Clone, Copy)]
pub struct Digest<'a> {
    pub name: &'a str,
    pub seed: u64,
}

/// Sorts rows into numbered buckets by their key.
#[derive(Clone, Copy)]
pub enum Buckets<'a> {
    /// An integer from `first` to `last`, shifted right, so that an index finds a bucket's rows again.
    Spans { column: &'a Column, shift: u32, first: i64, last: i64 },
    /// The low bits of a hash of the key.
    Hashed { key: &'a [Column], bits: u32 },
}

#[derive(Clone)]
pub enum Condition<'a> {
    /// A user's SQL that has passed [`crate::Session::check_filter`].
    Filter(&'a str),
    Compare(&'a [Column], Comparison, Vec<Value<'a>>),
    IsNull(&'a Column),
    IsNotNull(&'a Column),
    /// A key that the columns cannot hold matches nothing. NULL matches NULL.
    KeyIn(&'a [Column], Vec<Vec<Value<'a>>>),
    /// The integer is in one of these spans, ends included.
    InSpans(&'a Column, Vec<(i64, i64)>),
    /// Some row refers to it by this foreign key.
    Referred(&'a Referrer),
    /// The row is in one of these buckets of [`Buckets::Hashed`].
    InBuckets {
        digest: Digest<'a>,
        key: &'a [Column],
        bits: u32,
        numbers: &'a [i64],
        /// The key is unique and never NULL, so its index alone can pick the rows.
        by_index: bool,
    },
}

/// Of several columns, in dictionary order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Comparison {
    Below,
    AtLeast,
    Above,
}

impl<'a> Query<'a> {
    pub fn of(table: &'a Table, columns: &'a [Column]) -> Self {
        let output = Output::Rows(columns);
        Self { table, output, conditions: Vec::new(), order_by: &[], descending: false, only_row: None, lock: None }
    }

    /// The whole table, whatever the job's filter and window.
    pub fn all_rows(side: &'a SidePlan) -> Self {
        Self::of(&side.table, &side.columns)
    }

    /// The rows that the job asks about.
    pub fn chosen_rows(plan: &'a Plan, side: Side) -> Self {
        let side = &plan.sides[&side];
        let mut query = Self::all_rows(side);
        query.conditions.extend(plan.filter.as_deref().map(Condition::Filter));
        if let (Some(window), Some(column)) = (&plan.window, &side.window_column) {
            for (end, comparison) in [(&window.from, Comparison::AtLeast), (&window.to, Comparison::Below)] {
                let value = end.as_ref().map(|end| vec![end.value(&column.kind)]);
                query
                    .conditions
                    .extend(value.map(|value| Condition::Compare(std::slice::from_ref(column), comparison, value)));
            }
        }
        query
    }

    /// The rows of one shard.
    pub fn shard_rows(plan: &'a Plan, side: Side, range: &'a Range) -> Result<Self> {
        Self::chosen_rows(plan, side).in_range(plan, side, range)
    }

    pub fn in_range(mut self, plan: &'a Plan, side: Side, range: &'a Range) -> Result<Self> {
        match range {
            Range::Nulls => self.conditions.extend(plan.sides[&side].shard_columns.iter().map(Condition::IsNull)),
            Range::Between { from, to } => {
                for (border, comparison) in [(from, Comparison::AtLeast), (to, Comparison::Below)] {
                    if let Some(border) = border {
                        self.conditions.push(Condition::border(plan, side, comparison, border)?);
                    }
                }
            }
        }
        Ok(self)
    }
}

impl<'a> Condition<'a> {
    /// Conditions that between them choose exactly these keys, each short enough for a server to plan well.
    pub fn for_keys(columns: &'a [Column], keys: Vec<Vec<Value<'a>>>) -> Vec<Self> {
        const KEYS_IN_A_LIST: usize = 1_000;
        const SPANS_IN_A_LIST: usize = 100;
        const KEYS_WORTH_A_SPAN: usize = 16;
        let integer = |key: &Vec<Value>| if let [Value::Int(number)] = key[..] { Some(number) } else { None };
        if let ([column], Some(mut numbers)) = (columns, keys.iter().map(integer).collect::<Option<Vec<_>>>())
            && column.kind == Kind::Int
        {
            numbers.sort_unstable();
            numbers.dedup();
            let runs = numbers.chunk_by(|a, b| a + 1 == *b);
            let spans: Vec<_> = runs.map(|run| (run[0], run[run.len() - 1])).collect();
            if spans.len() * KEYS_WORTH_A_SPAN <= numbers.len() {
                return spans.chunks(SPANS_IN_A_LIST).map(|spans| Self::InSpans(column, spans.to_vec())).collect();
            }
        }
        let mut keys = keys.into_iter();
        let list = || Some(Vec::from_iter(keys.by_ref().take(KEYS_IN_A_LIST))).filter(|list| !list.is_empty());
        std::iter::from_fn(list).map(|list| Self::KeyIn(columns, list)).collect()
    }

    pub fn border(plan: &'a Plan, side: Side, comparison: Comparison, border: &'a Border) -> Result<Self> {
        let values = leading_values(&border.0, &plan.source().shard_columns)?;
        Ok(Self::Compare(&plan.sides[&side].shard_columns, comparison, values))
    }
}
