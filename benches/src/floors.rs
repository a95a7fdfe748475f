//! The bare mechanisms, with no framing, codec or care for failure.

use std::fs::File;
use std::hint::{black_box, spin_loop};
use std::io::{IoSlice, IoSliceMut, Read, Write};
use std::num::NonZeroUsize;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use meter::{Result, Turn, check, work};
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous};
use nix::sys::socket::{AddressFamily, ControlMessage, ControlMessageOwned, MsgFlags, SockFlag};
use nix::sys::socket::{SockType, recvmsg, sendmsg, socketpair};

pub const SOCKET: &str = "a socket pair";

/// Sends 16 bytes to each of `count` processes over a Unix socket, then reads every echo.
pub fn sockets(count: usize, pause: Duration) -> Result<Turn> {
    let mut workers = Vec::new();
    for _ in 0..count {
        let (near, mut far) = UnixStream::pair()?;
        let child = meter::fork(move || {
            let mut message = [0; 16];
            loop {
                far.read_exact(&mut message)?;
                far.write_all(&message)?;
            }
        })?;
        workers.push((child, near));
    }
    let mut number = 0u128;
    let mut reply = [0; 16];
    meter::repeat_after(pause, || {
        number += 1;
        for (_, socket) in &mut workers {
            socket.write_all(&number.to_ne_bytes())?;
        }
        for (_, socket) in &mut workers {
            socket.read_exact(&mut reply)?;
            check(reply == number.to_ne_bytes())?;
        }
        Ok(())
    })
}

/// Sends 16 bytes to a process that passes them on to another, and passes the echo back.
pub fn two_hops() -> Result<Turn> {
    fn exchange(socket: &mut UnixStream, message: &mut [u8; 16]) -> Result {
        socket.write_all(message)?;
        Ok(socket.read_exact(message)?)
    }
    let (mut caller, mut inward) = UnixStream::pair()?;
    let (mut onward, mut far) = UnixStream::pair()?;
    let mut message = [0; 16];
    let _echo = meter::fork(move || {
        far.read_exact(&mut message)?;
        loop {
            exchange(&mut far, &mut message)?;
        }
    })?;
    let _relay = meter::fork(move || {
        inward.read_exact(&mut message)?;
        loop {
            exchange(&mut onward, &mut message)?;
            exchange(&mut inward, &mut message)?;
        }
    })?;
    let mut number = 0u128;
    meter::repeat(|| {
        number += 1;
        message = number.to_ne_bytes();
        exchange(&mut caller, &mut message)?;
        check(message == number.to_ne_bytes())
    })
}

/// One direction of the ping-pong, on cache lines of its own.
#[repr(align(128))]
struct Slot {
    number: AtomicU64,
    message: [AtomicU64; 2],
}

impl Slot {
    fn send(&self, number: u64, message: [u64; 2]) {
        for (word, value) in self.message.iter().zip(message) {
            word.store(value, Relaxed);
        }
        self.number.store(number, Release);
    }

    fn recv(&self, number: u64) -> [u64; 2] {
        while self.number.load(Acquire) != number {
            spin_loop();
        }
        self.message.each_ref().map(|word| word.load(Relaxed))
    }
}

/// Passes 16 bytes there and back through shared memory, with both sides spinning for ever.
pub fn ping_pong() -> Result<Turn> {
    ping_pong_with(|| Ok(()), || Ok(()), || Ok(()))
}

/// As [`ping_pong`], while the caller passes a file over a socket, and the other side takes and closes it.
pub fn passing_a_file(file: &File) -> Result<Turn> {
    let flags = SockFlag::empty();
    let (near, far) = socketpair(AddressFamily::Unix, SockType::SeqPacket, None, flags)?;
    let send = || {
        let rights = [ControlMessage::ScmRights(&[file.as_raw_fd()])];
        sendmsg::<()>(near.as_raw_fd(), &[IoSlice::new(&[0])], &rights, MsgFlags::empty(), None)?;
        Ok(())
    };
    let mut space = nix::cmsg_space!(RawFd);
    let take = || {
        let mut byte = [0];
        let mut data = [IoSliceMut::new(&mut byte)];
        let message =
            recvmsg::<()>(far.as_raw_fd(), &mut data, Some(&mut space), MsgFlags::empty())?;
        match message.cmsgs()?.next() {
            Some(ControlMessageOwned::ScmRights(files)) => Ok(nix::unistd::close(files[0])?),
            _ => Err("no file came".into()),
        }
    };
    ping_pong_with(send, take, || Ok(()))
}

/// As [`ping_pong`], while the other side writes `line` to one of two pipes. After the echo the caller reads that one, and
/// finds the other empty.
pub fn printing(line: &str) -> Result<Turn> {
    let (mut reader, mut writer) = std::io::pipe()?;
    let (silent, _unused) = nix::unistd::pipe2(OFlag::O_NONBLOCK)?;
    let mut buffer = [0; 256];
    ping_pong_with(
        || Ok(()),
        || Ok(writer.write_all(line.as_bytes())?),
        || {
            check(reader.read(&mut buffer)? == line.len())?;
            check(nix::unistd::read(&silent, &mut buffer) == Err(Errno::EAGAIN))
        },
    )
}

/// In each round the caller runs `before`, the other process `between`, and the caller `after`.
fn ping_pong_with(
    mut before: impl FnMut() -> Result,
    mut between: impl FnMut() -> Result,
    mut after: impl FnMut() -> Result,
) -> Result<Turn> {
    let size = const { NonZeroUsize::new(size_of::<[Slot; 2]>()).unwrap() };
    let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
    // SAFETY: the mapping is new, page-aligned and never unmapped, and zeroes are valid atomics.
    let [ping, pong] = unsafe {
        mmap_anonymous(None, size, access, MapFlags::MAP_SHARED)?.cast::<[Slot; 2]>().as_ref()
    };
    let _child = meter::fork(|| {
        for number in 1..u64::MAX {
            let message = ping.recv(number);
            between()?;
            pong.send(number, message);
        }
        Ok(())
    })?;
    let mut number = 0;
    meter::repeat(|| {
        number += 1;
        before()?;
        ping.send(number, [number; 2]);
        check(pong.recv(number) == [number; 2])?;
        after()
    })
}

/// Copies `size` bytes between two buffers that are already mapped.
pub fn memcpy(size: usize) -> Result<Turn> {
    let from = work::bytes(size);
    let mut to = work::bytes(size);
    meter::repeat(|| {
        black_box(&mut to).copy_from_slice(black_box(&from));
        Ok(())
    })
}
