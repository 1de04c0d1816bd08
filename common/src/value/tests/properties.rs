use std::cmp::Ordering;

use fastrand::Rng;

use super::*;

pub(super) fn kinds() -> Vec<Kind> {
    use Kind::*;
    let scalars = [
        Bool,
        Int,
        Decimal,
        Float,
        Text,
        PaddedText,
        Bytes,
        Uuid,
        Date,
        Time,
        Timestamp,
        TimestampTz,
        Interval,
        Json,
        Other,
    ];
    scalars.iter().cloned().map(array).chain(scalars.clone()).collect()
}

fn pick<T: Clone>(rng: &mut Rng, items: &[T]) -> T {
    rng.choice(items).unwrap().clone()
}

/// Often small or extreme, so that values meet.
fn integer(rng: &mut Rng) -> i64 {
    let any = rng.i64(..) >> rng.u32(..64);
    pick(rng, &[0, 1, -1, i64::MIN, i64::MAX, any, any, any])
}

fn words(rng: &mut Rng, pieces: &[&str], most: usize) -> String {
    (0..rng.usize(..=most)).map(|_| pick(rng, pieces)).collect()
}

fn value(rng: &mut Rng, kind: &Kind) -> Value<'static> {
    let int = integer(rng);
    let text = words(rng, &["a", "A", "1", " ", "\0", "\r", "\n", "é", "\"", "\\", ",", "NULL"], 3);
    match kind {
        _ if rng.u8(..10) == 0 => Value::Null,
        Kind::Bool => Value::Bool(rng.bool()),
        Kind::Int => Value::Int(int),
        Kind::Decimal => Value::parse(kind, &format!("{int}e{}", pick(rng, &[0, 0, -1, -7, -30, 3, 30]))).unwrap(),
        Kind::Float => Value::Float(if rng.bool() { int as f64 } else { f64::from_bits(rng.u64(..)) }),
        Kind::Text | Kind::PaddedText | Kind::Other => Value::parse(kind, &text).unwrap(),
        Kind::Bytes => Value::Bytes(text.into_bytes().into()),
        Kind::Uuid => Value::Uuid(i128::from(int).to_be_bytes()),
        Kind::Date => Value::Date(int as i32),
        Kind::Time => Value::Time(int),
        Kind::Timestamp => Value::Timestamp(int),
        Kind::TimestampTz => Value::TimestampTz(int),
        Kind::Interval => Value::Interval { micros: int, days: integer(rng) as i32, months: integer(rng) as i32 },
        Kind::Json => Value::Json(pick(rng, &["1", "1.0", "[]", "[1]", "[null]", "{}", "\"a\""]).as_bytes().into()),
        Kind::Array(element) => {
            let dimensions: Vec<_> = (0..rng.usize(..3))
                .map(|_| Dimension { length: rng.i32(1..3), lower_bound: pick(rng, &[1, 1, 1, -4]) })
                .collect();
            let count = dimensions.iter().map(|dimension| dimension.length).reduce(|a, b| a * b).unwrap_or(0);
            Value::Array { dimensions, elements: (0..count).map(|_| value(rng, element)).collect() }
        }
    }
}

pub(super) fn any_stored(rng: &mut Rng, kind: &Kind) -> Stored {
    Stored::new(kind.clone(), &value(rng, kind))
}

#[test]
fn values_survive_their_cells_and_their_text() {
    let mut rng = Rng::with_seed(1);
    for kind in kinds().iter().cycle().take(20_000) {
        let original = any_stored(&mut rng, kind);
        let decoded = original.value().into_owned();
        assert_eq!(Stored::new(kind.clone(), &decoded).row, original.row);
        if let Some(text) = decoded.text() {
            let parsed = stored(kind.clone(), &text);
            assert_eq!(parsed.key(), original.key(), "{text}");
            assert_eq!(parsed.value().text().unwrap(), text);
        }
    }
}

#[test]
fn keys_and_column_rules_agree_for_any_two_kinds() {
    let (mut rng, kinds) = (Rng::with_seed(2), kinds());
    let (mut respelt, mut tolerated) = (0, 0);
    for _ in 0..20_000 {
        let source = pick(&mut rng, &kinds);
        let target = if rng.bool() { source.clone() } else { pick(&mut rng, &kinds) };
        let rules = words(&mut rng, &["case,", "newlines,", "trailing-spaces,", "empty-is-null,", "time=1ms,"], 3);
        let (source, target) = (any_stored(&mut rng, &source), any_stored(&mut rng, &target));
        match compare(&source, &target, tolerate(&rules)) {
            Likeness::Equal => respelt += usize::from(source.row != target.row),
            Likeness::Tolerated => tolerated += 1,
            Likeness::Different { hint: None } => {}
            Likeness::Different { hint: Some(hint) } => {
                assert_eq!(compare(&source, &target, tolerate(&format!("{rules}{hint}"))), Likeness::Tolerated);
            }
        }
    }
    assert!(respelt > 20 && tolerated > 20, "{respelt} {tolerated}");
}

