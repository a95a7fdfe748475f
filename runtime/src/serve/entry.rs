//! Takes over a worker process before `main`, so that no program needs an `init()`.
#![allow(unsafe_code)]

use super::server::{Settings, serve};
use crate::error::ErrorKind;
use crate::sys::control::Tag;
use crate::sys::poller::Doorbell;
use crate::sys::report::{self, Reporter};
use crate::sys::socket::{Socket, Wait};
use crate::sys::startup::{self, Argument, Initializer};
use crate::sys::{explain, relaunch, signal};
use crate::transport::{Region, WorkerEnd};
use crate::wire::Fault;
use serde::{Deserialize, Serialize};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::{env, io, process};

/// The variable that makes a process a worker. Its socket is then on stdin.
pub(crate) const MARKER: &str = "PROCWORKER_ENTRY";

/// The first message on the socket. The memory, the doorbell and the lifeline come with it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Boot {
    pub(crate) name: String,
    pub(crate) memory_limit: Option<u64>,
    /// Whether the parent reads its stdout and stderr.
    pub(crate) captured: bool,
    pub(crate) settings: Settings,
}

#[used]
#[unsafe(link_section = ".init_array")]
static ENTRY: Initializer = enter;

/// The marker's value. It picks this entry, in a program that links two versions of the crate.
pub(crate) fn marker() -> String {
    relaunch::entry_name((&raw const ENTRY).cast())
}

unsafe extern "C" fn enter(argc: Argument, argv: Argument, envp: Argument) {
    relaunch::hold_library();
    if env::var_os(MARKER).is_none_or(|value| value != *marker()) || relaunch::is_privileged() {
        return;
    }
    // SAFETY: `main` has not begun, so no thread of the program's reads the environment.
    unsafe {
        env::remove_var(MARKER);
        relaunch::undo_preload();
    }
    signal::reset_inherited();
    let socket = Arc::new(startup::take_socket_from_stdin().unwrap_or_else(|error| {
        // A socket from another process means that the parent has died. It ends quietly.
        if error.raw_os_error().is_some() {
            eprintln!("procworker: {MARKER} is set, but no parent is on stdin ({error}); unset it");
        }
        process::exit(1)
    }));
    let (end, boot) = connect(&socket).unwrap_or_else(|error| {
        give_up(&socket, &Fault::new(ErrorKind::Spawn, explain(&error)));
    });
    // Constructors linked after this one have not run. A C++ library's statics would be empty.
    for initializer in startup::initializers_after(&ENTRY) {
        // SAFETY: this is the call that the C library would have made next.
        unsafe { initializer(argc, argv, envp) };
    }
    match serve(end, &boot.settings, true) {
        Ok(()) => process::exit(0),
        Err(corruption) => give_up(&socket, &corruption.into()),
    }
}

fn connect(socket: &Arc<Socket>) -> io::Result<(WorkerEnd, Boot)> {
    let mut buffer = [0; 1024];
    let received = socket.receive(&mut buffer, Wait::Yes)?;
    let boot: Boot = postcard::from_bytes(&buffer[..received.len]).map_err(io::Error::other)?;
    let [memory, doorbell, lifeline] = <[OwnedFd; 3]>::try_from(received.fds)
        .map_err(|_| io::Error::other("the worker has no descriptors left; raise `ulimit -n`"))?;
    // It has to stay open for as long as the process lives.
    std::mem::forget(lifeline);
    let (region, doorbell) = (Region::open(memory)?, Arc::new(Doorbell(doorbell)));
    let end =
        WorkerEnd { region: region.clone(), socket: socket.clone(), doorbell: doorbell.clone() };
    let is_closed = Box::new(move || region.is_closed());
    report::install(Reporter { socket: socket.clone(), doorbell, is_closed });
    startup::set_process_name(&boot.name);
    startup::unbuffer_c_stdout(boot.captured);
    if let Some(bytes) = boot.memory_limit {
        startup::limit_memory(bytes)?;
    }
    Ok((end, boot))
}

fn give_up(socket: &Socket, fault: &Fault) -> ! {
    let _ = socket.send(&Tag::GaveUp.with(&fault.to_bytes()), &[], Wait::No);
    process::exit(1)
}
