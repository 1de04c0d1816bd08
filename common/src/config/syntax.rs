//! Strict YAML. The parser's own messages quote the input, so none is passed on.

use std::io::Read;

use serde::de::DeserializeOwned;
use serde_saphyr::Error as Fault;

use crate::{Code, Result, names};

const CONFIG_FORMS: &str = "write a list as [a, b], a database as NAME: {url: URL}, a schedule as {cron: \"0 2 * * *\"}, \
    and a password or a channel's URL as {env: VARIABLE} or {file: PATH}";

pub fn parse<T: DeserializeOwned>(yaml: impl Read) -> Result<T> {
    read(yaml, false, CONFIG_FORMS)
}

/// Only `true` and `false` are booleans, since a column may be called `y` or `no`. `forms` advises on a misshapen value.
pub fn parse_strictly<T: DeserializeOwned>(yaml: &str, forms: &str) -> Result<T> {
    read(yaml.as_bytes(), true, forms)
}

fn read<T: DeserializeOwned>(yaml: impl Read, strict: bool, forms: &str) -> Result<T> {
    let options =
        serde_saphyr::options! { with_snippet: false, reject_unsupported_tags: true, strict_booleans: strict };
    serde_saphyr::from_reader_with_options(yaml, options).map_err(|fault| {
        let error = Code::Invalid.error(advice(fault.original_error(), forms));
        match fault.location() {
            Some(location) => super::at_line(location.line(), error),
            None => error,
        }
    })
}

fn advice(fault: &Fault, forms: &str) -> String {
    match fault {
        Fault::SerdeUnknownField { field, expected, .. } => {
            let known = expected.join(", ");
            match names::nearest(field, expected.iter().map(|key| (*key, key))) {
                Some(key) => format!("unknown key; did you mean {key}? The keys here are: {known}"),
                None => format!("unknown key; check its indentation. The keys here are: {known}"),
            }
        }
        Fault::SerdeUnknownVariant { expected, .. } => format!("unknown value; write one of: {}", expected.join(", ")),
        Fault::InvalidScalar { ty: "u32" | "u64", .. } => "write a whole number, in digits alone".into(),
        Fault::SerdeMissingField { field, .. } => format!("the key {field} is missing; add it"),
        Fault::DuplicateMappingKey { .. } => "this key is given twice; remove one".into(),
        Fault::InvalidScalar { ty: "boolean", .. } => "write true or false, without quotes".into(),
        Fault::NullIntoString { .. } => "the value is missing; give one, or remove the key".into(),
        Fault::Unexpected { .. } | Fault::SerdeInvalidType { .. } | Fault::InvalidScalar { .. } => {
                        format!("the value has the wrong form; {forms}, with a plain space (not a no-break one) after each colon")
        }
Fault::MultipleDocuments { .. } => "a second document starts here; remove the --- before it".into(),
        Fault::Budget { .. } => "the file is too large or too deeply nested".into(),
        Fault::IOError { cause } if cause.raw_os_error().is_some() => format!("cannot be read: {cause}"),
        Fault::IOError { .. } | Fault::InvalidUtf8Input => "this is not UTF-8 text; save the file as UTF-8".into(),
        // The parser blames a tab on the value before it.
        _ => "this line or the next is not valid YAML; indent with plain spaces and no tabs, put a space after each \
              key's colon, and put single quotes around a value that holds \": \" or a backslash, or starts with a symbol"
            .into(),
    }
}
