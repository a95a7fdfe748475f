//! Every form that `#[worker]` accepts, run in a real worker.
// A warning in generated code would be a warning in every user's crate.
#![deny(warnings)]

mod borrows;
mod errors;
mod generics;
mod names;
mod paths;
mod signatures;
