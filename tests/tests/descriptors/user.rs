//! An ordinary user, whose limits hold, and a way to use up its quota.

use crate::clerk::open;
use std::io::{self};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixDatagram;
use std::sync::{Mutex, PoisonError};

pub const LIMIT: usize = 1024;

/// Runs `body` in a process of an ordinary user with the usual limit.
pub fn as_a_user(body: fn(())) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let task = procworker::spawn(procworker::Func::new(body), |body| {
        let limit = libc::rlimit { rlim_cur: LIMIT as _, rlim_max: LIMIT as _ };
        // Root becomes a user that no other program is. Anyone else is refused, and stays who it is.
        let user = 61_000 + std::process::id() % 4000;
        // SAFETY: the calls take a live `rlimit`, and an integer.
        unsafe {
            assert_eq!(libc::setrlimit(libc::RLIMIT_NOFILE, &limit), 0);
            libc::setuid(user);
        }
        body.call(());
    });
    task.unwrap().join().unwrap();
}

/// Takes all that is left of the quota, as another program might, until it is dropped.
pub struct Hog {
    _unread: UnixDatagram,
    pub taken: usize,
}

impl Hog {
    pub fn new() -> Self {
        #[repr(C)]
        struct Rights(libc::cmsghdr, [RawFd; 8]);
        let (sender, unread) = UnixDatagram::pair().unwrap();
        let file = open();
        sender.set_nonblocking(true).unwrap();
        // SAFETY: zeroes are valid for both headers, which point only to `rights` and `data`.
        let send = || unsafe {
            let mut rights = Rights(std::mem::zeroed(), [file.as_raw_fd(); 8]);
            rights.0.cmsg_len = size_of::<Rights>() as _;
            rights.0.cmsg_level = libc::SOL_SOCKET;
            rights.0.cmsg_type = libc::SCM_RIGHTS;
            let mut data = libc::iovec { iov_base: (&raw mut rights).cast(), iov_len: 1 };
            let mut header: libc::msghdr = std::mem::zeroed();
            header.msg_iov = &raw mut data;
            header.msg_iovlen = 1;
            header.msg_control = (&raw mut rights).cast();
            header.msg_controllen = size_of::<Rights>() as _;
            libc::sendmsg(sender.as_raw_fd(), &header, 0) == 1
        };
        let taken = 8 * (0..).take_while(|_| send()).count();
        assert_eq!(io::Error::last_os_error().raw_os_error(), Some(libc::ETOOMANYREFS));
        Self { _unread: unread, taken }
    }
}
