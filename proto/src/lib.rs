//! The gRPC API of rowcall, and conversions between its messages and the domain's types.

mod access;
mod error;
mod field;
mod literal;
mod preview;
mod registry;
mod report;
mod results;
mod schedules;
mod spec;
mod tally;
pub mod trace;

pub use access::{Connection, Credential, Role};
pub use error::{code_name, error, root_cause, status, status_as};

#[allow(clippy::large_enum_variant)]
pub mod v1 {
    tonic::include_proto!("rowcall.v1");
}

/// The limit on one message. Keys are never shortened, and a keyless table's key is its whole row.
pub const MAX_MESSAGE_BYTES: usize = 256 << 20;

/// The encoded `FileDescriptorSet` of every service.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");
