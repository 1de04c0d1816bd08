//! URLs, variables and files.
