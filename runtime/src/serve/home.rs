//! The objects that live on one thread.
//!
//! An object is not `Send`, so it stays in its thread's table, and its proxies hold only a [`Local`]. If a
//! worker's loop runs on that thread, other threads reach the object through the loop's [`Mailbox`].
//!
//! The user's code never runs while the table is borrowed.

use super::guest::{Letter, Mailbox};
use super::local_stream::LocalStream;
use super::object::Room;
use super::table::Table;
use crate::error::{Error, Result};
use crate::wire::ObjectId;
use slab::Slab;
use std::any::Any;
use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::mem;
use std::rc::{Rc, Weak};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

/// The right to a slot in a thread's table. Only its drop frees the slot, so its key never leads to another tenant.
#[derive(Debug)]
pub(crate) struct Local {
    key: usize,
    thread: u64,
    pub(crate) mailbox: Option<Arc<Mailbox>>,
    /// The way by which other threads reach the object, made when the first one wants to. It holds a
    /// [twin](Self::twin) of this right.
    pub(crate) visit: OnceLock<Box<dyn Any + Send + Sync>>,
}

#[derive(Default)]
struct Home {
    slots: Slab<Slot>,
    /// How many tenants there have been.
    arrivals: u64,
    /// The loop's own caller, and its guests.
    holders: Vec<Holder>,
    mailbox: Option<Arc<Mailbox>>,
    /// The tenants up to this arrival were made before a fork, and are its origin's to drop.
    inherited: u64,
}

#[derive(Clone)]
struct Slot {
    /// `None` once the tenant has been evicted.
    tenant: Option<Tenant>,
    /// The tenant's place in the order of arrival, by which the newest is dropped first.
    arrival: u64,
}

/// What a table can hold.
#[derive(Clone)]
pub(super) enum Tenant {
    Object(Rc<Room>),
    Stream(Rc<LocalStream>),
}

/// A caller that has been given objects.
struct Holder {
    /// The number by which that caller knows this life.
    life: u64,
    exports: Table<Export>,
}

/// An object that a caller has been given.
struct Export {
    local: Arc<Local>,
    /// The room that `local` leads to. Keeping it here saves each call a second lookup.
    room: Weak<Room>,
}

/// An empty table keeps at most this many slots.
const MOST_KEPT: usize = 1024;

thread_local! {
    static HOME: RefCell<Home> = RefCell::default();
    /// Zero until the thread has had an object.
    static THREAD: Cell<u64> = const { Cell::new(0) };
}

impl Local {
    pub(super) fn new(tenant: Tenant) -> Arc<Self> {
        static NEXT_THREAD: AtomicU64 = AtomicU64::new(1);
        if THREAD.get() == 0 {
            THREAD.set(NEXT_THREAD.fetch_add(1, Relaxed));
        }
        HOME.with_borrow_mut(|home| {
            home.arrivals += 1;
            home.add(Slot { tenant: Some(tenant), arrival: home.arrivals })
        })
    }

    /// Another right to the same tenant, which must be of this thread. If a [visit](Self::visit) held the
    /// original, the two would keep each other for ever.
    pub(super) fn twin(&self) -> Arc<Self> {
        HOME.with_borrow_mut(|home| home.add(home.slots[self.key].clone()))
    }

    /// The object of an export of this thread's.
    pub(crate) fn of_export(id: ObjectId) -> Option<Arc<Self>> {
        HOME.with_borrow(|home| Some(home.export(id)?.local.clone()))
    }

    /// Whether it lives on this thread.
    #[inline]
    pub(crate) fn is_here(&self) -> bool {
        self.thread == THREAD.get()
    }

    #[inline]
    pub(super) fn room(&self) -> Result<Rc<Room>> {
        let Tenant::Object(room) = self.tenant()? else { unreachable!("a stream has no proxy") };
        Ok(room)
    }

    pub(super) fn stream(&self) -> Result<Rc<LocalStream>> {
        let Tenant::Stream(stream) = self.tenant()? else { unreachable!("an object has no items") };
        Ok(stream)
    }

    #[inline]
    fn tenant(&self) -> Result<Tenant> {
        if !self.is_here() {
            return Err(Error::config(
                "the object lives on another thread, and is not `Send`; use it on the thread that made it",
            ));
        }
        let tenant = HOME.try_with(|home| home.borrow().slots[self.key].tenant.clone());
        tenant.ok().flatten().ok_or_else(|| {
            Error::config("the object has been dropped, since its worker or its thread is ending")
        })
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        if self.is_here() {
            remove(self.key);
        } else if let Some(mailbox) = &self.mailbox {
            mailbox.post(Letter::Drop(self.key));
        }
    }
}

