mod equality;
mod fuzz;
mod properties;
mod recorded;

use jiff::tz::TimeZone;

use super::*;
use crate::row::take_cell;

fn zone() -> TimeZone {
    TimeZone::get("America/New_York").unwrap()
}

fn array(element: Kind) -> Kind {
    Kind::Array(Box::new(element))
}

fn tolerate(rules: &str) -> ColumnTolerances {
    Tolerances::parse(&[rules.to_owned()]).unwrap().for_column("any")
}

/// One cell of a column, as a row.
#[derive(Clone, Debug)]
struct Stored {
    kind: Kind,
    row: Vec<u8>,
}

impl Stored {
    fn new(kind: Kind, value: &Value<'_>) -> Self {
        let mut row = Vec::new();
        value.encode(&mut row);
        Self { kind, row }
    }

    fn raw(kind: Kind, bytes: &[u8]) -> Self {
        Self::new(kind, &Value::Bytes(bytes.into()))
    }

    fn cell(&self) -> crate::row::Cell<'_> {
        take_cell(&mut self.row.as_slice()).unwrap()
    }

    fn value(&self) -> Value<'_> {
        Value::decode(&self.kind, self.cell()).unwrap()
    }

    fn key_in(&self, common: Kind, tolerances: ColumnTolerances) -> Vec<u8> {
        let mut key = Vec::new();
        let column = KeyColumn { kind: self.kind.clone(), common, tolerances };
        KeyCodec::new(vec![column], zone()).write_key(&self.row, &mut key).unwrap();
        key
    }

    fn key(&self) -> Vec<u8> {
        self.key_in(self.kind.clone(), ColumnTolerances::default())
    }
}

fn stored(kind: Kind, text: &str) -> Stored {
    let value = Value::parse(&kind, text).unwrap();
    Stored::new(kind, &value)
}

/// Also checks that the sides may be swapped, and that their keys give the same answer.
#[track_caller]
fn compare(source: &Stored, target: &Stored, tolerances: ColumnTolerances) -> Likeness {
    let judge = |source: &Stored, target: &Stored| {
        let rule = ColumnRule::new(source.kind.clone(), target.kind.clone(), tolerances, zone());
        rule.compare(source.cell(), target.cell()).unwrap()
    };
    let likeness = judge(source, target);
    assert_eq!(likeness, judge(target, source), "{source:?} {target:?}");
    let common = source.kind.common(&target.kind);
    assert_eq!(common, target.kind.common(&source.kind));
    let same_key = |tolerances| source.key_in(common.clone(), tolerances) == target.key_in(common.clone(), tolerances);
    assert_eq!(same_key(ColumnTolerances::default()), likeness == Likeness::Equal, "{source:?} {target:?}");
    if tolerances.canonical_for(&source.kind) && tolerances.canonical_for(&target.kind) {
        assert_eq!(same_key(tolerances), !matches!(likeness, Likeness::Different { .. }), "{source:?} {target:?}");
    }
    likeness
}
