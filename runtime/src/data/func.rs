//! A function as a message.
#![allow(unsafe_code)]

use crate::sys::code::Code;
use crate::wire::{Attachment, Embedded, Message};
use serde::ser::SerializeTuple;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use std::sync::Arc;
use std::{any, fmt, mem};

/// A function from `A` to `R` that is a [`Message`].
///
/// A worker runs the same executable as its parent, so only the function's place in it travels. A
/// closure can therefore capture nothing; [`Func::with`] sends a value along instead. A `Func` can
/// be serialized only in a message to or from a worker on this machine.
///
/// ```
/// use procworker::{Func, worker};
///
/// #[worker]
/// struct Table(Vec<u32>);
///
/// #[worker]
/// impl Table {
///     pub fn new() -> Self { Self(vec![1, 2, 3]) }
///     pub fn sum_of(&self, f: Func<u32, u32>) -> u32 { self.0.iter().map(|&n| f.call(n)).sum() }
/// }
///
/// let table = TableProxy::new().spawn()?;
/// assert_eq!(table.sum_of(Func::new(|n| n * n))?, 14);
/// assert_eq!(table.sum_of(Func::with(10, |factor, n| factor * n))?, 60);
/// # Ok::<(), procworker::Error>(())
/// ```
pub struct Func<A, R>(Arc<dyn Body<A, R>>);

impl<A: 'static, R: 'static> Func<A, R> {
    /// Wraps a function, or a closure that captures nothing.
    pub fn new(function: fn(A) -> R) -> Self {
        Self(Arc::new(Plain(function)))
    }

    /// Wraps a function together with a value that each call lends to it.
    pub fn with<V: Message + Sync>(value: V, function: fn(&V, A) -> R) -> Self {
        Self(Arc::new(Bound(value, function)))
    }
}

impl<A, R> Func<A, R> {
    /// Calls the function, here.
    pub fn call(&self, argument: A) -> R {
        self.0.call(argument)
    }
}

impl<A, R> Clone for Func<A, R> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<A, R> fmt::Debug for Func<A, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Func<{}, {}>", any::type_name::<A>(), any::type_name::<R>())
    }
}

impl<A: 'static, R: 'static> Serialize for Func<A, R> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // The address goes first, so that the limit on attachments also bounds `Func`s in `Func`s.
        let mut parts = serializer.serialize_tuple(2)?;
        parts.serialize_element(&self.0.address())?;
        parts.serialize_element(&self.0.value().map_err(ser::Error::custom)?)?;
        parts.end()
    }
}

impl<'de, A: 'static, R: 'static> Deserialize<'de> for Func<A, R> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (address, value) = <(Address<A, R>, Embedded)>::deserialize(deserializer)?;
        // SAFETY: an address holds a function and the `revive` that was made for its type.
        unsafe { (address.revive)(address.function, &value) }.map_err(de::Error::custom)
    }
}

/// A function whose value's type is forgotten.
trait Body<A, R>: Send + Sync {
    fn call(&self, argument: A) -> R;
    fn address(&self) -> Address<A, R>;
    fn value(&self) -> Result<Embedded, String>;
}

struct Plain<A, R>(fn(A) -> R);

impl<A: 'static, R: 'static> Body<A, R> for Plain<A, R> {
    fn call(&self, argument: A) -> R {
        self.0(argument)
    }

    fn address(&self) -> Address<A, R> {
        let revive: Revive<A, R> = |function, _| {
            // SAFETY: this is only ever called with the function that it is paired with below.
            Ok(Func::new(unsafe { mem::transmute::<*const (), fn(A) -> R>(function) }))
        };
        Address { function: self.0 as *const (), revive }
    }

    fn value(&self) -> Result<Embedded, String> {
        Embedded::of(&())
    }
}

struct Bound<V, A, R>(V, fn(&V, A) -> R);

impl<V: Message + Sync, A: 'static, R: 'static> Body<A, R> for Bound<V, A, R> {
    fn call(&self, argument: A) -> R {
        self.1(&self.0, argument)
    }

    fn address(&self) -> Address<A, R> {
        let revive: Revive<A, R> = |function, value| {
            // SAFETY: this is only ever called with the function that it is paired with below.
            let function = unsafe { mem::transmute::<*const (), fn(&V, A) -> R>(function) };
            Ok(Func::with(value.decode()?, function))
        };
        Address { function: self.1 as *const (), revive }
    }

    fn value(&self) -> Result<Embedded, String> {
        Embedded::of(&self.0)
    }
}

/// A function, and the one that knows its type. They travel in one attachment, and so never part.
struct Address<A, R> {
    function: *const (),
    revive: Revive<A, R>,
}

type Revive<A, R> = unsafe fn(*const (), &Embedded) -> Result<Func<A, R>, String>;

impl<A: 'static, R: 'static> Serialize for Address<A, R> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let codes = [self.function, self.revive as *const ()].map(Code::of);
        if !codes.into_iter().all(Code::is_portable) {
            return Err(ser::Error::custom(
                "a `Func` in it lies in a shared library; wrap it in a closure in the executable",
            ));
        }
        Attachment::attach::<Func<A, R>, S>(codes.map(|code| code.0), None, serializer)
    }
}

impl<'de, A: 'static, R: 'static> Deserialize<'de> for Address<A, R> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let words = Attachment::claim::<Func<A, R>, D>(deserializer)?.words;
        let [function, revive] = words.map(|word| Code(word).address());
        // SAFETY: only `serialize` above, in this same executable, makes this kind of attachment.
        let revive = unsafe { mem::transmute::<*const (), Revive<A, R>>(revive) };
        Ok(Self { function, revive })
    }
}
