//! Spans that cross the gRPC hop. They are built field by field, apart from the log, so that nothing else gets into
//! one: no key, no value and no server's message.

use std::collections::HashMap;

use opentelemetry::trace::{Span, SpanKind, Status, TraceContextExt, Tracer};
use opentelemetry::{Context, KeyValue, global};
use rowcall_common::shard::Outcome;
use rowcall_common::{Code, Error, Result};

use crate::code_name;

const TRACEPARENT: &str = "traceparent";

/// A span under `parent`, which is a W3C `traceparent` or else empty. With tracing off it does nothing.
/// One that is dropped before it is ended says that it was cancelled.
pub struct Traced(Context);

impl Traced {
    pub fn start(name: &'static str, kind: SpanKind, parent: &str, attributes: Vec<KeyValue>) -> Self {
        let carrier = HashMap::from([(TRACEPARENT.to_owned(), parent.to_owned())]);
        let parent = global::get_text_map_propagator(|propagator| propagator.extract(&carrier));
        let tracer = global::tracer("rowcall");
        let mut span = tracer.span_builder(name).with_kind(kind).start_with_context(&tracer, &parent);
        span.set_attributes(attributes);
        Self(parent.with_span(span))
    }

    /// Empty with tracing off.
    pub fn traceparent(&self) -> String {
        let mut carrier = HashMap::new();
        global::get_text_map_propagator(|propagator| propagator.inject_context(&self.0, &mut carrier));
        carrier.remove(TRACEPARENT).unwrap_or_default()
    }

    pub fn end(&self, attributes: impl IntoIterator<Item = KeyValue>, error: Option<&Error>) {
        let span = self.0.span();
        if !span.is_recording() {
            return;
        }
        span.set_attributes(attributes);
        if let Some(error) = error {
            span.set_attribute(KeyValue::new("error.type", code_name(error.code)));
            span.set_attributes(error.sqlstate.clone().map(|state| KeyValue::new("db.response.status_code", state)));
            span.set_status(Status::error(code_name(error.code)));
        }
        span.end();
    }

    pub fn end_attempt(&self, summary: &Summary) {
        let counts = [
            count("rowcall.source_rows", summary.source_rows),
            count("rowcall.target_rows", summary.target_rows),
            count("rowcall.missing", summary.missing),
            count("rowcall.extra", summary.extra),
            count("rowcall.changed", summary.changed),
        ];
        self.end(counts, summary.error.as_ref());
    }
}

impl Drop for Traced {
    fn drop(&mut self) {
        self.end([], Some(&Code::Cancelled.error("")));
    }
}

pub fn count(name: &'static str, number: u64) -> KeyValue {
    KeyValue::new(name, i64::try_from(number).unwrap_or(i64::MAX))
}

/// What spans, metrics and logs say of one attempt. Counts are of the targets that did not fail.
#[derive(Default)]
pub struct Summary {
    pub source_rows: u64,
    pub target_rows: u64,
    pub missing: u64,
    pub extra: u64,
    pub changed: u64,
    pub flagged: u64,
    /// The first, if several targets failed.
    pub error: Option<Error>,
}

impl Summary {
    pub fn of(outcome: &Result<Outcome>) -> Self {
        let targets = match outcome {
            Ok(outcome) => outcome.lanes.values(),
            Err(error) => return Self { error: Some(error.clone()), ..Self::default() },
        };
        let mut summary = Self::default();
        for target in targets {
            match target {
                Ok(tally) => {
                    summary.source_rows = summary.source_rows.max(tally.counts.source_rows);
                    summary.target_rows += tally.counts.target_rows;
                    summary.missing += tally.counts.missing;
                    summary.extra += tally.counts.extra;
                    summary.changed += tally.counts.changed;
                    summary.flagged += tally.counts.flagged;
                }
                Err(error) => summary.error = summary.error.or_else(|| Some(error.clone())),
            }
        }
        summary
    }

    pub fn differences(&self) -> u64 {
        self.missing + self.extra + self.changed + self.flagged
    }

    /// `ok`, or the error's code.
    pub fn outcome(&self) -> String {
        self.error.as_ref().map_or("ok".into(), |error| code_name(error.code))
    }
}
