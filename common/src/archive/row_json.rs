//! A row as one JSON object, whose values are strings or null, in the text that PostgreSQL prints in UTC.

use std::borrow::Cow;
use std::collections::HashMap;

use jiff::tz::TimeZone;

use crate::row::take_cell;
use crate::schema::Column;
use crate::value::Value;
use crate::{Code, Result};

pub struct RowJson<'a> {
    columns: &'a [Column],
    /// Each as `"name":`.
    names: Vec<String>,
}

impl<'a> RowJson<'a> {
    pub fn new(columns: &'a [Column]) -> Self {
        Self { columns, names: columns.iter().map(|column| format!("{}:", serde_json::json!(column.name))).collect() }
    }

    /// A byte of text that is not UTF-8 is written as `\xNN`, which does not read back the same.
    pub fn write(&self, mut row: &[u8], out: &mut Vec<u8>) -> Result<()> {
        for (place, (column, name)) in self.columns.iter().zip(&self.names).enumerate() {
            out.push(if place == 0 { b'{' } else { b',' });
            out.extend_from_slice(name.as_bytes());
            // That widens a 4-byte float, whose own shortest digits would read back as another number.
            let value = Value::convert(take_cell(&mut row)?, &column.kind, &column.kind, &TimeZone::UTC)?;
            serde_json::to_writer(&mut *out, &value.as_ref().and_then(Value::text))
                .map_err(|error| Code::Internal.error(error))?;
        }
        out.push(b'}');
        Ok(())
    }

    /// Its errors quote no value.
    pub fn read(&self, line: &[u8]) -> Result<Vec<u8>> {
        let damaged = |what: &str| Code::Invalid.error(format!("a line {what}"));
        let object: HashMap<Cow<str>, Option<Cow<str>>> =
            serde_json::from_slice(line).map_err(|_| damaged("is not a JSON object of strings and nulls"))?;
        let mut row = Vec::with_capacity(line.len());
        for Column { name, kind, .. } in self.columns {
            let text = object.get(name.as_str()).ok_or_else(|| damaged(&format!("lacks {name}")))?;
            let value = text.as_deref().map_or(Ok(Value::Null), |text| Value::parse(kind, text));
            value.map_err(|_| damaged(&format!("has no valid {name}")))?.encode(&mut row);
        }
        Ok(row)
    }
}
