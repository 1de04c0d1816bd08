use std::io::Cursor;

use mysql_common::constants::ColumnFlags;
use mysql_common::constants::ColumnType::{self, *};
use mysql_common::packets;
use rowcall_common::row::take_cell;
use rowcall_common::schema::Column;
use rowcall_common::value::Value;
use rowcall_common::{Code, Result};
use rowcall_fuzz::Fuzzer;

use super::cells::Converter;
use super::types::{self, Definition};
use super::wire::{Wire, serialized};

/// A type as the catalog and the protocol name it, and a value of it.
const VALUES: [(&str, ColumnType, &[u8]); 15] = [
    ("tinyint", MYSQL_TYPE_TINY, b"\x80"),
    ("smallint unsigned", MYSQL_TYPE_SHORT, b"\xff\xff"),
    ("int", MYSQL_TYPE_LONG, b"\x01\0\0\x80"),
    ("bigint", MYSQL_TYPE_LONGLONG, b"12345678"),
    ("bigint unsigned", MYSQL_TYPE_LONGLONG, b"1234567\xff"),
    ("decimal(9,2)", MYSQL_TYPE_NEWDECIMAL, b"\x06-12.50"),
    ("float", MYSQL_TYPE_FLOAT, b"\0\0\x80\x3f"),
    ("double", MYSQL_TYPE_DOUBLE, b"\0\0\0\0\0\0\xf0\x3f"),
    ("date", MYSQL_TYPE_DATE, b"\x04\xef\x07\x02\x1c"),
    ("time(6)", MYSQL_TYPE_TIME, b"\x0c\x01\x22\0\0\0\x16\x3b\x3b\x01\0\0\0"),
    ("datetime", MYSQL_TYPE_DATETIME, b"\x07\xef\x07\x02\x1e\x08\0\0"),
    ("timestamp(6)", MYSQL_TYPE_TIMESTAMP, b"\x0b\xef\x07\x03\x01\x08\0\0\x01\0\0\0"),
    ("uuid", MYSQL_TYPE_STRING, b"\x24a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
    ("char(4)", MYSQL_TYPE_STRING, b"\x02\xc3\xa9"),
    ("blob", MYSQL_TYPE_BLOB, b"\xfc\x02\0ab"),
];
const END: &[u8] = b"\xfe\0\0\x02\0";

fn sent(declared_type: &str, sent_as: ColumnType) -> packets::Column {
    let flags = if declared_type.contains("unsigned") { ColumnFlags::UNSIGNED_FLAG } else { ColumnFlags::empty() };
    packets::Column::new(sent_as).with_name(b"a").with_flags(flags)
}

fn column(declared_type: &str) -> Column {
    let collation = "utf8mb4_bin";
    types::column(Definition { name: "a", declared_type, collation, nullable: true, is_checked_as_json: false })
}

/// What is converted must be a valid cell of each column's kind.
fn convert(sent: &[packets::Column], columns: &[Column], packet: &[u8]) -> Result<()> {
    let mut row = Vec::new();
    Converter::new(sent, columns, -46_740)?.convert(packet, &mut row)?;
    let mut rest = &row[..];
    for column in columns {
        Value::decode(&column.kind, take_cell(&mut rest).unwrap()).unwrap();
    }
    assert!(rest.is_empty());
    Ok(())
}

fn row_of(value: &[u8]) -> Vec<u8> {
    [b"\0\0", value].concat()
}

#[test]
fn a_binary_row_becomes_valid_cells() {
    Fuzzer::new(VALUES.map(|(.., value)| row_of(value))).run(|input| {
        let (declared_type, sent_as, _) = VALUES[input.sample];
        convert(&[sent(declared_type, sent_as)], &[column(declared_type)], input.bytes).is_ok()
    });
}

#[test]
fn any_type_in_the_catalog_gives_valid_cells() {
    Fuzzer::new(VALUES.map(|(declared_type, ..)| declared_type)).run(|input| {
        let (declared_type, sent_as, value) = VALUES[input.sample];
        convert(&[sent(declared_type, sent_as)], &[column(&input.text())], &row_of(value)).is_ok()
    });
}

/// The packets of one answer.
fn framed(packets: &[&[u8]]) -> Vec<u8> {
    let frame = |(packet, number): (&&[u8], u8)| [&packet.len().to_le_bytes()[..3], &[number], packet].concat();
    packets.iter().zip(1..).flat_map(frame).collect()
}

/// Reads the answer to the command that fits the sample.
async fn read_answer(wire: &mut Wire, sample: usize) -> Result<()> {
    match sample {
        0 | 1 => wire.query("").await.map(drop),
        2 => wire.prepare("").await.map(drop),
        _ => {
            let sent = wire.execute(1).await?;
            let columns: Vec<_> = sent.iter().map(types::sent_column).collect();
            while wire.is_busy()
                && let Some(packet) = wire.row().await?
            {
                convert(&sent, &columns, packet)?;
            }
            Ok(())
        }
    }
}

#[test]
fn an_answer_is_read_to_its_end_or_is_an_error() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let text = serialized(&sent("blob", MYSQL_TYPE_BLOB));
    let mut samples = vec![
        framed(&[b"\x02", &text, &text, END, b"\x01a\xfb", b"\xfc\x01\0b\0", END]),
        framed(&[b"\0\x03\0\x02\0\0\0"]),
        framed(&[b"\0\x01\0\0\0\x01\0\0\0\0\0\0", &text, END]),
    ];
    samples.extend(VALUES.map(|(declared_type, sent_as, value)| {
        framed(&[b"\x01", &serialized(&sent(declared_type, sent_as)), END, &row_of(value), END])
    }));
    Fuzzer::new(samples).run(|input| {
        let mut wire = Wire::new(Box::new(tokio::io::join(Cursor::new(input.bytes.to_vec()), tokio::io::sink())));
        let outcome = runtime.block_on(read_answer(&mut wire, input.sample));
        assert!(outcome.as_ref().map_or_else(|error| error.code != Code::Internal, |()| !wire.is_busy()));
        outcome.is_ok()
    });
}
