//! A value that is one resource of the system's, as part of a message.

use crate::sys::{self, Control, Resource, Stream};
use crate::wire::{Attaches, Attachment, Cargo, portable_kind_of};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::io;
use std::ops::Deref;
use std::sync::{Arc, Weak};

/// It has an id, so that a process keeps one resource for it however often it arrives.
#[derive(Debug)]
pub(crate) struct Identified<T> {
    id: u64,
    value: T,
}

impl<T> Identified<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { id: sys::unique_number(), value }
    }
}

impl<T: AsRef<Arc<Resource>> + From<Arc<Resource>>> Identified<T> {
    /// Another value on the same resource.
    pub(super) fn share(&self) -> Self {
        Self { id: self.id, value: self.value.as_ref().clone().into() }
    }

    /// Another value, on a resource of its own.
    pub(super) fn duplicate(&self) -> io::Result<Self> {
        Ok(Self { id: self.id, value: Arc::new(self.value.as_ref().try_clone()?).into() })
    }

    pub(super) fn downgrade(&self) -> Identified<Weak<Resource>> {
        Identified { id: self.id, value: Arc::downgrade(self.value.as_ref()) }
    }
}

impl Identified<Weak<Resource>> {
    pub(super) fn upgrade<T: From<Arc<Resource>>>(&self) -> Option<Identified<T>> {
        Some(Identified { id: self.id, value: self.value.upgrade()?.into() })
    }
}

impl<T> Deref for Identified<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.value
    }
}

impl Attaches for Stream {
    fn kind() -> u64 {
        portable_kind_of::<()>("Stream")
    }
}

impl Attaches for Control {
    fn kind() -> u64 {
        portable_kind_of::<()>("Control")
    }
}

impl Serialize for Identified<Stream> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let cargo = Cargo::Resource(self.value.as_ref().clone());
        Attachment::attach::<Stream, S>([self.id, 0], cargo, to)
    }
}

impl Serialize for Identified<Control> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        Attachment::attach::<Control, S>([self.id, 0], Cargo::Control(self.value.clone()), to)
    }
}

impl<'de, T: From<Arc<Resource>> + Attaches> Deserialize<'de> for Identified<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let ([id, _], resource) = Attachment::claim_resource::<T, D>(from)?;
        Ok(Self { id, value: resource.into() })
    }
}
