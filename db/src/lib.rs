//! The only part of rowcall that speaks SQL to users' databases: one folder a protocol, one interface.

pub mod address;
mod postgres;
mod tls;
