//! Objects, callbacks and `&mut` arguments, for every kind of worker.
// A warning in generated code would be a warning in every user's crate.
#![deny(warnings)]

mod callbacks;
mod calls;
mod deadlocks;
mod dropping;
mod library;
mod lives;
mod out_parameters;
mod own_thread;
mod passing;
