use rowcall_fuzz::{Fuzzer, Rng};

use super::properties::{any_stored, kinds};
use super::*;
use crate::row::{RowBatch, cell_at, cells, leading_cells, push_cell};

/// A decimal of ten bytes can have 147,455 digits, which PostgreSQL prints too.
const FOR_ONE_DECIMAL: usize = 4 << 20;
const DOCUMENTS: [&str; 2] =
    [r#"{"b": [1.50, -2e3, true], "a": {"\u00e9\n": null}, "b": false}"#, r#"[[], {}, "\ud83d\ude00"]"#];

fn samples() -> Vec<Stored> {
    let mut rng = Rng::with_seed(7);
    let made = kinds().into_iter().cycle().take(300).map(|kind| any_stored(&mut rng, &kind));
    let typed = [
        (Kind::Json, DOCUMENTS[0]),
        (Kind::Text, DOCUMENTS[1]),
        (Kind::Text, "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
        (Kind::Date, "0000-00-00"),
        (Kind::Timestamp, "2031-02-30 08:00:00.50"),
        (Kind::Timestamp, "2031-11-02 01:30:00"),
    ];
    made.chain(typed.map(|(kind, text)| stored(kind, text))).filter(|it| it.cell().is_some()).collect()
}

#[test]
fn a_cell_that_decodes_also_prints_converts_and_compares() {
    let (samples, kinds, zone) = (samples(), kinds(), zone());
    let rules = ["", "case,newlines,trailing-spaces,empty-is-null", "float=0.1,time=1s"].map(tolerate);
    Fuzzer::new(samples.iter().filter_map(Stored::cell)).memory(FOR_ONE_DECIMAL, 256).run(|mut input| {
        let own = &samples[input.sample];
        let kind =
            if input.rng.u8(..8) == 0 && own.cell() != Some(input.bytes) { input.pick(&kinds) } else { &own.kind };
        let (damaged, whole_part) = (Stored::raw(kind.clone(), input.bytes), Decimal::whole_part_of_cell(input.bytes));
        let Ok(value) = Value::decode(kind, damaged.cell()) else { return false };
        assert_eq!(Stored::new(kind.clone(), &value).key(), damaged.key());
        assert_eq!(value.instant(&zone).is_some(), value.moment().is_some());
        let text = value.text().unwrap();
        if let Value::Decimal(decimal) = &value {
            assert_eq!(Decimal::parse(&text).as_ref(), Ok(decimal));
            assert!(whole_part.is_none_or(|whole| text.split('.').next().unwrap().parse() == Ok(whole)));
        }
        for other in [own, input.pick(&samples)] {
            compare(&damaged, other, *input.pick(&rules));
        }
        let to = input.pick(&kinds);
        if let Some(converted) = Value::convert(damaged.cell(), kind, to, &zone).unwrap() {
            assert_eq!(compare(&damaged, &Stored::new(to.clone(), &converted), rules[0]), Likeness::Equal);
        }
        true
    });
}

#[test]
fn text_that_parses_prints_as_the_same_value() {
    let samples = samples();
    let texts = samples.iter().map(|it| it.value().text().unwrap().into_owned());
    Fuzzer::new(texts).words("e E- infinity NaN NULL [0:1]= { } T Z +05:30 BC").memory(FOR_ONE_DECIMAL, 256).run(
        |input| {
            let kind = &samples[input.sample].kind;
            let Ok(value) = Value::parse(kind, &input.text()) else { return false };
            assert_eq!(stored(kind.clone(), &value.text().unwrap()).key(), Stored::new(kind.clone(), &value).key());
            true
        },
    );
}

#[test]
fn only_json_has_a_structure() {
    Fuzzer::new(DOCUMENTS).words(r#"[ ] {"a": } , \ \u e . -"#).run(|input| {
        let has_structure = json::structure(input.bytes).is_some();
        assert!(!has_structure || serde_json::from_str::<serde::de::IgnoredAny>(&input.text()).is_ok());
        has_structure
    });
}

#[test]
fn every_way_to_split_a_row_agrees() {
    let rows =
        samples().chunks(4).map(|cells| cells.iter().flat_map(|it| it.row.clone()).collect()).collect::<Vec<Vec<_>>>();
    Fuzzer::new(rows).run(|input| {
        let (row, mut rebuilt) = (input.bytes, RowBatch::default());
        let whole: Vec<_> = cells(row).map_while(Result::ok).collect();
        rebuilt.push_with(|bytes| whole.iter().for_each(|cell| push_cell(bytes, *cell)));
        assert_eq!(leading_cells(row, whole.len()).unwrap().len(), rebuilt.size());
        let place = input.rng.usize(..=whole.len());
        assert_eq!(cell_at(row, place).ok(), whole.get(place).copied());
        rebuilt.get(0) == Some(row)
    });
}
