use jiff::tz::TimeZone;

use super::*;
use crate::row::take_cell;
use crate::schema::Order;
use crate::value::Value;

fn rule(keys: &str) -> Result<Rule> {
    Ok(parse_rules(&format!("table: t\nrules:\n  - {{{keys}}}"))?.remove(0).rules.remove(0))
}

/// The values that violate the rule.
fn violators<'a>(keys: &str, kind: Kind, values: &[&'a str]) -> Vec<&'a str> {
    let (name, declared_type, base_type, repertoire) = Default::default();
    let column = Column { name, declared_type, base_type, repertoire, kind, nullable: true, order: Order::Natural };
    let now = "2031-03-01T00:00:00Z".parse().unwrap();
    let mut tester = Tester::new(&rule(&format!("column: c, {keys}")).unwrap(), &column, &TimeZone::UTC, now).unwrap();
    let violates = |text: &&str| {
        let mut row = Vec::new();
        Value::parse(&column.kind, text).unwrap().encode(&mut row);
        tester.test(take_cell(&mut &row[..]).unwrap()).unwrap() == Sentence::Violation
    };
    values.iter().copied().filter(violates).collect()
}

#[test]
fn a_digit_is_an_ascii_digit_and_a_dot_is_a_character() {
    let values = ["12", "１２", "1X", "12\n", "中文"];
    assert_eq!(violators(r"type: regex_match, pattern: '^\d[\dX]$'", Kind::Text, &values), ["１２", "12\n", "中文"]);
    assert_eq!(violators(r"type: RegexMatch, pattern: '^\D.$'", Kind::Text, &values), ["12", "1X", "12\n"]);
    assert_eq!(violators(r"type: RegexMatch, pattern: '\\d'", Kind::Text, &[r"\d", "1"]), ["1"]);
}

#[test]
fn bounds_and_lists_are_read_in_the_columns_kind() {
    let range = "type: Range, min: -0.5, max: 130";
    assert_eq!(violators(range, Kind::Int, &["-1", "0", "130", "131"]), ["-1", "131"]);
    assert_eq!(violators(range, Kind::Decimal, &["-0.50", "-0.51", "130.0001", "NaN"]), ["-0.51", "130.0001", "NaN"]);
    assert_eq!(violators("type: Range, min: 0", Kind::Float, &["-0", "NaN", "Infinity"]), ["NaN"]);
    assert_eq!(violators(range, Kind::Text, &["12", "x", "999"]), ["x", "999"]);
    let dates = ["1899-12-31", "2031-03-01", "2031-03-02", "0000-00-00"];
    assert_eq!(violators("type: Range, min: 1900/1/1, max: now", Kind::Date, &dates), [dates[0], dates[2], dates[3]]);
    assert_eq!(
        violators("type: EnumIn, values: [01, no, 1.0]", Kind::Text, &["01", "1", "no", "No", "1.0"]),
        ["1", "No"]
    );
    assert_eq!(violators("type: EnumIn, values: [1.50, true]", Kind::Decimal, &["1.5", "1", "2"]), ["2"]);
    assert_eq!(
        violators("type: Scale, max: 2", Kind::Decimal, &["1.2300", "1.234", "1000", "0.00001"]),
        ["1.234", "0.00001"]
    );
}

#[test]
fn only_real_dates_in_the_format_are_valid() {
    let values = ["2024-02-29", "2023-02-29", "2024-2-29", "0000-01-01", "2024-02-29 "];
    assert_eq!(violators("type: ValidDate", Kind::Text, &values), values[1..]);
    for format in ["yyyyMMdd HH:mm", "YYYYMMDD HH24:MI", "%Y%m%d %H:%M"] {
        let keys = format!("type: ValidDate, format: '{format}'");
        assert_eq!(violators(&keys, Kind::Text, &["20241231 23:59", "20241231 24:00"]), ["20241231 24:00"]);
    }
}

#[test]
fn a_percentage_is_exact() {
    let threshold = rule("column: c, type: NOT_NULL, threshold: 0.29%").unwrap().threshold;
    assert!(threshold.allows(29, 10_000) && !threshold.allows(30, 10_000));
}

#[test]
fn a_wrong_rule_is_refused_with_its_line() {
    for (keys, cause) in [
        ("column: c, type: NotNul", "did you mean NotNull?"),
        ("colum: c, type: NotNull", "did you mean column?"),
        ("column: c, type: NotNull, severity: fatal", "unknown severity fatal"),
        ("column: c, type: NotNull, max: 3", "does not take the key max"),
        ("type: NotNull", "needs the key column"),
        ("column: c, type: Range", "needs min, max or both"),
        ("column: c, type: LengthRange, max: 1.000", "whole number"),
        ("column: c, type: NotNull, threshold: 0.5", "as a percentage"),
        ("column: c, type: RegexMatch, pattern: '(?=a)'", "look-around"),
        (r#"column: c, type: RegexMatch, pattern: "\bx""#, "backspace"),
        ("column: c, type: ValidDate, format: DD-Mon-YY", "is not valid"),
        ("type: CustomSql, violation: a, query: b", "does not take the key violation"),
        ("type: RowCount, min: 1, threshold: 1", "does not take the key threshold"),
    ] {
        let message = rule(keys).unwrap_err().message;
        assert!(message.starts_with("line 3: ") && message.contains(cause), "{keys}: {message}");
    }
    assert!(parse_rules("").unwrap_err().message.contains("at least one rule"));
}

#[test]
fn json_and_a_windows_file_read_as_plain_yaml_does() {
    let plain = parse_rules("table: t\nprimary_key: y\nrules:\n  - {column: n, type: Range, min: 1}\n").unwrap();
    let json =
        r#"{"tables": [{"table": "t", "primary_key": ["y"], "rules": [{"column": "n", "type": "range", "min": 1}]}]}"#;
    let windows = "\u{feff}table: t\r\nprimary_key: y\r\nrules:\r\n- column: n\r\n  type: RANGE\r\n  min: '1'\r\n";
    assert_eq!([parse_rules(json).unwrap(), parse_rules(windows).unwrap()], [plain.clone(), plain]);
}

#[test]
fn a_range_of_decimals_is_that_of_their_hundredths() {
    let mut random = fastrand::Rng::with_seed(7);
    let text = |hundredths: i64| format!("{hundredths}e-2");
    for _ in 0..300 {
        let reach = 10_i64.pow(random.u32(1..19));
        let (min, max) = (random.i64(-reach..reach / 2), random.i64(reach / 2..reach));
        let values = [min - 1, min, min + 1, max - 1, max, max + 1, random.i64(-reach..reach), 0];
        let (texts, wanted) = (values.map(text), values.into_iter().filter(|it| !(min..=max).contains(it)).map(text));
        let keys = format!("type: Range, min: '{}', max: '{}'", text(min), text(max));
        assert_eq!(violators(&keys, Kind::Decimal, &texts.each_ref().map(String::as_str)), Vec::from_iter(wanted));
    }
}
