//! A worker has no descriptor of its parent's but those that it was given.

use crate::risky::*;
use procworker::Func;
use procworker_tests::*;
use std::fs::File;
use std::net::TcpListener;
use std::os::fd::{AsRawFd, RawFd};

/// Clears close-on-exec, as a C library or systemd's socket activation leaves it.
fn leave_inheritable(fd: &impl AsRawFd) {
    // SAFETY: the call takes integers.
    assert_eq!(unsafe { libc::fcntl(fd.as_raw_fd(), libc::F_SETFD, 0) }, 0);
}

fn is_open(fd: RawFd) -> bool {
    // SAFETY: the call takes integers, and changes nothing.
    unsafe { libc::fcntl(fd, libc::F_GETFD) >= 0 }
}

#[test]
fn a_port_and_a_lock_are_free_once_the_parent_has_closed_them() {
    isolated(|()| {
        let scratch = Scratch::new("inherited-lock");
        let path = scratch.0.join("lock");
        let locked = File::create(&path).unwrap();
        locked.lock().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        leave_inheritable(&locked);
        leave_inheritable(&listener);

        let _pool = RiskyProxy::new().pool(2).spawn().unwrap();
        drop((locked, listener));
        File::open(path).unwrap().try_lock().unwrap();
        TcpListener::bind(address).unwrap();
    });
}

#[test]
fn a_descriptor_far_above_all_others_is_closed_too() {
    const HIGH: RawFd = 250;
    isolated(|()| {
        // SAFETY: the call takes integers, and nothing else has that number.
        assert_eq!(unsafe { libc::dup2(libc::STDIN_FILENO, HIGH) }, HIGH);
        risky().run(Func::new(|()| assert!(!is_open(HIGH)))).unwrap();
    });
}

#[cfg(not(target_vendor = "apple"))]
#[test]
fn what_an_initializer_has_opened_stays_open() {
    use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

    static OPENED: AtomicI32 = AtomicI32::new(-1);
    /// It runs ahead of procworker's own entry.
    #[used]
    #[unsafe(link_section = ".init_array.00200")]
    static OPEN_EARLY: extern "C" fn() = {
        extern "C" fn open_early() {
            if std::env::var_os("FAILURES_TEST_OPEN_EARLY").is_some() {
                // SAFETY: the path is a C string.
                OPENED.store(unsafe { libc::open(c"/dev/zero".as_ptr(), libc::O_RDONLY) }, Relaxed);
            }
        }
        open_early
    };

    let read = Func::new(|()| {
        let mut bytes = [1u8; 4];
        // SAFETY: the call writes at most that many bytes.
        unsafe { libc::read(OPENED.load(Relaxed), bytes.as_mut_ptr().cast(), bytes.len()) };
        assert_eq!(bytes, [0; 4]);
    });
    RiskyProxy::new().env("FAILURES_TEST_OPEN_EARLY", "1").spawn().unwrap().run(read).unwrap();
}
