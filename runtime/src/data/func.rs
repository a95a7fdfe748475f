//! A function as a message.

use super::Pointer;
use crate::wire::{Embedded, Message};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use std::sync::Arc;
use std::{any, fmt};

/// A function from `A` to `R` that is a [`Message`].
///
/// A worker runs the same executable as its parent, so only the function's place in it travels. A
/// closure can therefore capture nothing; [`Func::with`] sends a value along instead. A `Func` can
/// be serialized only in a message to or from a worker on this machine that is no other
/// [`program`](crate::Spec::program).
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
    #[must_use]
    pub fn new(function: fn(A) -> R) -> Self {
        Self(Arc::new(Plain(function)))
    }

    /// Wraps a function together with a value that each call lends to it.
    #[must_use]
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
        let parts = self.0.parts().map_err(ser::Error::custom)?;
        (Pointer::unary(self.0.rebuilder()), parts).serialize(serializer)
    }
}

impl<'de, A: 'static, R: 'static> Deserialize<'de> for Func<A, R> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (rebuilder, parts) = <(Pointer<Rebuild<A, R>>, Embedded)>::deserialize(deserializer)?;
        rebuilder.get()(parts).map_err(de::Error::custom)
    }
}

/// A function and the value bound to it, if any, with that value's type erased.
trait Body<A, R>: Send + Sync {
    fn call(&self, argument: A) -> R;
    /// Encodes the function, and its value if it has one.
    fn parts(&self) -> Result<Embedded, String>;
    fn rebuilder(&self) -> Rebuild<A, R>;
}

/// Decodes what [`Body::parts`] encoded. It is sent along, since only it knows the erased type.
type Rebuild<A, R> = fn(Embedded) -> Result<Func<A, R>, String>;

struct Plain<A, R>(fn(A) -> R);

impl<A: 'static, R: 'static> Body<A, R> for Plain<A, R> {
    fn call(&self, argument: A) -> R {
        self.0(argument)
    }

    fn parts(&self) -> Result<Embedded, String> {
        Embedded::of(&Pointer::unary(self.0))
    }

    fn rebuilder(&self) -> Rebuild<A, R> {
        |parts| Ok(Func::new(parts.decode::<Pointer<fn(A) -> R>>()?.get()))
    }
}

struct Bound<V, A, R>(V, fn(&V, A) -> R);

impl<V: Message + Sync, A: 'static, R: 'static> Body<A, R> for Bound<V, A, R> {
    fn call(&self, argument: A) -> R {
        self.1(&self.0, argument)
    }

    fn parts(&self) -> Result<Embedded, String> {
        Embedded::of(&(Pointer::borrowing_first(self.1), &self.0))
    }

    fn rebuilder(&self) -> Rebuild<A, R> {
        |parts| {
            let (function, value) = parts.decode::<(Pointer<fn(&V, A) -> R>, V)>()?;
            Ok(Func::with(value, function.get()))
        }
    }
}
