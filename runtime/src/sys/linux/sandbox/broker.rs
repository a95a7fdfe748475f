//! The thread that answers the system calls which the filters do not let through.
//!
//! A trap in the worker would not do: it kills a thread that blocks signals, as the C library does while it
//! starts a process. The thread takes one call from each filter in turn, and never waits for a worker.

use super::Confinement;
use super::request::Request;
use super::verdict::{self, Verdict};
use crate::sync::lock;
use crate::sys::ProcessLocal;
use crate::sys::linux::fork::close_in_new_workers;
use crate::sys::linux::procfs::number_in_status;
use crate::sys::thread::{self, Role};
use crate::sys::unix::{move_above_stdio, retry};
use nix::errno::Errno;
use nix::libc;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use slab::Slab;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

struct Broker {
    epoll: Epoll,
    /// The listener of each filter, until no process has that filter any more.
    listeners: Mutex<Slab<Arc<OwnedFd>>>,
}

/// Each thread takes one of the user's process ids, and memory of the kernel's. Those that start at the same
/// moment can take a process past this number.
const MOST_THREADS: u32 = 1024;

pub(super) fn listen(listener: OwnedFd) -> io::Result<()> {
    /// With this the two sides take turns on one core. It came with Linux 6.6.
    const SYNC_WAKE_UP: libc::c_ulong = 1;
    // SAFETY: the request takes an integer.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
    let broker = Broker::running()?;
    let mut listeners = lock(&broker.listeners);
    broker
        .epoll
        .add(&listener, EpollEvent::new(EpollFlags::EPOLLIN, listeners.vacant_key() as u64))?;
    listeners.insert(listener.into());
    Ok(())
}

impl Broker {
    fn running() -> io::Result<Arc<Self>> {
        static BROKER: ProcessLocal<Mutex<Option<Arc<Broker>>>> = ProcessLocal::new();
        let mut running = lock(BROKER.get());
        if let Some(broker) = &*running {
            return Ok(broker.clone());
        }
        let epoll = Epoll(move_above_stdio(Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?.0)?);
        let broker = Arc::new(Self { epoll, listeners: Mutex::default() });
        let for_thread = broker.clone();
        thread::spawn("procworker-broker", Role::Background, move || for_thread.run())?;
        close_in_new_workers(&broker.epoll.0);
        Ok(running.insert(broker).clone())
    }

    fn run(&self) {
        let mut events = [EpollEvent::empty(); 64];
        loop {
            let count = retry(|| self.epoll.wait(&mut events, EpollTimeout::NONE));
            for event in &events[..count.expect("the epoll descriptor is open")] {
                let key = event.data() as usize;
                let listener = lock(&self.listeners)[key].clone();
                if event.events().contains(EpollFlags::EPOLLHUP) {
                    let _ = self.epoll.delete(&listener);
                    lock(&self.listeners).remove(key);
                } else if event.events().contains(EpollFlags::EPOLLIN)
                    && let Some(request) = Request::receive(&listener)
                {
                    serve(request);
                }
            }
        }
    }
}

fn serve(request: Request) {
    let thread = request.thread;
    let name = verdict::name_of(request.number);
    let process = || number_in_status(thread, "Tgid:");
    // A fork has no confinement until its parent has connected to it.
    let confinement = Confinement::of(thread).or_else(|| Confinement::of(process()?));
    let confinement = confinement.as_deref();
    let is_own_process =
        |id| matches!(signal_thread(id, thread as i32, 0), Ok(()) | Err(Errno::EPERM));
    let refusal = match verdict::decide(name, request.args, thread, is_own_process) {
        Verdict::Allow => None,
        Verdict::Print => {
            if let Some(confinement) = confinement {
                confinement.activity.fetch_add(1, SeqCst);
            }
            None
        }
        Verdict::Thread => {
            let has_room = matches!(number_in_status(thread, "Threads:"), Some(..MOST_THREADS));
            (!has_room).then_some(Errno::EAGAIN)
        }
        Verdict::Fork if confinement.is_some_and(Confinement::take_permit_to_fork) => None,
        Verdict::Group if confinement.is_some() => None,
        Verdict::SetUp if confinement.is_none_or(Confinement::may_set_up) => None,
        Verdict::Fork | Verdict::Group | Verdict::SetUp => Some(Errno::EPERM),
        Verdict::Memory => match confinement {
            Some(confinement) => return confinement.memories.serve(request),
            None => Some(Errno::EPERM),
        },
        // To let the call go on would leave time for the id to become another process's.
        Verdict::Signal { thread: other, signal } => {
            let sent = process()
                .ok_or(Errno::ESRCH)
                .and_then(|own| signal_thread(own as i32, other, signal));
            return request.finish(sent);
        }
        Verdict::Refuse(errno) => Some(errno),
        Verdict::Decline(errno) => return request.finish(Err(errno)),
    };
    let Some(errno) = refusal else { return request.allow() };
    if let Some(confinement) = confinement {
        confinement.note_refusal(name.unwrap_or("an unknown number"));
    }
    request.finish(Err(errno));
}

/// Sends `signal`, or nothing if that is zero. It fails with `ESRCH` unless `thread` is of that `process`, before
/// the kernel looks at any rights.
fn signal_thread(process: i32, thread: i32, signal: i32) -> Result<(), Errno> {
    // SAFETY: the call takes three integers.
    Errno::result(unsafe { libc::syscall(libc::SYS_tgkill, process, thread, signal) }).map(drop)
}
