//! State that survives a crash, its recycling, and a standby.

mod account;
mod crashes;
mod forms;
mod groups;
mod hooks;
mod intervals;
mod keeping;
mod panics;
mod recycling;
mod reloading;
mod standby;