fn order(left: &Value<'_>, right: &Value<'_>) -> Ordering {
    use Value::*;
    match (left, right) {
        (Null, _) | (_, Null) => left.is_null().cmp(&right.is_null()),
        (Bool(left), Bool(right)) => left.cmp(right),
        (Int(left) | Time(left) | Timestamp(left), Int(right) | Time(right) | Timestamp(right)) => left.cmp(right),
        (Float(left), Float(right)) => left.partial_cmp(right).unwrap_or(left.is_nan().cmp(&right.is_nan())),
        (Text(left) | Bytes(left), Text(right) | Bytes(right)) => left.cmp(right),
        (Uuid(left), Uuid(right)) => left.cmp(right),
        (Date(left), Date(right)) => left.cmp(right),
        _ => unreachable!(),
    }
}

#[test]
fn composite_keys_sort_column_by_column_with_null_last() {
    use Kind::*;
    let mut rng = Rng::with_seed(3);
    for _ in 0..20_000 {
        let ordered = [Bool, Int, Float, Text, PaddedText, Bytes, Uuid, Date, Time, Timestamp];
        let kinds = [(); 3].map(|()| pick(&mut rng, &ordered));
        let [left, right] = [(); 2].map(|()| kinds.each_ref().map(|kind| any_stored(&mut rng, kind)));
        let columns = kinds.map(|kind| KeyColumn { common: kind.clone(), kind, tolerances: Default::default() });
        let codec = KeyCodec::new(columns.into(), zone());
        let key = |cells: &[Stored]| {
            let (row, mut key) = (cells.iter().flat_map(|cell| cell.row.clone()).collect::<Vec<_>>(), Vec::new());
            codec.write_key(&row, &mut key).unwrap();
            key
        };
        let orders = left.iter().zip(&right).map(|(left, right)| order(&left.value(), &right.value()));
        assert_eq!(key(&left).cmp(&key(&right)), orders.fold(Ordering::Equal, Ordering::then), "{left:?} {right:?}");
    }
}

#[test]
fn integers_and_decimals_sort_together() {
    let mut rng = Rng::with_seed(4);
    for _ in 0..20_000 {
        let [(left, left_key), (right, right_key)] = [(); 2].map(|()| {
            let (int, places) = (integer(&mut rng), rng.u32(..12));
            let cell = match places {
                0 => stored(Kind::Int, &int.to_string()),
                _ => stored(Kind::Decimal, &format!("{int}e{}", 3 - places as i32)),
            };
            (i128::from(int) * 10i128.pow(if places == 0 { 9 } else { 12 - places }), cell.key())
        });
        assert_eq!(left_key.cmp(&right_key), left.cmp(&right), "{left} {right}");
    }
}

#[test]
fn damaged_cells_are_errors_or_values_and_never_panics() {
    let (mut rng, kinds) = (Rng::with_seed(5), kinds());
    let mut refused = 0;
    for kind in kinds.iter().cycle().take(20_000) {
        let mut bytes = any_stored(&mut rng, kind).cell().unwrap_or_default().to_vec();
        for _ in 0..rng.usize(1..4) {
            match rng.usize(..=bytes.len()) {
                at if at == bytes.len() => bytes.resize(rng.usize(..40), rng.u8(..)),
                at => bytes[at] = rng.u8(..),
            }
        }
        let damaged = Stored::raw(kind.clone(), &bytes);
        if Value::decode(kind, damaged.cell()).is_err() {
            refused += 1;
            continue;
        }
        assert!(damaged.value().text().is_some());
        let other = pick(&mut rng, &kinds);
        compare(&damaged, &any_stored(&mut rng, &other), tolerate("case,float=0.1"));
    }
    assert!((1000..19_000).contains(&refused), "{refused}");
}

#[test]
fn damaged_text_is_an_error_or_a_value_that_prints_and_parses_again() {
    let mut rng = Rng::with_seed(6);
    let pieces = ["9", "99999999999", "-", "+", ":", ".", "e", " ", "{", "}", "[", "]", "\"", "\\", ",", "é", " BC"];
    for kind in kinds().iter().cycle().take(30_000) {
        let mut text = value(&mut rng, kind).text().unwrap_or_default().into_owned();
        let at = text.floor_char_boundary(rng.usize(..=text.len()));
        text.replace_range(at..text.ceil_char_boundary(at + rng.usize(..3)), &words(&mut rng, &pieces, 2));
        if let Ok(parsed) = Value::parse(kind, &text) {
            assert_eq!(stored(kind.clone(), &parsed.text().unwrap()).key(), Stored::new(kind.clone(), &parsed).key());
        }
    }
}
