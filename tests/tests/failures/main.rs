//! Every way in which a worker or its host can fail, and what each is to lead to.

#[cfg(target_os = "linux")]
mod builds;
mod crashes;
#[cfg(target_os = "linux")]
mod fixtures;
mod guard;
mod host;
#[cfg(target_os = "linux")]
mod hosts;
#[cfg(unix)]
mod inheritance;
#[cfg(all(target_os = "linux", not(procworker_posix)))]
mod libraries;
mod limits;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod loading;
#[cfg(target_os = "linux")]
mod memory;
mod memory_limit;
#[cfg(all(target_os = "linux", not(procworker_posix)))]
mod no_pidfd;
mod orphans;
mod panics;
#[cfg(all(unix, any(not(target_os = "linux"), procworker_posix)))]
mod posix;
#[cfg(target_os = "linux")]
mod resources;
mod restarts;
mod risky;
mod shutdown;
#[cfg(unix)]
mod signals;
mod starting;
#[cfg(unix)]
mod suspension;
#[cfg(unix)]
mod termination;
mod transport;
mod waiting;
#[cfg(windows)]
mod windows;
#[cfg(target_os = "linux")]
mod zombies;
