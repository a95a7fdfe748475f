//! Workers that are forked from a template, or from each other.
// A warning in generated code would be a warning in every user's crate.
#![deny(warnings)]

#[cfg(all(target_os = "linux", not(procworker_posix)))]
mod branches;
#[cfg(all(target_os = "linux", not(procworker_posix)))]
mod endings;
mod everywhere;
#[cfg(all(target_os = "linux", not(procworker_posix)))]
mod inheritance;
mod model;
#[cfg(all(target_os = "linux", not(procworker_posix)))]
mod options;
