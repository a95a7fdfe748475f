//! The objects that live on one thread.
//!
//! An object is not `Send`, so it stays in its thread's table, and its proxies hold only a [`Local`]. If a
//! worker's loop runs on that thread, other threads reach the object through the loop's [`Mailbox`].
//!
//! The user's code never runs while the table is borrowed.

use super::guest::{Letter, Mailbox};
use super::object::Room;
use crate::error::{Error, Result};
use crate::wire::ObjectId;
use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::mem;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The right to something in a thread's table. Dropping it drops that.
#[derive(Debug)]
pub(crate) struct Local {
    key: u64,
    thread: u64,
    pub(crate) mailbox: Option<Arc<Mailbox>>,
}

#[derive(Default)]
struct Home {
    /// Objects and their open streams, oldest first.
    tenants: BTreeMap<u64, Rc<dyn Tenant>>,
    exports: BTreeMap<ObjectId, Export>,
    mailbox: Option<Arc<Mailbox>>,
}

/// What a table can hold.
pub(super) trait Tenant: Any {
    /// Drops the user's value now, whoever else still refers to this.
    fn evict(&self);
}

/// An object that a caller has been given.
struct Export {
    local: Arc<Local>,
    /// It saves each call a second lookup.
    room: Rc<Room>,
}

thread_local! {
    static HOME: RefCell<Home> = RefCell::default();
    /// Zero until the thread has had an object.
    static THREAD: Cell<u64> = const { Cell::new(0) };
}

impl Local {
    pub(super) fn new(tenant: Rc<dyn Tenant>) -> Arc<Self> {
        static NEXT_KEY: AtomicU64 = AtomicU64::new(1);
        let key = NEXT_KEY.fetch_add(1, Relaxed);
        if THREAD.get() == 0 {
            THREAD.set(key);
        }
        let mailbox = HOME.with_borrow_mut(|home| {
            home.tenants.insert(key, tenant);
            home.mailbox.clone()
        });
        Arc::new(Self { key, thread: THREAD.get(), mailbox })
    }

    /// The object of an export of this thread's.
    pub(crate) fn of_export(id: ObjectId) -> Option<Arc<Self>> {
        HOME.with_borrow(|home| Some(home.exports.get(&id)?.local.clone()))
    }

    /// Whether it lives on this thread.
    #[inline]
    pub(crate) fn is_here(&self) -> bool {
        self.thread == THREAD.get()
    }

    pub(super) fn get<T: Tenant>(&self) -> Result<Rc<T>> {
        if !self.is_here() {
            return Err(Error::config(
                "the object lives on another thread, and is not `Send`; use it on the thread that made it",
            ));
        }
        let tenant = HOME.try_with(|home| home.borrow().tenants.get(&self.key).cloned());
        tenant.ok().flatten().and_then(downcast).ok_or_else(gone)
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

pub(super) fn gone() -> Error {
    Error::config("the object has been dropped, since its worker or its thread is ending")
}

fn downcast<T: Tenant>(tenant: Rc<dyn Tenant>) -> Option<Rc<T>> {
    (tenant as Rc<dyn Any>).downcast().ok()
}

/// Drops the tenant that has this `key`.
pub(super) fn remove(key: u64) {
    drop(HOME.try_with(|home| home.borrow_mut().tenants.remove(&key)));
}

/// Takes note that a worker's loop runs on this thread.
pub(super) fn open(mailbox: Arc<Mailbox>) {
    HOME.with_borrow_mut(|home| home.mailbox = Some(mailbox));
}

/// Keeps an object for the caller that is given this `id`.
pub(super) fn export(id: ObjectId, local: Arc<Local>) {
    if let Ok(room) = local.get() {
        HOME.with_borrow_mut(|home| home.exports.insert(id, Export { local, room }));
    }
}

#[inline]
pub(super) fn exported(id: ObjectId) -> Option<Rc<Room>> {
    HOME.with_borrow(|home| Some(home.exports.get(&id)?.room.clone()))
}

/// Undoes [`export`].
pub(super) fn unexport(id: ObjectId) {
    drop(HOME.with_borrow_mut(|home| home.exports.remove(&id)));
}

/// The exports that the caller of this `life` still has.
pub(super) fn exports_of(life: u64) -> Vec<ObjectId> {
    let all = ObjectId { life, number: 0 }..=ObjectId { life, number: u64::MAX };
    HOME.with_borrow(|home| home.exports.range(all).map(|(id, _)| *id).collect())
}

/// Drops every object, the newest first, since that may need those which it was made from.
pub(super) fn evict_all() {
    while let Some((_, tenant)) = HOME.with_borrow_mut(|home| home.tenants.pop_last()) {
        tenant.evict();
    }
    drop(HOME.with_borrow_mut(|home| mem::take(&mut home.exports)));
}

/// Sees to it that no object's `Drop` ever runs.
pub(super) fn forget_all() {
    mem::forget(HOME.take());
}
