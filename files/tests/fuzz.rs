//! Archives whose checksums are right and whose contents are not, as another program could write them.

mod fuzz {
    use std::fs;
    use std::io::Write;
    use std::path::Path;

    use flate2::Compression;
    use flate2::write::GzEncoder;
    use rowcall_common::Result;
    use rowcall_common::archive::{Engine, RowJson};
    use rowcall_common::schema::{Column, Order, TableName};
    use rowcall_common::value::Kind;
    use rowcall_files::{Claim, Header, Part, Shelf};
    use rowcall_fuzz::Fuzzer;
    use serde_json::json;
    use sha2::{Digest, Sha256};

    const PART: &str = "a.jsonl.gz";
    const LINE: &str = r#"{"id":"7","price":"-1.50","at":"2031-03-01 08:00:00+00","tags":"{a,\"b c\",NULL}","raw":"\\x00ff","size":null}"#;

    fn columns() -> Vec<Column> {
        let kinds = [
            ("id", Kind::Int),
            ("price", Kind::Decimal),
            ("at", Kind::TimestampTz),
            ("tags", Kind::Array(Box::new(Kind::Text))),
            ("raw", Kind::Bytes),
            ("size", Kind::Float),
        ];
        let column = |(name, kind): (&str, Kind)| {
            let (declared_type, base_type, repertoire) = Default::default();
            Column {
                name: name.into(),
                declared_type,
                base_type,
                repertoire,
                kind,
                nullable: true,
                order: Order::Natural,
            }
        };
        kinds.map(column).into()
    }

    fn zipped(text: &[u8]) -> Vec<u8> {
        let mut zipper = GzEncoder::new(Vec::new(), Compression::fast());
        zipper.write_all(text).and_then(|()| zipper.finish()).unwrap()
    }

    fn write_part(folder: &Path, bytes: &[u8], rows: u64) -> Part {
        fs::write(folder.join(PART), bytes).unwrap();
        let sha256 = hex::encode(Sha256::digest(bytes));
        Part { file: PART.into(), rows, bytes: bytes.len() as u64, sha256, ..Part::default() }
    }

    /// Chains the records, which are one to a line.
    fn open(folder: &Path, records: &str) -> Result<Shelf> {
        let (mut manifest, mut chain) = (String::new(), String::new());
        for record in records.lines() {
            chain = hex::encode(&Sha256::digest(chain + record)[..16]);
            manifest += &format!("{},\"chain\":\"{chain}\"}}\n", record.strip_suffix('}').unwrap_or(record));
        }
        fs::write(folder.join("manifest.jsonl"), manifest).unwrap();
        Shelf::open(folder.into())
    }

    #[test]
    fn a_line_that_reads_is_written_as_the_same_row() {
        let columns = columns();
        let json = RowJson::new(&columns);
        let written = |row: &[u8]| {
            let mut line = Vec::new();
            json.write(row, &mut line).map(|()| line).unwrap()
        };
        Fuzzer::new([LINE]).words(r#"null "1e9" \u0000 \ud800 [ { e"#).memory(2 << 20, 256).run(|input| {
            let Ok(row) = json.read(input.bytes) else { return false };
            let line = written(&row);
            assert_eq!(written(&json.read(&line).unwrap()), line);
            true
        });
    }

    #[test]
    fn a_manifest_that_opens_lists_only_its_own_files_and_lines() {
        let (folder, columns) = (tempfile::tempdir().unwrap(), columns());
        let part = write_part(folder.path(), &zipped(format!("{LINE}\n").repeat(3).as_bytes()), 3);
        let table = TableName { schema: "s".into(), name: "t".into() };
        let header = Header::new(table, Engine { engine: "PostgreSQL".into(), mode: None }, 1, columns[..1].into());
        let mut later = json!(Part { file: "b.jsonl.gz".into(), rows: 9, ..Part::default() });
        later["replaces"] = json!({ PART: [[0, 0]] });
        let records = [
            json!({ "header": header }),
            json!({ "claim": Claim::default() }),
            json!({ "part": part }),
            json!({ "part": later }),
            json!({ "moved": { PART: [[1, 2]], "b.jsonl.gz": [[4, 8], [0, 5]] } }),
        ];
        let sample = records.map(|record| record.to_string()).join("\n");
        Fuzzer::new([sample]).words(r#"../ / [0,1], {"array":"int"}"#).quick_inputs(1500).run(|input| {
            let Ok(shelf) = open(folder.path(), &input.text()) else { return false };
            for listed in shelf.parts() {
                assert!(!listed.part.file.contains('/') && listed.replaced.count() <= listed.part.rows);
                assert!(listed.part.rows > 0 || !listed.has_unconfirmed());
                let rows = shelf.read(&listed.part, &RowJson::new(&shelf.header().unwrap().columns));
                assert!(rows.ok().is_none_or(|rows| rows.len() as u64 == listed.part.rows));
            }
            true
        });
    }

    #[test]
    fn a_damaged_part_gives_the_rows_that_were_written_or_none() {
        let (folder, columns) = (tempfile::tempdir().unwrap(), columns());
        let (shelf, json) = (open(folder.path(), "").unwrap(), RowJson::new(&columns));
        let written = vec![json.read(LINE.as_bytes()).unwrap(); 3];
        Fuzzer::new([zipped(format!("{LINE}\n").repeat(3).as_bytes())]).quick_inputs(1500).run(|input| {
            let Ok(rows) = shelf.read(&write_part(folder.path(), input.bytes, 3), &json) else { return false };
            assert_eq!(rows, written);
            true
        });
    }

    #[test]
    fn an_endless_line_of_a_manifest_is_not_read_to_its_end() {
        let folder = tempfile::tempdir().unwrap();
        fs::File::create(folder.path().join("manifest.jsonl")).unwrap().set_len(4 << 30).unwrap();
        assert!(Shelf::open(folder.path().into()).err().unwrap().message.contains("not a record"));
    }

    #[test]
    fn a_part_is_read_no_further_than_one_line_past_its_rows() {
        let (folder, columns) = (tempfile::tempdir().unwrap(), columns());
        let part = write_part(folder.path(), &zipped(format!("{LINE}\n{LINE}\nunread\n").as_bytes()), 1);
        let error = open(folder.path(), "").unwrap().read(&part, &RowJson::new(&columns)).unwrap_err();
        assert!(error.message.contains("another number of rows"), "{error}");
    }
}
