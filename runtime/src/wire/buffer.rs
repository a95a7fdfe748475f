//! Shared memory that travels in messages. A process has one view of it, however often it arrives.

use crate::sync::lock;
use crate::sys::{Mapping, ProcessLocal, SharedMemory};
use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, OnceLock, Weak};

/// This process's view of one piece of shared memory.
#[derive(Debug)]
pub(crate) struct Buffer {
    pub(crate) memory: SharedMemory,
    mapping: OnceLock<Mapping>,
    observers: Mutex<Vec<Weak<dyn DropListener>>>,
}

/// Something that is told when this process has dropped a [`Buffer`].
pub(crate) trait DropListener: Send + Sync {
    /// It may be called on any thread, and under any lock but those that it takes itself.
    fn on_drop(&self);
}

/// This process's buffers, by the id of their memory.
static BUFFERS: ProcessLocal<Mutex<BTreeMap<u64, Weak<Buffer>>>> = ProcessLocal::new();

impl Buffer {
    /// The view of `memory` that this process has, or a new one.
    pub(crate) fn of(memory: SharedMemory) -> Arc<Self> {
        let mut buffers = lock(BUFFERS.get());
        let known = buffers.entry(memory.id).or_default();
        known.upgrade().unwrap_or_else(|| {
            let buffer =
                Arc::new(Self { memory, mapping: OnceLock::new(), observers: Mutex::default() });
            *known = Arc::downgrade(&buffer);
            buffer
        })
    }

    /// Maps it, unless that has been done. Every call for one buffer must give the same `len`.
    #[inline]
    pub(crate) fn map(&self, len: usize) -> io::Result<&Mapping> {
        self.map_once(|| self.memory.map(len))
    }

    /// As [`Self::map`], for memory that is [sealed](SharedMemory::sealed).
    #[inline]
    pub(crate) fn map_sealed(&self, len: usize) -> io::Result<&Mapping> {
        self.map_once(|| self.memory.map_sealed(len))
    }

    #[inline]
    fn map_once(&self, map: impl FnOnce() -> io::Result<Mapping>) -> io::Result<&Mapping> {
        match self.mapping.get() {
            Some(mapping) => Ok(mapping),
            None => map().map(|mapping| self.mapping.get_or_init(|| mapping)),
        }
    }

    pub(crate) fn observe(&self, observer: Weak<dyn DropListener>) {
        let mut observers = lock(&self.observers);
        observers.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&observer));
        observers.push(observer);
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let mut buffers = lock(BUFFERS.get());
        // The same memory may have arrived again since the last handle to this view went.
        if buffers.get(&self.memory.id).is_some_and(|known| known.strong_count() == 0) {
            buffers.remove(&self.memory.id);
        }
        drop(buffers);
        for observer in lock(&self.observers).iter().filter_map(Weak::upgrade) {
            observer.on_drop();
        }
    }
}
