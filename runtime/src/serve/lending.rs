//! Tells a worker's caller while others use a worker that this process has spawned.
//!
//! Such a worker ends with this process, so the caller must not replace this one meanwhile. A proxy
//! counts once it has been *given out*: in an answer, or in a call to a worker of another process. One that
//! goes only to this process's own workers does not.

use crate::sync::lock;
use crate::sys::ProcessLocal;
use crate::transport::Replies;
use crate::wire::{Packet, ProxyMark};
use std::collections::HashSet;
use std::sync::{Arc, Mutex};

/// The loans that this process has made, by their ids.
#[derive(Default)]
struct Loans {
    /// The way to the caller, if this process is a worker.
    replies: Option<Arc<Replies>>,
    open: HashSet<u64>,
    given_out: HashSet<u64>,
}

static LOANS: ProcessLocal<Mutex<Loans>> = ProcessLocal::new();

/// Stands for one loan of this process, for as long as that has holders.
pub(crate) struct OpenLoan(u64);

impl OpenLoan {
    pub(crate) fn new(id: u64) -> Self {
        lock(LOANS.get()).open.insert(id);
        Self(id)
    }
}

impl Drop for OpenLoan {
    fn drop(&mut self) {
        let mut loans = lock(LOANS.get());
        loans.open.remove(&self.0);
        if loans.given_out.remove(&self.0) {
            loans.tell_caller();
        }
    }
}

impl Loans {
    fn tell_caller(&self) {
        if let Some(replies) = &self.replies {
            replies.set_lending(!self.given_out.is_empty());
        }
    }
}

pub(super) fn install(replies: &Arc<Replies>) {
    lock(LOANS.get()).replies = Some(replies.clone());
}

/// Takes note of the proxies in a `packet` that is about to go to another process than a child.
#[inline]
pub(crate) fn give_out(packet: &Packet) {
    #[inline(never)]
    fn give_out_each(packet: &Packet) {
        for mark in packet.attachments().iter().filter(|mark| mark.is_of::<ProxyMark>()) {
            let id = mark.words[0];
            let mut loans = lock(LOANS.get());
            if loans.open.contains(&id) && loans.given_out.insert(id) {
                loans.tell_caller();
            }
        }
    }
    if packet.extras.is_some() {
        give_out_each(packet);
    }
}
