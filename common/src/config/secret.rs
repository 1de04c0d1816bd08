//! Where a secret is kept.

use std::io::Read;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use secrecy::SecretString;
use serde::Deserialize;

use crate::{Code, Result};

/// Room for the tokens that cloud services use as passwords.
const LONGEST_PASSWORD_BYTES: usize = 16 << 10;

#[derive(Clone, Debug, PartialEq)]
pub enum SecretSource {
    Variable(String),
    File(PathBuf),
}

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Secret")]
#[serde(deny_unknown_fields)]
pub(super) struct Written {
    env: Option<String>,
    file: Option<String>,
}

impl Written {
    pub(super) fn validate(self, folder: &Path) -> Result<SecretSource> {
        let is_variable = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        match (self.env, self.file) {
            (Some(name), None) if is_variable(&name) => Ok(SecretSource::Variable(name)),
            (Some(_), None) => Err(Code::Invalid.error("env takes the name of a variable, without $ or braces")),
            (None, Some(path)) if path.starts_with("~/") => {
                Err(Code::Invalid.error("~ is not expanded; write the whole path, or one relative to this file"))
            }
            (None, Some(path)) if !path.is_empty() => Ok(SecretSource::File(folder.join(path))),
            _ => Err(Code::Invalid.error("write either {env: VARIABLE} or {file: PATH}")),
        }
    }
}

/// Reads one line. Blanks are part of a password; a byte order mark and the line's end are not.
pub fn read_password(input: impl Read) -> Result<SecretString> {
    let mut bytes = Vec::new();
    input
        .take(LONGEST_PASSWORD_BYTES as u64 + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| Code::Invalid.error(error))?;
    if bytes.len() > LONGEST_PASSWORD_BYTES {
        return Err(Code::Invalid.error(format!("a password may be at most {LONGEST_PASSWORD_BYTES} bytes long")));
    }
    let text = str::from_utf8(&bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| Code::Invalid.error("the password is not UTF-8 text; save it as UTF-8"))?;
    match text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']) {
        "" => Err(Code::Invalid.error("the password is empty")),
        lines if lines.contains(['\r', '\n']) => Err(Code::Invalid.error("give the password alone, on one line")),
        password => Ok(password.into()),
    }
}
