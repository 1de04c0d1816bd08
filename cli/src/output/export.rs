//! Writes every difference of a job, one line each, holding two pages at most.

use std::fs::{OpenOptions, Permissions};
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use rowcall_common::{Code, Result};
use rowcall_proto::v1::{ColumnChange, ColumnValue, Difference, DifferenceGroup, ListDifferencesRequest, Value};

use super::difference;
use super::text::printable;
use crate::client::Client;

const OWNER_ONLY: u32 = 0o600;
const CSV_HEADER: &str = "schema,table,target,kind,key,columns,source_values,target_values\n";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum LineFormat {
    Text,
    #[value(alias = "json")]
    Jsonl,
    Csv,
}

pub struct Export {
    format: LineFormat,
    sink: Box<dyn Write>,
    /// Names the sink in errors.
    name: String,
}

impl Export {
    /// Empties the file at once, so that a bad path costs no job and an earlier job's lines cannot pass for this one's.
    pub fn to_file(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let format = match path.extension().map(|extension| extension.to_ascii_lowercase()) {
            Some(extension) if extension == "jsonl" => LineFormat::Jsonl,
            Some(extension) if extension == "csv" => LineFormat::Csv,
            _ => return Err(Code::Invalid.error(format!("--diffs {name}: the name must end in .jsonl or .csv"))),
        };
        let refused = |error| Code::Invalid.error(format!("--diffs {name}: cannot write it: {error}"));
        let mut options = OpenOptions::new();
        let file = options.write(true).create(true).truncate(true).mode(OWNER_ONLY).open(path).map_err(refused)?;
        // A file that was already there has kept its mode.
        if file.metadata().map_err(refused)?.is_file() {
            file.set_permissions(Permissions::from_mode(OWNER_ONLY)).map_err(refused)?;
        }
        Ok(Self { format, sink: Box::new(file), name })
    }

    pub fn to_stdout(format: Option<LineFormat>) -> Self {
        let format = format.unwrap_or(if io::stdout().is_terminal() { LineFormat::Text } else { LineFormat::Jsonl });
        Self { format, sink: Box::new(io::stdout()), name: "standard output".into() }
    }

    pub async fn write_all(mut self, client: &Client, request: ListDifferencesRequest) -> Result<()> {
        let fetch = |page_token| {
            let (client, request) = (client.clone(), ListDifferencesRequest { page_token, ..request.clone() });
            tokio::spawn(async move { client.differences(request).await })
        };
        let mut lines = if self.format == LineFormat::Csv { CSV_HEADER.into() } else { Vec::new() };
        let mut next_page = Some(fetch(String::new()));
        while let Some(page) = next_page {
            let page = page.await.map_err(|error| Code::Internal.error(error))??;
            next_page = Some(page.next_page_token).filter(|token| !token.is_empty()).map(fetch);
            let written = (page.groups.iter())
                .try_for_each(|group| encode(self.format, group, &mut lines))
                .and_then(|()| self.sink.write_all(&lines))
                .and_then(|()| self.sink.flush());
            match written {
                Ok(()) => lines.clear(),
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
                Err(error) => return Err(Code::Storage.error(format!("cannot write {}: {error}", self.name))),
            }
        }
        Ok(())
    }
}

fn encode(format: LineFormat, group: &DifferenceGroup, out: &mut Vec<u8>) -> io::Result<()> {
    match format {
        LineFormat::Text => encode_text(group, out),
        LineFormat::Jsonl => encode_jsonl(group, out),
        LineFormat::Csv => encode_csv(group, out),
    }
}

fn encode_text(group: &DifferenceGroup, out: &mut Vec<u8>) -> io::Result<()> {
    let place = format!("{}.{}  {}", printable(&group.schema), printable(&group.table), printable(&group.target));
    for difference in &group.differences {
        writeln!(out, "{place}  {}", difference::line(difference, &group.columns, true))?;
    }
    Ok(())
}

