//! What is queued costs few descriptors, and a lack of them strikes only the one who asks for more.
//!
//! Linux counts the descriptors in unread messages against one *quota* for each user but root. These
//! tests use it up, so they have a program to themselves and run one at a time.
#![cfg(all(target_os = "linux", not(procworker_posix)))]

use procworker::{ErrorKind, Fd, Pending, Restart, Sender, Shared, channel, worker};
use procworker_tests::*;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{self, PipeReader, Seek, SeekFrom};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixDatagram;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, PoisonError};
use std::thread;

const LIMIT: usize = 1024;

/// Runs `body` in a process of an ordinary user with the usual limit.
fn as_a_user(body: fn(())) {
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
struct Hog {
    _unread: UnixDatagram,
    taken: usize,
}

impl Hog {
    fn new() -> Self {
        #[repr(C)]
        struct Rights(libc::cmsghdr, [RawFd; 8]);
        let ((sender, unread), file) = (UnixDatagram::pair().unwrap(), open());
        sender.set_nonblocking(true).unwrap();
        // SAFETY: zeroes are valid for both headers, which point only to `rights` and `data`.
        let send = || unsafe {
            let mut rights = Rights(std::mem::zeroed(), [file.as_raw_fd(); 8]);
            rights.0.cmsg_len = size_of::<Rights>() as _;
            (rights.0.cmsg_level, rights.0.cmsg_type) = (libc::SOL_SOCKET, libc::SCM_RIGHTS);
            let mut data = libc::iovec { iov_base: (&raw mut rights).cast(), iov_len: 1 };
            let mut header: libc::msghdr = std::mem::zeroed();
            (header.msg_iov, header.msg_iovlen) = (&raw mut data, 1);
            header.msg_control = (&raw mut rights).cast();
            header.msg_controllen = size_of::<Rights>() as _;
            libc::sendmsg(sender.as_raw_fd(), &header, 0) == 1
        };
        let taken = 8 * (0..).take_while(|_| send()).count();
        assert_eq!(io::Error::last_os_error().raw_os_error(), Some(libc::ETOOMANYREFS));
        Self { _unread: unread, taken }
    }
}

fn open() -> Fd<File> {
    Fd(File::open("/proc/self/exe").unwrap())
}

fn files(count: usize) -> Vec<Fd<File>> {
    (0..count).map(|_| open()).collect()
}

fn duplicates(files: &[Fd<File>]) -> Vec<Fd<File>> {
    files.iter().map(|file| Fd(file.try_clone().unwrap())).collect()
}

/// One of each thing that has descriptors: five in all.
#[derive(Serialize, Deserialize)]
struct Kit(Option<Fd<File>>, Shared<u8>, Sender<u8>);

impl Kit {
    fn new() -> Self {
        Self(tells_duplicates().then(open), Shared::zeroed(1).unwrap(), channel().unwrap().0)
    }
}

/// False on an older kernel in a sandbox, where each `Fd` has a descriptor of its own.
fn tells_duplicates() -> bool {
    let (file, own) = (open(), libc::c_long::from(std::process::id().cast_signed()));
    let fd = libc::c_long::from(file.as_raw_fd());
    // SAFETY: `F_DUPFD_QUERY` and `KCMP_FILE` take integers, and change nothing.
    unsafe {
        libc::fcntl(file.as_raw_fd(), 1027, fd) == 1
            || libc::syscall(libc::SYS_kcmp, own, own, 0usize, fd, fd) == 0
    }
}

#[worker]
struct Clerk(Kit);

#[worker]
impl Clerk {
    pub fn new() -> Self {
        Self(Kit::new())
    }
    pub fn wait(&self, gate: Fd<PipeReader>) {
        pass(gate.0);
    }
    pub fn take(&self, _kit: &Kit) {}
    pub fn kit(&self) -> &Kit {
        &self.0
    }
    pub fn positions(&self, files: &[Fd<File>]) -> Vec<u64> {
        files.iter().map(|file| (&file.0).stream_position().unwrap()).collect()
    }
    pub fn open(&self, count: usize) -> Vec<Fd<File>> {
        files(count)
    }
    pub fn exit(&self) {
        std::process::exit(1);
    }
}

/// It may crash once, and has one attempt to start again.
fn clerk() -> ClerkProxy {
    ClerkProxy::new().restart(Restart::on_crash().limit(1, PATIENCE)).spawn().unwrap()
}

fn receive_all<T: procworker::Message>(calls: impl IntoIterator<Item = Pending<T>>) {
    calls.into_iter().for_each(|call| drop(call.recv().unwrap()));
}

/// Passes descriptors both ways, restarts `bystander`, and starts another worker.
fn assert_unharmed(bystander: &ClerkProxy) {
    assert_eq!(bystander.positions(&bystander.open(2).unwrap()).unwrap(), [0, 0]);
    assert_eq!(bystander.exit().unwrap_err().kind(), ErrorKind::Died);
    bystander.open(1).unwrap();
    clerk();
}

#[test]
fn queued_calls_share_one_descriptor_for_each_thing() {
    as_a_user(|()| {
        for spec in [ClerkProxy::new(), ClerkProxy::new().in_thread()] {
            let (busy, kit, (gate, opener)) = (spec.spawn().unwrap(), Kit::new(), gate());
            busy.send().wait(Fd(gate)).detach();
            let before = count("fd");
            let calls: Vec<_> = (0..5000).map(|_| busy.send().take(&kit)).collect();
            // A worker on a thread makes its own copy of the gate in this process.
            assert!(count("fd") <= before + 2);
            drop(opener);
            receive_all(calls);
        }
    });
}

#[test]
fn unreceived_replies_share_one_descriptor_for_each_thing() {
    as_a_user(|()| {
        let clerk = clerk();
        let before = count("fd");
        let calls: Vec<_> = (0..5000).map(|_| clerk.send().kit()).collect();
        clerk.open(0).unwrap();
        assert!(count("fd") <= before + 5);
        receive_all(calls);
        assert_eq!(count("fd"), before);
    });
}

#[test]
fn two_openings_of_one_file_stay_apart_and_duplicates_stay_together() {
    as_a_user(|()| {
        let (clerk, mut some) = (clerk(), files(3));
        for (position, file) in (0..).zip(&mut some) {
            file.seek(SeekFrom::Start(position)).unwrap();
        }
        some.extend(duplicates(&some[1..]));
        assert_eq!(clerk.positions(&some).unwrap(), [0, 1, 2, 1, 2]);
    });
}

#[test]
fn calls_queued_for_busy_workers_take_none_of_the_quota() {
    as_a_user(|()| {
        let (bystander, busy, (gate, opener)) = (clerk(), [(); 16].map(|()| clerk()), gate());
        let (some, free) = (files(if tells_duplicates() { 100 } else { 8 }), Hog::new().taken);
        let calls = busy.each_ref().map(|clerk| {
            clerk.send().wait(Fd(gate.try_clone().unwrap())).detach();
            [(); 4].map(|()| clerk.send().positions(&some))
        });
        eventually("the workers have their gates", || Hog::new().taken >= free);
        assert_unharmed(&bystander);
        drop(opener);
        receive_all(calls.into_iter().flatten());
    });
}

#[test]
fn replies_that_nobody_waits_for_take_none_of_the_quota() {
    as_a_user(|()| {
        let (clerk, free) = (clerk(), Hog::new().taken);
        let before = count("fd");
        let calls = [(); 3].map(|()| clerk.send().open(100));
        eventually("the caller has them", || count("fd") == before + 300);
        assert!(Hog::new().taken >= free);
        receive_all(calls);
    });
}

#[test]
fn many_workers_may_pass_more_than_the_quota_at_once() {
    as_a_user(|()| {
        let clerks = [(); 12].map(|()| clerk());
        let some = files(if tells_duplicates() { 200 } else { 120 });
        let pids = clerks.each_ref().map(|clerk| clerk.handle().pid().unwrap());
        pids.into_iter().for_each(freeze);
        let calls = clerks.each_ref().map(|clerk| clerk.send().positions(&some));
        pids.into_iter().for_each(thaw);
        receive_all(calls);
    });
}

#[test]
fn unreceived_replies_leave_descriptors_for_other_workers() {
    as_a_user(|()| {
        let (bystander, clerk) = (clerk(), clerk());
        let calls: Vec<_> = (0..2 * LIMIT).map(|_| clerk.send().open(1)).collect();
        clerk.open(0).unwrap();
        assert_eq!(bystander.exit().unwrap_err().kind(), ErrorKind::Died);
        bystander.open(0).unwrap();
        let errors: Vec<_> = calls.into_iter().filter_map(|call| call.recv().err()).collect();
        assert!((LIMIT..LIMIT + 100).contains(&errors.len()), "{}", errors.len());
        for error in errors {
            assert_eq!((error.kind(), error.state_lost()), (ErrorKind::Codec, false));
            assert!(error.to_string().contains("no descriptors are left"), "{error}");
        }
        clerk.open(1).unwrap();
    });
}

#[test]
fn queued_calls_leave_descriptors_for_other_workers() {
    as_a_user(|()| {
        let (bystander, busy, (gate, opener)) = (clerk(), clerk(), gate());
        busy.send().wait(Fd(gate)).detach();
        let calls: Vec<_> = (0..LIMIT).map(|_| busy.send().positions(&files(1))).collect();
        assert_eq!(bystander.exit().unwrap_err().kind(), ErrorKind::Died);
        bystander.open(0).unwrap();
        drop(opener);
        let errors: Vec<_> = calls.into_iter().filter_map(|call| call.recv().err()).collect();
        assert!((1..100).contains(&errors.len()), "{}", errors.len());
        assert!(errors[0].to_string().contains("no descriptors are left"), "{}", errors[0]);
    });
}

#[test]
fn a_value_in_a_channel_takes_one_of_the_quota_for_each_thing() {
    as_a_user(|()| {
        let ((sender, receiver), buffer) = (channel().unwrap(), Shared::<u8>::zeroed(1).unwrap());
        let free = Hog::new().taken;
        (0..8).for_each(|_| sender.send(vec![buffer.clone(); 100]).unwrap());
        assert!(Hog::new().taken >= free - 8);
        assert!(receiver.try_iter().map(|buffers| buffers.len()).eq([100; 8]));
    });
}

#[test]
fn a_channels_sender_waits_before_it_has_used_up_the_quota() {
    as_a_user(|()| {
        let (bystander, (sender, receiver)) = (clerk(), channel().unwrap());
        let sent = &AtomicUsize::new(0);
        thread::scope(|scope| {
            let receiver = receiver;
            scope.spawn(move || {
                for _ in 0..20 {
                    sender.send(files(100)).unwrap();
                    sent.fetch_add(1, SeqCst);
                }
            });
            eventually("it has a backlog", || sent.load(SeqCst) >= 7);
            assert_unharmed(&bystander);
            let (other, its_receiver) = channel().unwrap();
            other.send(open()).unwrap();
            its_receiver.recv().unwrap();
            assert!(sent.load(SeqCst) <= 8);
            assert_eq!(receiver.iter().count(), 20);
        });
    });
}

#[test]
fn all_that_passes_descriptors_waits_while_another_program_has_the_quota() {
    as_a_user(|()| {
        let ([asked, told, crashed], (sender, receiver)) =
            ([(); 3].map(|()| clerk()), channel().unwrap());
        let hog = Hog::new();
        let (reply, request) = (asked.send().open(1), told.send().positions(&files(1)));
        let sending = thread::spawn(move || sender.send(open()));
        crashed.exit().unwrap_err();
        let restart = crashed.send().open(0);
        assert!(!reply.wait(ms(200)) && !request.wait(ms(1)) && !restart.wait(ms(1)));
        drop(hog);
        receive_all([reply, restart]);
        request.recv().unwrap();
        sending.join().unwrap().unwrap();
        receiver.recv().unwrap();
    });
}

#[test]
fn a_quota_that_stays_used_up_fails_only_what_passes_descriptors() {
    as_a_user(|()| {
        let ([asked, told], (sender, _receiver)) = ([(); 2].map(|()| clerk()), channel().unwrap());
        // The wait is longer than this, and is not the workers' doing.
        let limit = ms(2500);
        let hog = Hog::new();
        // Those behind the first do not each wait their own time.
        let replies = [(); 50].map(|()| asked.with_timeout(limit).send().open(1));
        let requests = [(); 50].map(|()| told.with_timeout(limit).send().positions(&files(1)));
        let spawning = thread::spawn(|| ClerkProxy::new().spawn().unwrap_err());
        let mut errors = vec![sender.send(open()).unwrap_err(), spawning.join().unwrap()];
        errors.extend(replies.map(|call| call.recv_timeout(PATIENCE).unwrap_err()));
        errors.extend(requests.map(|call| call.recv_timeout(PATIENCE).unwrap_err()));
        for error in errors {
            assert!(error.to_string().contains("this user's unreceived messages"), "{error}");
            assert!(!error.state_lost());
        }
        asked.open(0).unwrap();
        drop(hog);
        [asked, told].iter().for_each(assert_unharmed);
    });
}
