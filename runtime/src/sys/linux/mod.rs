//! What Linux does better than `unix/posix/`, under the same names.

mod confine;
mod cpu_alarm;
mod descriptors;
pub(crate) mod fork;
mod held;
mod link_map;
mod memory;
mod pidfd;
mod procfs;
mod reactor;
mod relaunch;
#[cfg(all(feature = "sandbox", any(target_arch = "x86_64", target_arch = "aarch64")))]
pub(super) mod sandbox;
mod scheduling;
mod tether;

pub(crate) use confine::confine;
pub(crate) use cpu_alarm::CpuAlarm;
pub(super) use descriptors::{
    Anchor, RECEIVING, close_on_exec, is_duplicate, message_sockets, pipe_capacity,
};
pub(crate) use memory::prefer_huge_pages;
pub(super) use memory::{
    LARGEST_MEMORY, MEMORY_GROWS, create_memory, create_sealed_memory, hide_from_forks,
};
pub(super) use procfs::request_stack;
pub(crate) use procfs::{is_exiting, pid_namespace, start_time};
pub(crate) use reactor::Reactor;
pub(crate) use relaunch::own_library;
pub(super) use relaunch::{is_privileged, library_has_moved, library_identity, relaunch};
pub(super) use relaunch::{remember_program, undo_preload};
pub(crate) use scheduling::{Scheduling, run_on};
pub(crate) use tether::Doorbell;
pub(super) use tether::{Tether, apply, control_socket};

use nix::libc::{self, c_int, siginfo_t};
use std::time::Duration;

/// How long after others have seen a process's sockets close [`is_exiting`] may still be false.
pub(crate) const EXIT_LAG: Duration = Duration::ZERO;

/// The directory that has an entry for each descriptor of this process.
#[cfg(feature = "net")]
pub(super) const DESCRIPTORS: &str = "/proc/self/fd";

/// In the handler: whether this thread is to give its stack. The parent aims at the main thread.
pub(super) fn takes_stack_request(info: &siginfo_t, _main: usize) -> bool {
    info.si_code == libc::SI_TKILL
}

/// Signals that a program is unlikely to want, best first. Programs take these from the lowest up.
pub(super) fn spare_signals() -> impl Iterator<Item = c_int> {
    (libc::SIGRTMIN()..=libc::SIGRTMAX()).rev()
}
