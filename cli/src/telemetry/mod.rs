//! Where this process's logs, traces and metrics go.

pub mod logs;
pub mod metrics;
pub mod traces;
