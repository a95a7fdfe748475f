//! A descriptor as a message.

use crate::sys;
use crate::wire::{Attachment, Cargo};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

/// Makes a file, socket or pipe a [`Message`](crate::Message).
///
/// The other side gets a duplicate, as from `try_clone`: the two share their position and flags.
/// An `Fd` can be serialized only in a message to or from a worker on this machine.
///
/// ```
/// use procworker::{Fd, worker};
/// use std::io::{PipeWriter, Write};
///
/// #[worker]
/// struct Greeter;
///
/// #[worker]
/// impl Greeter {
///     pub fn new() -> Self { Self }
///     pub fn greet(&self, mut pipe: Fd<PipeWriter>) { pipe.write_all(b"hello").unwrap() }
/// }
///
/// let (reader, writer) = std::io::pipe()?;
/// GreeterProxy::new().spawn()?.greet(Fd(writer))?;
/// assert_eq!(std::io::read_to_string(reader)?, "hello");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Fd<T>(pub T);

impl<T> Deref for Fd<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Fd<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T: AsFd> AsFd for Fd<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl<T: AsFd + 'static> Serialize for Fd<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let copy = duplicate(self).map_err(ser::Error::custom)?;
        Attachment::attach::<Self, S>([0; 2], Cargo::Resource(Arc::new(copy)), serializer)
    }
}

impl<'de, T: From<OwnedFd> + 'static> Deserialize<'de> for Fd<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (_, fd) = Attachment::claim_resource::<Self, D>(deserializer)?;
        Ok(Self(duplicate(&fd).map_err(de::Error::custom)?.into()))
    }
}

fn duplicate(fd: &impl AsFd) -> Result<OwnedFd, String> {
    fd.as_fd().try_clone_to_owned().map_err(|error| sys::explain(&error))
}