impl Home {
    #[inline(always)]
    fn add(&mut self, slot: Slot) -> Arc<Local> {
        let key = self.slots.insert(slot);
        Arc::new(Local {
            key,
            thread: THREAD.get(),
            mailbox: self.mailbox.clone(),
            visit: OnceLock::new(),
        })
    }

    #[inline]
    fn export(&self, id: ObjectId) -> Option<&Export> {
        self.holders[self.index_of(id.life)?].exports.get(id.number)
    }

    /// Where the holder of this `life` is.
    #[inline]
    fn index_of(&self, life: u64) -> Option<usize> {
        self.holders.iter().position(|holder| holder.life == life)
    }

    /// The keys of the slots whose tenants are this process's to drop, the newest first.
    fn occupied(&self) -> Vec<usize> {
        let is_ours = |slot: &Slot| slot.tenant.is_some() && slot.arrival > self.inherited;
        let occupied = self.slots.iter().filter(|(_, slot)| is_ours(slot));
        let mut keys = Vec::from_iter(occupied.map(|(key, _)| key));
        keys.sort_unstable_by_key(|key| Reverse(self.slots[*key].arrival));
        keys
    }
}

/// Frees the slot of a [`Local`] that has been dropped, and drops its tenant.
pub(super) fn remove(key: usize) {
    let tenant = HOME.try_with(|home| {
        let slots = &mut home.borrow_mut().slots;
        let slot = slots.remove(key);
        if slots.is_empty() && slots.capacity() > MOST_KEPT {
            *slots = Slab::new();
        }
        slot.tenant
    });
    drop(tenant);
}

/// Takes note that a worker's loop runs on this thread.
pub(super) fn open(mailbox: Arc<Mailbox>) {
    HOME.with_borrow_mut(|home| home.mailbox = Some(mailbox));
}

/// The mailbox of the loop that has run on this thread, if any. A fork finds that of its origin here.
pub(super) fn mailbox() -> Option<Arc<Mailbox>> {
    HOME.with_borrow(|home| home.mailbox.clone())
}

/// In a fork: sees to it that only the user's code drops an object that was there before.
pub(super) fn leave_to_origin() {
    HOME.with_borrow_mut(|home| {
        mem::forget(mem::take(&mut home.holders));
        home.inherited = home.arrivals;
    });
}

/// Keeps an object of this thread for the caller that is given this `id`.
pub(super) fn export(id: ObjectId, local: Arc<Local>) {
    let Ok(room) = local.room() else { return };
    let export = Export { local, room: Rc::downgrade(&room) };
    HOME.with_borrow_mut(|home| {
        let index = home.index_of(id.life).unwrap_or(home.holders.len());
        if index == home.holders.len() {
            home.holders.push(Holder { life: id.life, exports: Table::default() });
        }
        home.holders[index].exports.insert(id.number, export);
    });
}

#[inline]
pub(super) fn exported(id: ObjectId) -> Option<Rc<Room>> {
    HOME.with_borrow(|home| home.export(id)?.room.upgrade())
}

/// Undoes [`export`].
pub(super) fn unexport(id: ObjectId) {
    let export = HOME.with_borrow_mut(|home| {
        let index = home.index_of(id.life)?;
        home.holders[index].exports.remove(id.number)
    });
    drop(export);
}

/// Forgets the caller of this `life`, and gives the exports that it still had.
pub(super) fn dismiss(life: u64) -> impl Iterator<Item = Arc<Local>> {
    let holder = HOME.with_borrow_mut(|home| Some(home.holders.remove(home.index_of(life)?)));
    holder.into_iter().flat_map(|holder| holder.exports.into_values()).map(|export| export.local)
}

/// Drops every object, the newest first, since that may need those which it was made from.
pub(super) fn evict_all() {
    // A drop may make further objects, which go in the next round.
    while let keys = HOME.with_borrow(Home::occupied)
        && !keys.is_empty()
    {
        for key in keys {
            drop(HOME.with_borrow_mut(|home| home.slots.get_mut(key)?.tenant.take()));
        }
    }
    drop(HOME.with_borrow_mut(|home| mem::take(&mut home.holders)));
}

/// Sees to it that no object's `Drop` ever runs.
pub(super) fn forget_all() {
    HOME.with_borrow_mut(|home| {
        for (_, slot) in &mut home.slots {
            mem::forget(slot.tenant.take());
        }
    });
}
