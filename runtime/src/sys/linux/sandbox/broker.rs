//! The thread that answers the system calls which the filters do not let through.
//!
//! A trap in the worker would not do: it kills a thread that blocks signals, as the C library does while it
//! starts a process. The thread takes one call from each filter in turn, so a flood delays no other worker.

use super::Confinement;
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
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::{io, mem};

/// Each thread takes one of the user's process ids, and memory of the kernel's.
const MOST_THREADS: u32 = 1024;

/// One call that waits for its answer.
struct Request {
    listener: RawFd,
    notice: libc::seccomp_notif,
}

enum Answer {
    GoOn,
    Value(i64),
}

/// Takes over the `listener` of a filter, and closes it once no process has that filter.
pub(super) fn listen(listener: OwnedFd) -> io::Result<()> {
    /// With this the two sides take turns on one core. It came with Linux 6.6.
    const SYNC_WAKE_UP: libc::c_ulong = 1;
    // SAFETY: the request takes an integer.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
    let event = EpollEvent::new(EpollFlags::EPOLLIN, listener.as_raw_fd() as u64);
    start()?.add(&listener, event)?;
    // From here on it is the thread's.
    let _ = listener.into_raw_fd();
    Ok(())
}

fn start() -> io::Result<Arc<Epoll>> {
    static EPOLL: ProcessLocal<Mutex<Option<Arc<Epoll>>>> = ProcessLocal::new();
    let mut started = lock(EPOLL.get());
    if let Some(epoll) = &*started {
        return Ok(epoll.clone());
    }
    let epoll = Arc::new(Epoll(move_above_stdio(Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?.0)?));
    let for_thread = epoll.clone();
    thread::spawn("procworker-broker", Role::Background, move || run(&for_thread))?;
    close_in_new_workers(&epoll.0);
    Ok(started.insert(epoll).clone())
}

fn run(epoll: &Epoll) {
    let mut events = [EpollEvent::empty(); 64];
    loop {
        let count = retry(|| epoll.wait(&mut events, EpollTimeout::NONE));
        for event in &events[..count.expect("the epoll descriptor is open")] {
            let listener = event.data() as RawFd;
            if event.events().contains(EpollFlags::EPOLLHUP) {
                // SAFETY: `listen` has left it to this thread, and epoll names it no more after this.
                let listener = unsafe { OwnedFd::from_raw_fd(listener) };
                let _ = epoll.delete(&listener);
            } else if event.events().contains(EpollFlags::EPOLLIN)
                && let Some(request) = Request::receive(listener)
            {
                request.serve();
            }
        }
    }
}

impl Request {
    /// `None` if a signal has interrupted the call meanwhile.
    fn receive(listener: RawFd) -> Option<Self> {
        // SAFETY: the struct holds only integers, and the kernel wants them zero.
        let mut notice: libc::seccomp_notif = unsafe { mem::zeroed() };
        // SAFETY: the request writes one such struct.
        let code = unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notice) };
        (code == 0).then_some(Self { listener, notice })
    }

    fn serve(&self) {
        let libc::seccomp_notif { pid: thread, data, .. } = self.notice;
        let name = verdict::name_of(data.nr);
        let refuse = |errno| {
            if let Some(confinement) = self.confinement() {
                confinement.note_refusal(name.unwrap_or("an unknown number"));
            }
            Err(errno)
        };
        let answer =
            match verdict::decide(name, data.args[0], thread, |id| is_in_process(thread, id)) {
                Verdict::Allow => Ok(Answer::GoOn),
                Verdict::Print => {
                    if let Some(confinement) = self.confinement() {
                        confinement.activity.fetch_add(1, SeqCst);
                    }
                    Ok(Answer::GoOn)
                }
                Verdict::Thread => match number_in_status(thread, "Threads:") {
                    Some(..MOST_THREADS) => Ok(Answer::GoOn),
                    _ => refuse(Errno::EAGAIN),
                },
                Verdict::Fork if self.take_permit_to_fork() => Ok(Answer::GoOn),
                Verdict::Fork => refuse(Errno::EPERM),
                Verdict::Memory => self.give_memory(),
                Verdict::Refuse(errno) => refuse(errno),
                Verdict::Decline(errno) => Err(errno),
            };
        self.answer(answer);
    }

    /// That of the caller's process. A fork has none until its parent has connected to it.
    fn confinement(&self) -> Option<Arc<Confinement>> {
        let thread = self.notice.pid;
        Confinement::of(thread).or_else(|| Confinement::of(number_in_status(thread, "Tgid:")?))
    }

    fn take_permit_to_fork(&self) -> bool {
        self.confinement().is_some_and(|confinement| {
            confinement.forks.fetch_update(SeqCst, SeqCst, |forks| forks.checked_sub(1)).is_ok()
        })
    }

    fn give_memory(&self) -> Result<Answer, Errno> {
        let memory = self.confinement().ok_or(Errno::EPERM)?.memories.create();
        let memory = memory.map_err(|error| Errno::try_from(error).unwrap_or(Errno::ENOMEM))?;
        let gift = libc::seccomp_notif_addfd {
            id: self.notice.id,
            flags: 0,
            srcfd: memory.as_raw_fd().cast_unsigned(),
            newfd: 0,
            newfd_flags: libc::O_CLOEXEC.cast_unsigned(),
        };
        // SAFETY: the request reads one such struct.
        let number = unsafe { libc::ioctl(self.listener, libc::SECCOMP_IOCTL_NOTIF_ADDFD, &gift) };
        Ok(Answer::Value(Errno::result(number)?.into()))
    }

    /// It has no effect if the call has been interrupted meanwhile.
    fn answer(&self, answer: Result<Answer, Errno>) {
        let mut response =
            libc::seccomp_notif_resp { id: self.notice.id, val: 0, error: 0, flags: 0 };
        match answer {
            Ok(Answer::GoOn) => response.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
            Ok(Answer::Value(value)) => response.val = value,
            Err(errno) => response.error = -(errno as i32),
        }
        // SAFETY: the request takes one such struct.
        unsafe { libc::ioctl(self.listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) };
    }
}

fn is_in_process(thread: u32, process: i32) -> bool {
    // SAFETY: the call takes three integers, and sends no signal if the last is zero.
    let outcome = Errno::result(unsafe { libc::syscall(libc::SYS_tgkill, process, thread, 0) });
    // The kernel looks for the thread first. This process may have given up its rights since the launch.
    matches!(outcome, Ok(_) | Err(Errno::EPERM))
}
