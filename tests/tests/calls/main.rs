//! Calls to one healthy worker, in a process and in a thread.

mod auto_traits;
mod ledger;
mod sending;
mod sizes;
mod surroundings;
mod waiting;
