//! End-to-end tests: the real binary against real servers. docs/testing.md describes the harness.

mod alerts;
mod bad_input;
mod cases;
mod cluster;
mod connections;
mod faults;
mod jobs;
mod live;
mod load;
mod mysql;
mod opengauss;
mod pages;
mod pgbouncer;
mod properties;
mod recovery;
mod registry;
mod repair;
mod reports;
mod schedules;
mod security;
mod support;
mod tables;
mod telemetry;
mod tls;
mod types;
mod whole;
