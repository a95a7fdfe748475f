//! Batches and supervisors, in processes and in threads.

mod batches;
mod crashes;
mod env;
mod lives;
mod map;
#[cfg(target_os = "linux")]
mod scale;
