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
use std::cell::{Cell, RefCell};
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
    /// Objects and their open streams. A newer one has a higher key.
    tenants: Table<Tenant>,
    /// The loop's own caller, and its guests.
    holders: Vec<Holder>,
    mailbox: Option<Arc<Mailbox>>,
}

/// What a table can hold.
#[derive(Clone)]
pub(super) enum Tenant {
    Object(Rc<Room>),
    Stream(Rc<LocalStream>),
}

/// A caller that has been given objects.
struct Holder {
    /// Its number for this life.
    life: u64,
    exports: Table<Export>,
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
    static LATEST_KEY: Cell<u64> = const { Cell::new(0) };
}

impl Home {
    #[inline]
    fn export(&self, id: ObjectId) -> Option<&Export> {
        self.holders.iter().find(|holder| holder.life == id.life)?.exports.get(id.number)
    }

    #[inline]
    fn exports_of(&mut self, life: u64) -> Option<&mut Table<Export>> {
        Some(&mut self.holders.iter_mut().find(|holder| holder.life == life)?.exports)
    }
}

impl Local {
    #[inline]
    pub(super) fn new(tenant: Tenant) -> Arc<Self> {
        static NEXT_THREAD: AtomicU64 = AtomicU64::new(1);
        if THREAD.get() == 0 {
            THREAD.set(NEXT_THREAD.fetch_add(1, Relaxed));
        }
        let key = LATEST_KEY.get() + 1;
        LATEST_KEY.replace(key);
        let mailbox = HOME.with_borrow_mut(|home| {
            home.tenants.insert(key, tenant);
            home.mailbox.clone()
        });
        Arc::new(Self { key, thread: THREAD.get(), mailbox })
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
        let tenant = HOME.try_with(|home| home.borrow().tenants.get(self.key).cloned());
        tenant.ok().flatten().ok_or_else(gone)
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

/// Drops the tenant that has this `key`.
pub(super) fn remove(key: u64) {
    drop(HOME.try_with(|home| home.borrow_mut().tenants.remove(key)));
}

/// Takes note that a worker's loop runs on this thread.
pub(super) fn open(mailbox: Arc<Mailbox>) {
    HOME.with_borrow_mut(|home| home.mailbox = Some(mailbox));
}

/// Keeps an object for the caller that is given this `id`.
pub(super) fn export(id: ObjectId, local: Arc<Local>) {
    let Ok(room) = local.room() else { return };
    HOME.with_borrow_mut(|home| {
        if home.exports_of(id.life).is_none() {
            home.holders.push(Holder { life: id.life, exports: Table::default() });
        }
        let exports = home.exports_of(id.life).expect("it has been added");
        exports.insert(id.number, Export { local, room });
    });
}

#[inline]
pub(super) fn exported(id: ObjectId) -> Option<Rc<Room>> {
    HOME.with_borrow(|home| Some(home.export(id)?.room.clone()))
}

/// Undoes [`export`].
pub(super) fn unexport(id: ObjectId) {
    drop(HOME.with_borrow_mut(|home| home.exports_of(id.life)?.remove(id.number)));
}

/// Forgets the caller of this `life`, and gives the exports that it still had.
pub(super) fn dismiss(life: u64) -> impl Iterator<Item = impl Sized> {
    let holder = HOME
        .with_borrow_mut(|home| home.holders.extract_if(.., |holder| holder.life == life).next());
    holder.into_iter().flat_map(|holder| holder.exports.into_values())
}

/// Drops every object, the newest first, since that may need those which it was made from.
pub(super) fn evict_all() {
    let mut keys = HOME.with_borrow(|home| home.tenants.numbers());
    while let Some(key) = keys.pop() {
        let latest = LATEST_KEY.get();
        match HOME.with_borrow_mut(|home| home.tenants.remove(key)) {
            Some(Tenant::Object(room)) => room.evict(),
            Some(Tenant::Stream(stream)) => stream.evict(),
            None => {}
        }
        // Its drop may have made further objects, which are then the newest.
        keys.extend(latest + 1..=LATEST_KEY.get());
    }
    drop(HOME.with_borrow_mut(|home| mem::take(&mut home.holders)));
}

/// Sees to it that no object's `Drop` ever runs.
pub(super) fn forget_all() {
    mem::forget(HOME.take());
}
