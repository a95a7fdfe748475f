//! Learns from a job that its memory limit has refused an allocation. Rust then aborts, for which
//! Windows runs no handler, so the worker cannot report it.

use super::Resource;
use super::object::{check, own};
use std::os::windows::io::AsRawHandle;
use std::time::{Duration, Instant};
use std::{io, ptr};
use windows_sys::Win32::Foundation::INVALID_HANDLE_VALUE;
use windows_sys::Win32::System::IO::{CreateIoCompletionPort, GetQueuedCompletionStatus};
use windows_sys::Win32::System::JobObjects::{
    JOBOBJECT_ASSOCIATE_COMPLETION_PORT, JobObjectAssociateCompletionPortInformation,
    SetInformationJobObject,
};

#[derive(Debug)]
pub(super) struct Refusals {
    port: Resource,
    /// When this process learned of the latest refusal.
    latest: Option<Instant>,
}

/// A worker that has lived on for longer has got over the refusal.
const RECENT: Duration = Duration::from_secs(1);
const JOB_OBJECT_MSG_PROCESS_MEMORY_LIMIT: u32 = 9;

impl Refusals {
    pub(super) fn of(job: &Resource) -> io::Result<Self> {
        // SAFETY: the handle is new.
        let port =
            unsafe { own(CreateIoCompletionPort(INVALID_HANDLE_VALUE, ptr::null_mut(), 0, 1)) }?;
        let association = JOBOBJECT_ASSOCIATE_COMPLETION_PORT {
            CompletionKey: ptr::null_mut(),
            CompletionPort: port.as_raw_handle(),
        };
        let class = JobObjectAssociateCompletionPortInformation;
        let from = (&raw const association).cast();
        let size = size_of_val(&association) as u32;
        // SAFETY: the call is told the size of what it reads.
        check(unsafe { SetInformationJobObject(job.as_raw_handle(), class, from, size) })?;
        Ok(Self { port, latest: None })
    }

    /// Takes in the job's messages. True if the process `id` has just been refused memory.
    pub(super) fn has_recent(&mut self, id: u32) -> bool {
        let port = self.port.as_raw_handle();
        let mut message = 0;
        let mut key = 0;
        // A job puts the id of the process in place of this pointer.
        let mut process = ptr::null_mut();
        // SAFETY: the call writes these three values, and does not wait.
        while unsafe { GetQueuedCompletionStatus(port, &mut message, &mut key, &mut process, 0) }
            != 0
        {
            if message == JOB_OBJECT_MSG_PROCESS_MEMORY_LIMIT && process.addr() == id as usize {
                self.latest = Some(Instant::now());
            }
        }
        self.latest.is_some_and(|moment| moment.elapsed() < RECENT)
    }
}
