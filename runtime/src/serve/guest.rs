//! Lets other threads use the objects of a worker's loop.
//!
//! They share a service of their own, to which the loop exports those objects. Its link is a *guest* of the
//! loop, which serves it between the calls of its own caller.

use super::home::{self, Local};
use super::incoming::{Callee, Incoming};
use super::server::{Server, Settings, drop_quietly, served_id};
use crate::error::{Error, ErrorKind, Result};
use crate::sync::lock;
use crate::transport::{Replies, WorkerEnd};
use crate::wire::{Fault, ObjectId};
use std::any::Any;
use std::sync::{Arc, Mutex, Weak};
use std::{fmt, mem};

/// What other threads leave for a worker's loop.
pub(crate) struct Mailbox {
    /// A fork puts its own loop here, so that the objects which it has inherited can be reached.
    addressee: Mutex<Addressee>,
    /// The controller of the service that the other threads share, for as long as any of them uses it.
    pub(crate) controller: Mutex<Option<Weak<dyn Any + Send + Sync>>>,
    /// The letters that the loop has not read. `None` once the loop has ended.
    mail: Mutex<Option<Vec<Letter>>>,
}

/// The loop that reads a mailbox.
struct Addressee {
    /// The [`Settings::id`] of its worker.
    worker: u64,
    replies: Arc<Replies>,
}

/// One thing for the loop to do.
pub(crate) enum Letter {
    /// Serve this link.
    Arrival(Box<Arrival>),
    /// Keep an object for a guest, which knows it by this id.
    Export(ObjectId, Arc<Local>),
    /// Drop the object with this key, whose last proxy was dropped on another thread.
    Drop(usize),
}

pub(crate) struct Arrival {
    pub(crate) end: WorkerEnd,
    pub(crate) settings: Settings,
    pub(crate) farewell: Farewell,
}

/// Tells a guest's caller, when it is dropped, that the guest is served no more.
pub(crate) struct Farewell(pub(crate) Box<dyn Fn(Fault) + Send>);

/// The guests of one loop. There are several only while one takes another's place.
pub(super) struct Guests {
    mailbox: Arc<Mailbox>,
    present: Vec<(Server, Farewell)>,
}

/// The most requests that a guest is served, before the loop's own caller has a turn.
const TURN: usize = 64;

impl Mailbox {
    /// Has the loop look at its mail and at its guests.
    pub(crate) fn ring(&self) {
        lock(&self.addressee).replies.add_chore();
    }

    /// The [`Settings::id`] of its worker.
    pub(crate) fn worker(&self) -> u64 {
        lock(&self.addressee).worker
    }

    pub(crate) fn post(&self, letter: Letter) {
        let mut mail = lock(&self.mail);
        if let Some(letters) = &mut *mail {
            letters.push(letter);
            self.ring();
        }
        // The lock must go before a letter that was turned away. That letter may hold the last proxy of an
        // object, whose drop posts another letter.
        drop(mail);
    }
}

impl Guests {
    /// Makes this thread's objects those of the loop that answers on `replies`.
    pub(super) fn open(replies: Arc<Replies>) -> Self {
        let addressee = Addressee { worker: served_id(), replies };
        let mailbox = match home::mailbox() {
            Some(inherited) => {
                *lock(&inherited.addressee) = addressee;
                *lock(&inherited.controller) = None;
                inherited
            }
            None => Arc::new(Mailbox {
                addressee: addressee.into(),
                controller: Mutex::default(),
                mail: Mutex::new(Some(Vec::new())),
            }),
        };
        home::open(mailbox.clone());
        Self { mailbox, present: Vec::new() }
    }

    pub(super) fn serve(&mut self) {
        self.read_mail();
        for (mut server, farewell) in mem::take(&mut self.present) {
            // A request may name an export that was posted just before it.
            let Some(served) = server.serve_waiting(TURN, || self.read_mail()) else {
                self.read_mail();
                server.end_visit();
                continue;
            };
            if served == TURN {
                self.mailbox.ring();
            }
            self.present.push((server, farewell));
        }
    }

    fn read_mail(&mut self) {
        let letters = lock(&self.mailbox.mail).as_mut().map(mem::take).unwrap_or_default();
        for letter in letters {
            match letter {
                Letter::Arrival(arrival) => {
                    let server = Server::for_guest(arrival.end, arrival.settings, Box::new(Nobody));
                    self.present.push((server, arrival.farewell));
                }
                Letter::Export(id, object) => home::export(id, object.twin()),
                Letter::Drop(key) => drop_quietly(|| home::remove(key)),
            }
        }
    }

    /// In a fork: forgets the guests, whose links are the origin's.
    pub(super) fn leave_to_origin(self) {
        mem::forget(self.present);
    }

    /// Sends all guests away, and admits no more.
    pub(super) fn close(&mut self) {
        let mail = lock(&self.mailbox.mail).take();
        drop(mail);
        self.present.clear();
    }
}

/// What a guest has in place of the worker's struct.
struct Nobody;

impl Callee for Nobody {
    fn serve(&mut self, _: &mut Incoming<'_>) -> Result<()> {
        Err(Error::new(ErrorKind::Protocol, "the call names no object"))
    }
}

impl Drop for Farewell {
    fn drop(&mut self) {
        self.0(Fault::new(ErrorKind::Died, "the worker that held the object has ended"));
    }
}

impl fmt::Debug for Mailbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mailbox").finish_non_exhaustive()
    }
}
