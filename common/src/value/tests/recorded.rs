//! Against what PostgreSQL 15 sent for postgres.sql.

use super::*;

struct Recorded {
    type_name: &'static str,
    rank: u32,
    stored: Stored,
    text: &'static str,
}

fn recorded() -> Vec<Recorded> {
    let read = |line: &'static str| {
        let [type_name, rank, cell, text] = line.split('\t').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let kind = match type_name {
            "real" => Kind::Float,
            "timestamptz" => Kind::TimestampTz,
            "text[]" => array(Kind::Text),
            "bytes[]" => array(Kind::Bytes),
            "timestamptz[]" => array(Kind::TimestampTz),
            name => serde_json::from_value(name.into()).unwrap(),
        };
        Recorded {
            type_name,
            rank: rank.parse().unwrap(),
            stored: Stored::raw(kind, &hex::decode(cell).unwrap()),
            text,
        }
    };
    include_str!("postgres.tsv").lines().map(read).collect()
}

#[test]
fn values_print_as_postgres_prints_them() {
    for Recorded { stored, text, .. } in recorded() {
        assert_eq!(stored.value().text().unwrap(), text);
    }
}

#[test]
fn what_postgres_prints_parses_to_the_value_that_it_sent() {
    for sent in recorded().iter().filter(|sent| sent.type_name != "real") {
        let parsed = stored(sent.stored.kind.clone(), sent.text);
        assert_eq!(parsed.key(), sent.stored.key(), "{}", sent.text);
        assert_eq!(parsed.value().text().unwrap(), sent.text);
    }
}

#[test]
fn keys_sort_as_postgres_does() {
    for [low, high] in recorded().array_windows() {
        if low.type_name == high.type_name && low.rank > 0 {
            let order = low.stored.key().cmp(&high.stored.key());
            assert_eq!(order, low.rank.cmp(&high.rank), "{} and {}", low.text, high.text);
        }
    }
}
