//! The gRPC API of rowcall.
