//! Workers on other machines, and groups of nodes that broadcast to each other.
#![cfg(feature = "net")]
#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux runs all tests"))]

mod builds;
mod bus;
#[cfg(target_os = "linux")]
mod faults;
mod parity;
#[cfg(target_os = "linux")]
mod security;
#[cfg(target_os = "linux")]
mod state;
mod support;
