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
pub struct Func<A, R>(Body<A, R>);

enum Body<A, R> {
    Plain(fn(A) -> R),
    Bound(Arc<dyn Closure<A, R>>),
}

impl<A: 'static, R: 'static> Func<A, R> {
    /// Wraps a function, or a closure that captures nothing.
    #[must_use]
    pub fn new(function: fn(A) -> R) -> Self {
        Self(Body::Plain(function))
    }

    /// Wraps a function together with a value that each call lends to it.
    ///
    /// The value is sent in the self-describing codec. With all the `Func`s in it, it must nest within 512
    /// KiB of stack, or it gives `Codec`.
    #[must_use]
    pub fn with<V: Message + Sync>(value: V, function: fn(&V, A) -> R) -> Self {
        Self(Body::Bound(Arc::new(Bound { value, function })))
    }
}

impl<A, R> Func<A, R> {
    /// Calls the function, here.
    pub fn call(&self, argument: A) -> R {
        match &self.0 {
            Body::Plain(function) => function(argument),
            Body::Bound(closure) => closure.call(argument),
        }
    }
}

impl<A, R> Clone for Func<A, R> {
    fn clone(&self) -> Self {
        Self(match &self.0 {
            Body::Plain(function) => Body::Plain(*function),
            Body::Bound(closure) => Body::Bound(closure.clone()),
        })
    }
}

impl<A, R> fmt::Debug for Func<A, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Func<{}, {}>", any::type_name::<A>(), any::type_name::<R>())
    }
}

/// The form in which a [`Func`] travels.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
enum Sent<A: 'static, R: 'static> {
    Plain(Pointer<fn(A) -> R>),
    Bound(Pointer<Rebuild<A, R>>, Embedded),
}

impl<A: 'static, R: 'static> Serialize for Func<A, R> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let sent = match &self.0 {
            Body::Plain(function) => Sent::Plain(Pointer::unary(*function)),
            Body::Bound(closure) => {
                let parts = closure.parts().map_err(ser::Error::custom)?;
                Sent::Bound(Pointer::unary(closure.rebuilder()), parts)
            }
        };
        sent.serialize(serializer)
    }
}

impl<'de, A: 'static, R: 'static> Deserialize<'de> for Func<A, R> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Sent::deserialize(deserializer)? {
            Sent::Plain(function) => Ok(Self::new(function.get())),
            Sent::Bound(rebuilder, parts) => rebuilder.get()(parts).map_err(de::Error::custom),
        }
    }
}

/// A function and the value that is bound to it, with that value's type erased.
trait Closure<A, R>: Send + Sync {
    fn call(&self, argument: A) -> R;
    /// Encodes the function and its value.
    fn parts(&self) -> Result<Embedded, String>;
    fn rebuilder(&self) -> Rebuild<A, R>;
}

/// Decodes what [`Closure::parts`] encoded. It is sent along, since only it knows the erased type.
type Rebuild<A, R> = fn(Embedded) -> Result<Func<A, R>, String>;

struct Bound<V, A, R> {
    value: V,
    function: fn(&V, A) -> R,
}

impl<V: Message + Sync, A: 'static, R: 'static> Closure<A, R> for Bound<V, A, R> {
    fn call(&self, argument: A) -> R {
        (self.function)(&self.value, argument)
    }

    fn parts(&self) -> Result<Embedded, String> {
        Embedded::of(&(Pointer::borrowing_first(self.function), &self.value))
    }

    fn rebuilder(&self) -> Rebuild<A, R> {
        |parts| {
            let (function, value) = parts.decode::<(Pointer<fn(&V, A) -> R>, V)>()?;
            Ok(Func::with(value, function.get()))
        }
    }
}
