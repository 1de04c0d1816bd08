//! Plans, dispatches and stores jobs, and serves the API.
