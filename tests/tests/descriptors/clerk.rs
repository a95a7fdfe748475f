//! A worker that is sent descriptors, and sends them back.

use procworker::{ErrorKind, Fd, Pending, Restart, Sender, Shared, channel, worker};
use procworker_tests::*;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{PipeReader, Seek};
use std::os::fd::AsRawFd;

pub fn open() -> Fd<File> {
    Fd(File::open("/proc/self/exe").unwrap())
}

pub fn files(count: usize) -> Vec<Fd<File>> {
    (0..count).map(|_| open()).collect()
}

/// One of each thing that has descriptors: five in all.
#[derive(Serialize, Deserialize)]
pub struct Kit(Option<Fd<File>>, Shared<u8>, Sender<u8>);

impl Kit {
    pub fn new() -> Self {
        Self(tells_duplicates().then(open), Shared::zeroed(1).unwrap(), channel().unwrap().0)
    }
}

/// False on an older kernel in a sandbox, where each `Fd` has a descriptor of its own.
pub fn tells_duplicates() -> bool {
    let file = open();
    let own = libc::c_long::from(std::process::id().cast_signed());
    let fd = libc::c_long::from(file.as_raw_fd());
    // SAFETY: `F_DUPFD_QUERY` and `KCMP_FILE` take integers, and change nothing.
    unsafe {
        libc::fcntl(file.as_raw_fd(), 1027, fd) == 1
            || libc::syscall(libc::SYS_kcmp, own, own, 0usize, fd, fd) == 0
    }
}

#[worker]
pub struct Clerk(Kit);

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
pub fn clerk() -> ClerkProxy {
    ClerkProxy::new().restart(Restart::on_crash().limit(1, PATIENCE)).spawn().unwrap()
}

pub fn receive_all<T: procworker::Message>(calls: impl IntoIterator<Item = Pending<T>>) {
    for call in calls {
        drop(call.recv().unwrap());
    }
}

/// Passes descriptors both ways, restarts `bystander`, and starts another worker.
pub fn assert_unharmed(bystander: &ClerkProxy) {
    assert_eq!(bystander.positions(&bystander.open(2).unwrap()).unwrap(), [0, 0]);
    assert_eq!(bystander.exit().unwrap_err().kind(), ErrorKind::Died);
    bystander.open(1).unwrap();
    clerk();
}
