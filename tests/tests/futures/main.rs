//! Calls and batches in async code, on both of Tokio's runtimes and on a bare executor.

mod awaiting;
mod drops;
mod env;
mod wakers;
