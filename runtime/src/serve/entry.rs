//! Takes over a worker process before `main`, so that no program needs an `init()`.
#![allow(unsafe_code)]

use super::server::{Settings, serve};
use crate::error::ErrorKind;
use crate::sys::report::Tag;
use crate::sys::{self, Control, Doorbell, Entry, Setup, SharedMemory, Takeover, Verdicts};
use crate::transport::{Region, WorkerEnd};
use crate::wire::Fault;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::task::Wake;
use std::{io, process};

/// The first message from the parent. The resources of `Process::tie` come with it, and last of all
/// the region's.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Boot {
    pub(crate) setup: Setup,
    pub(crate) memory_limit: Option<u64>,
    /// The id of the region's memory.
    pub(crate) region: u64,
    pub(crate) settings: Settings,
}

sys::entry_point!(ENTRY, enter);

pub(crate) fn entry() -> &'static Entry {
    &ENTRY
}

fn enter(takeover: Takeover) {
    let control = takeover.control().clone();
    let (end, settings) = connect(&takeover).unwrap_or_else(|error| {
        give_up(&control, &Fault::new(ErrorKind::Spawn, sys::explain(&error)));
    });
    takeover.finish_loading();
    match serve(end, &settings, true) {
        Ok(()) => sys::exit_normally(),
        Err(corruption) => give_up(&control, &corruption.into()),
    }
}

fn connect(takeover: &Takeover) -> io::Result<(WorkerEnd, Settings)> {
    let mut buffer = [0; 1024];
    let mut received = takeover.receive_first(&mut buffer)?;
    let boot: Boot = postcard::from_bytes(&buffer[..received.len]).map_err(io::Error::other)?;
    let memory =
        received.resources.pop().filter(|_| received.resources.len() == Doorbell::RESOURCES);
    let resource = memory.ok_or_else(|| io::Error::other(sys::OUT_OF_RESOURCES))?.into();
    let region = Region::open(&SharedMemory { id: boot.region, resource })?;
    if let Some(bytes) = boot.memory_limit {
        sys::note_memory_limit(bytes);
    }
    let doorbell = takeover.set_up(&boot.setup, received.resources, Box::new(region.clone()))?;
    Ok((WorkerEnd::new(region, takeover.control().clone(), doorbell.into()), boot.settings))
}

fn give_up(control: &Control, fault: &Fault) -> ! {
    let _ = control.send(&Tag::GaveUp.with(&fault.to_bytes()), &[]);
    process::exit(1)
}

impl Verdicts for Region {
    fn is_given_up(&self) -> bool {
        self.is_closed()
    }

    fn is_terminated(&self) -> bool {
        self.has_termination()
    }
}

impl Wake for Doorbell {
    fn wake(self: Arc<Self>) {
        self.ring();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.ring();
    }
}
