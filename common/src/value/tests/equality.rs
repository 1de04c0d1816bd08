use super::Kind::{
    Bool, Bytes, Date, Decimal, Float, Int, Interval, Json, Other, PaddedText, Text, Time, Timestamp, TimestampTz, Uuid,
};
use super::*;

const UUID: &str = "0cc175b9-c0f1-b6a8-31c3-99e269772661";

fn is_equal(source: &Stored, target: &Stored) -> bool {
    compare(source, target, ColumnTolerances::default()) == Likeness::Equal
}

#[test]
fn the_same_value_in_another_spelling_is_equal() {
    for (source, source_text, target, target_text) in [
        (Decimal, "1.0", Decimal, "1.00"),
        (Decimal, "-0.0", Int, "0"),
        (Decimal, "-9223372036854775808.0", Int, "-9223372036854775808"),
        (Float, "-0", Float, "0"),
        (Float, "NaN", Float, "-NaN"),
        (Float, "NaN", Decimal, "NaN"),
        (Float, "0.1", Decimal, "0.10"),
        (Float, "-1e300", Decimal, "-1e300"),
        (Bool, "true", Int, "1"),
        (Date, "2031-03-01", Timestamp, "2031-03-01 00:00:00"),
        (Date, "infinity", TimestampTz, "infinity"),
        (Date, "0000-00-00", Timestamp, "0000-00-00 00:00:00.000"),
        (Date, "2031-03-01", TimestampTz, "2031-03-01 05:00:00+00"),
        (Timestamp, "2031-07-01 08:00:00", TimestampTz, "2031-07-01 12:00:00+00"),
        (Timestamp, "20031-07-01 08:00:00", TimestampTz, "20031-07-01 12:00:00+00"),
        (Time, "-30:00:00", Interval, "-30:00:00"),
        (Uuid, UUID, Text, "0CC175B9C0F1B6A831C399E269772661"),
        (Uuid, UUID, PaddedText, UUID),
        (Uuid, UUID, Bytes, "\\x0cc175b9c0f1b6a831c399e269772661"),
        (PaddedText, "a", Text, "a  "),
        (Text, "a", Bytes, "\\x61"),
        (Int, "12", Text, "12"),
        (Other, "(1,2)", Text, "(1,2)"),
        (Json, r#"{"b":[1.0,-0],"a":"\u00e9\/"}"#, Text, r#" { "a" : "é/", "b" : [ 10e-1, 0 ] } "#),
        (Json, r#"{"a":1,"b":2,"a":3}"#, Json, r#"{"a":3,"b":2}"#),
        (Json, r#"{"a":1,"a":3}"#, Json, r#"{"a":3}"#),
        (array(Int), "{{1,NULL}}", array(Decimal), "{{1.0,NULL}}"),
        (array(Int), "{{1,2},{3,NULL}}", Json, "[[1, 2], [3, null]]"),
        (array(Text), "{1,true}", Json, r#"["1","true"]"#),
        (array(Bool), "{}", Json, "[]"),
    ] {
        assert!(is_equal(&stored(source, source_text), &stored(target, target_text)), "{source_text} {target_text}");
    }
}

#[test]
fn anything_else_differs() {
    for (source, source_text, target, target_text) in [
        (Decimal, "0.10000000000000000001", Float, "0.1"),
        (Int, "9007199254740993", Float, "9007199254740992"),
        (Bool, "true", Int, "2"),
        (Timestamp, "2031-03-01 08:00:00", TimestampTz, "2031-03-01 08:00:00+00"),
        (Date, "5874897-12-31", Timestamp, "infinity"),
        (Date, "0000-00-00", Timestamp, "0000-00-00 00:00:10.000"),
        (Interval, "1 mon", Interval, "30 days"),
        (Interval, "1 day", Time, "24:00:00"),
        (Uuid, UUID, Text, "0cc175b9c-0f1-b6a8-31c3-99e269772661"),
        (Text, "a", Text, "a "),
        (PaddedText, "a", PaddedText, "a\t"),
        (Int, "12", Text, "012"),
        (Json, "12345678901234567890123", Json, "12345678901234567890124"),
        (Json, "1e999999", Json, "2e999999"),
        (Json, "[1,2]", Json, "[2,1]"),
        (Json, "[[1],2]", Json, "[[1,2]]"),
        (Json, "1", Json, "\"1\""),
        (Json, r#"{"a":null}"#, Json, "{}"),
        (Json, r#""\ud800""#, Json, r#""\ud801""#),
        (array(Int), "{1,2}", array(Int), "[0:1]={1,2}"),
        (array(Int), "{1,2}", array(Int), "{{1,2}}"),
        (array(Int), "[0:1]={1,2}", Json, "[1,2]"),
        (array(Text), "{1}", Json, "[1]"),
    ] {
        assert!(!is_equal(&stored(source, source_text), &stored(target, target_text)), "{source_text} {target_text}");
    }
}

#[test]
fn text_that_is_not_json_equals_no_document() {
    for text in ["[1,]", "[,1]", "[01]", "[+1]", "[1.]", "[1e]", "[1", "[1]]", "[1] x"] {
        assert!(!is_equal(&stored(Json, "[1]"), &stored(Text, text)), "{text}");
    }
}

#[test]
fn a_real_widens_exactly_to_a_float_but_is_its_shortest_decimal() {
    let real = Stored::new(Float, &Value::Real(0.1));
    assert!(!is_equal(&real, &stored(Float, "0.1")));
    assert!(is_equal(&real, &stored(Float, "0.10000000149011612")));
    assert!(is_equal(&real, &stored(Decimal, "0.1")));
}

#[test]
fn invalid_utf8_is_shown_escaped_but_compared_as_it_is() {
    let invalid = Stored::raw(Other, b"a\xff");
    assert_eq!(invalid.value().text().unwrap(), "a\\xff");
    assert!(!is_equal(&invalid, &stored(Text, "a\\xff")));
    assert_eq!(compare(&invalid, &Stored::raw(Text, b"A\xfe"), tolerate("case")), Likeness::Different { hint: None });
}

#[test]
fn json_past_the_depth_limit_is_compared_by_its_text() {
    let nested = |depth, core| stored(Json, &format!("{}{core}{}", r#"{"a":"#.repeat(depth), "}".repeat(depth)));
    assert!(is_equal(&nested(json::MAX_DEPTH, "1"), &nested(json::MAX_DEPTH, "1.0")));
    assert!(!is_equal(&nested(100_000, "1"), &nested(100_000, "1.0")));
    assert!(is_equal(&nested(100_000, "1"), &Stored { kind: Text, ..nested(100_000, "1") }));
}

#[test]
fn a_hint_names_the_tolerance_that_accepts_the_change() {
    for (source, target, hint) in [
        (stored(Text, ""), Stored::new(Text, &Value::Null), "empty-is-null"),
        (stored(Bytes, "\\x"), Stored::new(Bytes, &Value::Null), "empty-is-null"),
        (stored(array(Text), r#"{a,""}"#), stored(array(Text), "{a,NULL}"), "empty-is-null"),
        (stored(Text, "a\r\nb\rc\r\r\n"), stored(Text, "a\nb\nc\n\n"), "newlines"),
        (stored(Text, "a  "), stored(Text, "a"), "trailing-spaces"),
        (stored(Text, "ΟΔΟΣ"), stored(Text, "οδος"), "case"),
        (stored(Time, "08:00:00.1236"), stored(Time, "08:00:00.124"), "time=1ms"),
        (stored(Timestamp, "1999-03-01 08:00:00.9"), stored(Timestamp, "1999-03-01 08:00:00"), "time=1s"),
        (Stored::new(Float, &Value::Real(0.1)), stored(Float, "0.1"), "float=1e-6"),
        (stored(Decimal, "0.33333333333333333333"), stored(Float, "0.3333333333333333"), "float=1e-6"),
    ] {
        assert_eq!(compare(&source, &target, tolerate("")), Likeness::Different { hint: Some(hint) });
        assert_eq!(compare(&source, &target, tolerate(hint)), Likeness::Tolerated, "{hint}");
    }
}

#[test]
fn tolerances_reach_no_further_than_they_say() {
    for (source, target, rules) in [
        (stored(Decimal, "1.0000001"), stored(Decimal, "1"), "float=0.1"),
        (stored(Float, "1e-20"), stored(Float, "2e-20"), "float=1e-9"),
        (stored(Float, "Infinity"), stored(Float, "1e308"), "float=0.9"),
        (stored(Time, "08:00:00.000001"), stored(Time, "08:00:00.001002"), "time=1ms"),
        (stored(Time, "08:00:00.1"), stored(Time, "08:00:01"), ""),
        (stored(Interval, "1 day"), stored(Interval, "2 days"), "time=1s"),
        (stored(Bytes, "\\x41"), stored(Bytes, "\\x61"), "case"),
        (stored(Json, "null"), Stored::new(Json, &Value::Null), "empty-is-null"),
        (stored(Text, " a"), stored(Text, "a"), "trailing-spaces"),
        (stored(Text, "a\n"), stored(Text, "a"), "newlines,trailing-spaces"),
    ] {
        assert_eq!(compare(&source, &target, tolerate(rules)), Likeness::Different { hint: None }, "{rules}");
    }
}

#[test]
fn tolerances_combine() {
    let (blank, null) = (stored(Text, "  "), Stored::new(Text, &Value::Null));
    assert_eq!(compare(&blank, &null, tolerate("trailing-spaces,empty-is-null")), Likeness::Tolerated);
    let (source, target) = (stored(Text, "A\r\n"), stored(Text, "a\n"));
    assert_eq!(compare(&source, &target, tolerate("case")), Likeness::Different { hint: Some("newlines") });
    assert_eq!(compare(&source, &target, tolerate("case,newlines")), Likeness::Tolerated);
}

#[test]
fn a_rule_may_name_its_column() {
    let list = ["Made:TIME=1s, Empty_Is_Null", "time = 1ms,a:b:case,empty-is-null"].map(String::from);
    let tolerances = Tolerances::parse(&list).unwrap();
    assert_eq!(tolerances.names(), ["Made:time=1s", "empty-is-null", "time=1ms", "a:b:case"]);
    assert_eq!(tolerances.named_columns(), ["Made", "a:b"]);
    assert_eq!(tolerances.for_column("made"), tolerate("empty-is-null,time=1s"));
    assert_eq!(tolerances.for_column("other"), tolerate("empty-is-null,time=1ms"));
}

#[test]
fn a_bad_tolerance_says_what_is_valid() {
    for (rule, says) in [
        ("blanks", "trailing-spaces"),
        ("case=1", "newlines"),
        ("float", "float=1e-9"),
        ("float=NaN", "float=1e-9"),
        ("float=-1", "float=1e-9"),
        ("time", "time=1ms"),
        ("time=1m", "ambiguous"),
        (":case", "column"),
    ] {
        let message = Tolerances::parse(&[rule.to_owned()]).unwrap_err().message;
        assert!(message.contains(says), "{message}");
    }
}

#[test]
fn a_form_feed_is_not_a_blank_in_json() {
    assert!(is_equal(&stored(Json, "[1]"), &stored(Text, " [\t1\r]\n")));
    for text in ["\x0C[1]", "[1\x0C]", "[1]\x0C"] {
        assert!(!is_equal(&stored(Json, "[1]"), &stored(Text, text)), "{text:?}");
    }
}

#[test]
fn a_cell_with_more_places_than_a_decimal_holds_is_refused() {
    let decodes = |weight: i16, scale: i16, group: i16| {
        Value::decode(&Decimal, Some(&[1, weight, 0, scale, group].map(i16::to_be_bytes).concat())).is_ok()
    };
    assert!(decodes(-4096, 16_383, 10));
    assert!(!decodes(0, 16_384, 10) && !decodes(-4096, 0, 1));
}