fn encode_jsonl(group: &DifferenceGroup, out: &mut Vec<u8>) -> io::Result<()> {
    let names = Names::of(group)?;
    let [schema, table, target] = [&group.schema, &group.table, &group.target].map(serde_json::to_string);
    let target = target?;
    let start = format!(r#"{{"schema":{},"table":{},"target":{target},"kind":""#, schema?, table?);
    for difference in &group.differences {
        out.extend(start.as_bytes());
        out.extend(difference::kind(difference).as_bytes());
        out.extend(br#"","key":"#);
        names.key(out, difference)?;
        if difference::is_violation(difference) {
            write!(out, r#","rule":{target},"values":"#)?;
            names.values(out, &difference.values)?;
        } else if !difference.reason.is_empty() {
            write!(out, r#","reason":{}"#, serde_json::to_string(&difference.reason)?)?;
        } else {
            out.extend(br#","columns":"#);
            names.object(out, difference.columns.iter().map(|change| (change.column as usize, change)), json_change)?;
        }
        if !difference.versions.is_empty() {
            out.extend(br#","versions":"#);
            names.versions(out, difference)?;
        }
        out.extend(b"}\n");
    }
    Ok(())
}

fn json_change(out: &mut Vec<u8>, change: &ColumnChange) -> io::Result<()> {
    out.push(b'{');
    for (side, value) in [(r#""source"#, &change.source), (r#""target"#, &change.target)] {
        let Some(value) = value else { continue };
        out.extend(side.as_bytes());
        out.extend(b"\":");
        serde_json::to_writer(&mut *out, &value.text)?;
        if let Some(whole) = &value.shortened {
            write!(out, r#",{side}_shortened":{{"length":{},"md5":"{}"}}"#, whole.length, whole.md5)?;
        }
        out.push(b',');
    }
    if !change.hint.is_empty() {
        out.extend(br#""hint":"#);
        serde_json::to_writer(&mut *out, &change.hint)?;
    }
    close_object(out);
    Ok(())
}

/// Keys and values are JSON objects in their cells. That fits tables of any shape under one header, tells NULL from
/// '', and gives a spreadsheet nothing to run or round.
fn encode_csv(group: &DifferenceGroup, out: &mut Vec<u8>) -> io::Result<()> {
    let names = Names::of(group)?;
    let place = [&group.schema, &group.table, &group.target].map(|name| inert(name));
    let columns: Vec<_> = group.columns.iter().map(|name| inert(name)).collect();
    let mut writer = csv::Writer::from_writer(out);
    let mut record = csv::ByteRecord::new();
    let mut cells = [const { Vec::new() }; 4];
    for difference in &group.differences {
        cells.iter_mut().for_each(Vec::clear);
        let [key, changed, source, target] = &mut cells;
        names.key(key, difference)?;
        for change in &difference.columns {
            changed.extend(if changed.is_empty() { "" } else { ", " }.as_bytes());
            changed.extend(columns[change.column as usize].as_bytes());
        }
        if difference.columns.iter().any(|change| change.source.is_some()) {
            let changes = || difference.columns.iter();
            names.object(
                source,
                changes().filter_map(|c| Some((c.column as usize, c.source.as_ref()?))),
                marked_value,
            )?;
            names.object(
                target,
                changes().filter_map(|c| Some((c.column as usize, c.target.as_ref()?))),
                marked_value,
            )?;
        }
        if !difference.versions.is_empty() {
            names.versions(target, difference)?;
        }
        if difference::is_violation(difference) {
            names.values(target, &difference.values)?;
        }
        if !difference.reason.is_empty() {
            write!(target, r#"{{"reason":{}}}"#, serde_json::to_string(&difference.reason)?)?;
        }
        record.clear();
        record.extend(&place);
        record.push_field(difference::kind(difference).as_bytes());
        record.extend(&cells);
        writer.write_byte_record(&record)?;
    }
    writer.flush()
}

fn marked_value(out: &mut Vec<u8>, value: &Value) -> io::Result<()> {
    let Some(whole) = &value.shortened else { return Ok(serde_json::to_writer(out, &value.text)?) };
    let marked = format!("{}… (shortened: {} bytes, md5 {})", value.text(), whole.length, whole.md5);
    Ok(serde_json::to_writer(out, &marked)?)
}

/// A leading apostrophe keeps a spreadsheet from reading a name as a formula.
fn inert(name: &str) -> String {
    let is_formula =
        name.starts_with(char::is_whitespace) || name.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if is_formula { format!("'{name}") } else { name.to_owned() }
}

/// A group's column names, escaped once, each as `"name":`.
struct Names(Vec<String>);

impl Names {
    fn of(group: &DifferenceGroup) -> io::Result<Self> {
        group.columns.iter().map(|name| Ok(serde_json::to_string(name)? + ":")).collect::<io::Result<_>>().map(Self)
    }

    fn key(&self, out: &mut Vec<u8>, difference: &Difference) -> io::Result<()> {
        self.object(out, difference.key.iter().enumerate(), |out, value| Ok(serde_json::to_writer(out, &value.text)?))
    }

    fn versions(&self, out: &mut Vec<u8>, difference: &Difference) -> io::Result<()> {
        for (place, version) in difference.versions.iter().enumerate() {
            let (before, nodes) = (if place == 0 { '[' } else { ',' }, serde_json::to_string(&version.nodes)?);
            write!(out, r#"{before}{{"nodes":{nodes},"rows":{},"values":"#, version.rows)?;
            self.values(out, &version.values)?;
            out.push(b'}');
        }
        out.write_all(b"]")
    }

    fn values(&self, out: &mut Vec<u8>, values: &[ColumnValue]) -> io::Result<()> {
        self.object(out, values.iter().filter_map(|it| Some((it.column as usize, it.value.as_ref()?))), marked_value)
    }

    /// Each member is a column's place and what to write under its name.
    fn object<T>(
        &self,
        out: &mut Vec<u8>,
        members: impl Iterator<Item = (usize, T)>,
        write: impl Fn(&mut Vec<u8>, T) -> io::Result<()>,
    ) -> io::Result<()> {
        out.push(b'{');
        for (column, member) in members {
            out.extend(self.0[column].as_bytes());
            write(out, member)?;
            out.push(b',');
        }
        close_object(out);
        Ok(())
    }
}

fn close_object(out: &mut Vec<u8>) {
    out.pop_if(|last| *last == b',');
    out.push(b'}');
}

#[cfg(test)]
mod tests {
    use rowcall_proto::v1::Shortened;
    use rowcall_proto::v1::difference::Kind;

    use super::*;
    use crate::output::difference::tests::{changed, value};

    fn encoded(format: LineFormat, columns: [&str; 2], difference: Difference) -> String {
        let group = DifferenceGroup {
            schema: "s".into(),
            table: "=t".into(),
            target: "b".into(),
            columns: columns.map(Into::into).into(),
            key_length: difference.key.len() as u32,
            differences: vec![difference],
        };
        let mut out = Vec::new();
        encode(format, &group, &mut out).unwrap();
        String::from_utf8(out).unwrap().strip_suffix('\n').unwrap().to_owned()
    }

    #[test]
    fn a_json_key_keeps_key_order() {
        let key = vec![value(Some("a\"\n")), value(None)];
        assert_eq!(
            encoded(
                LineFormat::Jsonl,
                ["z", "a"],
                Difference { kind: Kind::Missing.into(), key, columns: vec![], ..Default::default() }
            ),
            r#"{"schema":"s","table":"=t","target":"b","kind":"missing","key":{"z":"a\"\n","a":null},"columns":{}}"#
        );
    }

    #[test]
    fn a_shortened_value_is_marked_in_both_formats() {
        let mut difference = changed(Some("ab"), None);
        difference.columns[0].source.as_mut().unwrap().shortened = Some(Shortened { length: 900, md5: "ff".into() });
        let line: serde_json::Value =
            serde_json::from_str(&encoded(LineFormat::Jsonl, ["id", "note"], difference.clone())).unwrap();
        let note =
            serde_json::json!({"source": "ab", "source_shortened": {"length": 900, "md5": "ff"}, "target": null});
        assert_eq!(line["columns"]["note"], note);
        assert!(encoded(LineFormat::Csv, ["id", "note"], difference).contains("ab… (shortened: 900 bytes, md5 ff)"));
    }

    #[test]
    fn csv_tells_null_from_empty_and_holds_no_formula() {
        assert_eq!(
            encoded(LineFormat::Csv, ["id", "@n"], changed(Some(""), None)),
            r#"s,'=t,b,changed,"{""id"":""7""}",'@n,"{""@n"":""""}","{""@n"":null}""#
        );
    }
}
