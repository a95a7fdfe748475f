//! A file, a socket or a pipe as a message.

use crate::sys::{self, Resource};
use crate::wire::{Attaches, Attachment, Cargo, portable_kind_of};
use serde::{Deserializer, Serializer, de, ser};
use std::io;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

/// Makes a file, socket or pipe a [`Message`](crate::Message).
///
/// The other side gets a duplicate, as from `try_clone`: the two share their position and flags.
/// An `Fd` can be serialized only in a message to or from a worker on this machine.
///
/// On Unix, `T` is any type that is `AsFd` and `From<OwnedFd>`. On Windows it is one of std's files,
/// pipes and sockets, an `OwnedHandle` or an `OwnedSocket`.
///
/// A call that passes one reaches its worker only once that has answered the calls before it, although
/// `send` does not wait for that. Queued duplicates share one descriptor on Linux 6.10, or where `kcmp`
/// is allowed. Elsewhere each takes its own.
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

impl<T: 'static> Attaches for Fd<T> {
    fn kind() -> u64 {
        portable_kind_of::<T>("Fd")
    }
}

impl<T: 'static> Fd<T> {
    fn attach<S: Serializer>(copy: io::Result<Resource>, to: S) -> Result<S::Ok, S::Error> {
        let shared = copy.and_then(|copy| sys::share(copy, None));
        let shared = shared.map_err(|error| ser::Error::custom(sys::explain(&error)))?;
        Attachment::attach::<Self, S>([0; 2], Cargo::Resource(shared), to)
    }

    fn claim<'de, D: Deserializer<'de>>(
        from: D,
        convert: impl FnOnce(Arc<Resource>) -> io::Result<T>,
    ) -> Result<Self, D::Error> {
        let (_, resource) = Attachment::claim_resource::<Self, D>(from)?;
        convert(resource).map(Self).map_err(|error| de::Error::custom(sys::explain(&error)))
    }
}

#[cfg(unix)]
mod bounds {
    use super::Fd;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};
    use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
    use std::sync::Arc;

    impl<T: AsFd> AsFd for Fd<T> {
        fn as_fd(&self) -> BorrowedFd<'_> {
            self.0.as_fd()
        }
    }

    impl<T: AsFd + 'static> Serialize for Fd<T> {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            Self::attach(self.as_fd().try_clone_to_owned(), serializer)
        }
    }

    impl<'de, T: From<OwnedFd> + 'static> Deserialize<'de> for Fd<T> {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            Self::claim(deserializer, |fd| {
                // Other messages, and other parts of this one, may share the descriptor.
                let own = Arc::try_unwrap(fd).or_else(|shared| shared.try_clone())?;
                Ok(T::from(own))
            })
        }
    }
}

#[cfg(windows)]
mod bounds {
    use super::Fd;
    use crate::sys::Transferable;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};
    use std::os::windows::io::{AsHandle, AsSocket, BorrowedHandle, BorrowedSocket};

    impl<T: AsHandle> AsHandle for Fd<T> {
        fn as_handle(&self) -> BorrowedHandle<'_> {
            self.0.as_handle()
        }
    }

    impl<T: AsSocket> AsSocket for Fd<T> {
        fn as_socket(&self) -> BorrowedSocket<'_> {
            self.0.as_socket()
        }
    }

    impl<T: Transferable> Serialize for Fd<T> {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            Self::attach(self.0.to_resource(), serializer)
        }
    }

    impl<'de, T: Transferable> Deserialize<'de> for Fd<T> {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            Self::claim(deserializer, |resource| T::from_resource(&resource))
        }
    }
}
