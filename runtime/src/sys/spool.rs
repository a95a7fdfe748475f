//! Shared memory used as a file, for data that is written once, read once and given back.

use super::retry;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::uio;
use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;

/// Writes all of `bytes` at `offset`. The file grows to hold them.
pub(crate) fn write_at(file: &OwnedFd, mut bytes: &[u8], mut offset: u64) -> io::Result<()> {
    while !bytes.is_empty() {
        let count = retry(|| uio::pwrite(file, bytes, offset as _))?;
        (bytes, offset) = (&bytes[count..], offset + count as u64);
    }
    Ok(())
}

/// Fills `buffer` from `offset`.
pub(crate) fn read_at(file: &OwnedFd, mut buffer: &mut [u8], mut offset: u64) -> io::Result<()> {
    while !buffer.is_empty() {
        match retry(|| uio::pread(file, buffer, offset as _))? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => (buffer, offset) = (&mut buffer[count..], offset + count as u64),
        }
    }
    Ok(())
}

/// Frees the pages in `range`, which then read as zeroes.
pub(crate) fn release(file: &OwnedFd, range: Range<u64>) -> io::Result<()> {
    let hole = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
    retry(|| fallocate(file, hole, range.start as _, (range.end - range.start) as _))
}
