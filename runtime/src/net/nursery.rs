//! Keeps the forks that a remote has asked for on a host, until it starts each as a worker.

use super::protocol::ForkTicket;
use crate::launch::{Claimed, LaunchConfig, Launcher, Link, claim_fork, link_fork};
use crate::monitor::Watch;
use crate::sync::lock;
use crate::sys::unique_number;
use crate::wire::{Fault, Frame, Kind, Packet};
use crate::{Error, ErrorKind, Result};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

/// The forks of one remote. Dropping it kills them.
pub(super) struct Nursery {
    circuit: u64,
    /// The most forks that may wait at once.
    most: usize,
    waiting: Mutex<HashMap<u64, Arc<Waiting>>>,
}

/// Launches one worker, from a process that is there already.
#[derive(Debug)]
struct Waiting(Mutex<Option<Claimed>>);

impl Nursery {
    pub(super) fn new(circuit: u64, most: usize) -> Self {
        Self { circuit, most, waiting: Mutex::default() }
    }

    /// Takes charge of the fork that a worker's `reply` tells of. Gives the answer for the remote.
    pub(super) fn admit(&self, reply: &Packet) -> Frame {
        match claim_fork(reply).and_then(|fork| self.keep(Waiting(Mutex::new(Some(fork))))) {
            Ok(ticket) => Frame::new(
                Kind::Reply,
                postcard::to_stdvec(&ticket).expect("it is plain data").into(),
            ),
            Err(error) => Fault::from(error).to_frame(),
        }
    }

    fn keep(&self, fork: Waiting) -> Result<ForkTicket> {
        let mut waiting = lock(&self.waiting);
        if waiting.len() >= self.most {
            let cause = format!("the host has reached its `max_workers` of {}", self.most);
            return Err(Error::new(ErrorKind::Unreachable, cause));
        }
        let number = unique_number();
        waiting.insert(number, fork.into());
        Ok(ForkTicket { circuit: self.circuit, number })
    }

    /// What launches the fork with this [`ForkTicket::number`].
    pub(super) fn take(&self, number: u64) -> Result<Arc<dyn Launcher>> {
        let fork = lock(&self.waiting).remove(&number);
        Ok(fork.ok_or_else(|| Error::new(ErrorKind::Protocol, "the host has no such fork"))?)
    }
}

impl Launcher for Waiting {
    fn launch(&self, config: &LaunchConfig, watch: Watch) -> Result<Box<dyn Link>> {
        let fork = lock(&self.0).take().expect("a relay launches once");
        link_fork(fork, config, watch)
    }
}
