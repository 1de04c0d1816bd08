//! What a command left behind, read as a user's script would: none of the product's types are used.

use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

pub struct Outcome {
    /// `None` if a signal ended it.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    /// The `--diffs` file.
    pub diffs: String,
}

impl Outcome {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert!(self.status == Some(status), "wanted exit {status}, got {self}");
        self
    }

    pub fn mentions(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.mentions(text), "never mentions {text:?}: {self}");
        self
    }

    #[track_caller]
    pub fn report(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("no JSON on stdout ({error}): {self}"))
    }

    /// Checks for exit 2, and for `cause` in one of the report's errors.
    #[track_caller]
    pub fn fails_with(self, cause: &str) -> Self {
        let report = self.report();
        let mut parts = report["results"].as_array().unwrap().iter().chain([&report]);
        let is_named = parts.any(|part| part["error"]["message"].as_str().is_some_and(|text| text.contains(cause)));
        assert!(is_named && report["verdict"] == "incomplete", "wanted an error that says {cause:?}, got {self}");
        self.exits(2)
    }

    pub fn job(&self) -> String {
        self.report()["job"].as_str().unwrap().into()
    }

    pub fn results(&self) -> Vec<Value> {
        self.report()["results"].as_array().unwrap().clone()
    }

    /// One text field of every result.
    pub fn each(&self, field: &str) -> Vec<String> {
        self.results().iter().map(|result| result[field].as_str().unwrap().into()).collect()
    }

    /// One count, summed over the results.
    pub fn total(&self, field: &str) -> u64 {
        self.results().iter().map(|result| result[field].as_u64().unwrap()).sum()
    }

    /// The verdict and results, less when they were read and what was written meanwhile:
    /// what two runs on the same data must agree on.
    pub fn findings(&self) -> (Value, Vec<Value>) {
        let mut results = self.results();
        for result in &mut results {
            result.as_object_mut().unwrap().retain(|field, _| !field.starts_with("read_") && field != "source_written");
        }
        (self.report()["verdict"].clone(), results)
    }

    pub fn differences(&self) -> Vec<Difference> {
        parse_differences(&self.diffs)
    }

    /// Each difference as `kind key`, sorted.
    pub fn listed(&self) -> Vec<String> {
        let mut lines: Vec<_> = self.differences().iter().map(|it| format!("{} {}", it.kind, it.key_text())).collect();
        lines.sort();
        lines
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stdout = self.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
        write!(f, "exit {:?}\nstdout: {stdout:.3000}\nstderr: {:.3000}", self.status, self.stderr)
    }
}

#[derive(Debug, PartialEq, Deserialize)]
pub struct Difference {
    pub table: String,
    pub target: String,
    pub kind: String,
    #[serde(deserialize_with = "in_written_order")]
    pub key: Vec<(String, Option<String>)>,
    #[serde(default)]
    pub columns: Map<String, Value>,
    /// Why an archive left the row.
    #[serde(default)]
    pub reason: String,
}

impl Difference {
    /// The key's parts, joined by `|`.
    pub fn key_text(&self) -> String {
        self.key.iter().map(|(_, part)| part.as_deref().unwrap_or("<null>")).collect::<Vec<_>>().join("|")
    }
}

/// Sorted by table, target and key.
pub fn parse_differences(lines: &str) -> Vec<Difference> {
    let parse = |line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error} in {line:.500}"));
    let mut differences: Vec<Difference> = lines.lines().map(parse).collect();
    differences.sort_by(|a, b| (&a.table, &a.target, &a.key, &a.kind).cmp(&(&b.table, &b.target, &b.key, &b.kind)));
    differences
}

fn in_written_order<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<(String, Option<String>)>, D::Error> {
    struct Entries;

    impl<'de> Visitor<'de> for Entries {
        type Value = Vec<(String, Option<String>)>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object of strings and nulls")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).collect()
        }
    }

    deserializer.deserialize_map(Entries)
}
