//! The two ends of a call, typed by the tuple of its owned arguments `A` and by its result `T`.
//!
//! A type that cannot be sent would give an error at each of its uses. So both ends deref to
//! [`Rejected`], which has their methods without the bounds, and the one error comes from the
//! check in [`sendable`](super::sendable).

use super::lending::Link;
use crate::api::{Answer, Dispatch, Dispatcher, Handle, Mode, Pending, Spec, Worker};
use crate::error::{Error, ErrorKind, Result};
use crate::serve::{Incoming, Pace};
use crate::wire::{Message, Method};
use serde::Serialize;
use std::marker::PhantomData;
use std::ops::Deref;

/// The proxy's end. `args` may hold a borrow where `A` has the owned value.
#[derive(Debug)]
pub struct Caller<W: ?Sized, A, T>(Rejected<W, A, T>);

impl<W: ?Sized, A, T> Caller<W, A, T> {
    /// The only value.
    pub const NEW: Self = Self(Rejected(PhantomData));
}

impl<W: Worker + ?Sized, A: Message, T: Answer> Caller<W, A, T> {
    /// Calls `method` and waits for its result.
    pub fn block(
        &self,
        handle: &Handle<W>,
        method: &'static Method,
        args: &impl Serialize,
    ) -> Result<T> {
        T::call(handle, method, args)
    }

    /// Calls `method` as `mode` does.
    pub fn call<M: Mode>(
        &self,
        mode: M,
        method: &'static Method,
        args: &impl Serialize,
    ) -> M::Output<T> {
        mode.call(method, args)
    }

    /// Sends a call whose result `variant` makes into the response enum.
    pub fn request(
        &self,
        handle: &Handle<W>,
        method: &'static Method,
        args: &A,
        variant: fn(T) -> W::Response,
    ) -> Pending<W::Response> {
        T::send(handle, method, args).map(variant)
    }

    /// The recipe for a worker that `constructor` builds.
    pub fn spec(&self, constructor: &'static Method, args: &impl Serialize) -> Spec<W> {
        Spec::from_constructor::<A>(constructor, args)
    }
}

impl<W: Worker + ?Sized, A: Message, T: Message> Caller<W, A, T> {
    /// As [`Self::block`], and `dispatch` runs the callbacks meanwhile.
    pub fn converse(
        &self,
        handle: &Handle<W>,
        method: &'static Method,
        args: &impl Serialize,
        dispatch: Dispatcher<'_>,
    ) -> Result<T> {
        handle.converse(method, args, dispatch)
    }
}

impl<W: ?Sized, A, T> Deref for Caller<W, A, T> {
    type Target = Rejected<W, A, T>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// The worker's end.
#[derive(Debug)]
pub struct Callee<A, T>(Rejected<(), A, T>);

impl<A, T> Callee<A, T> {
    /// The only value.
    pub const NEW: Self = Self(Rejected(PhantomData));
}

impl<A: Message, T: Message> Callee<A, T> {
    /// Decodes the arguments.
    pub fn args(&self, call: &mut Incoming<'_>) -> Result<A> {
        call.args()
    }

    /// Replies with a `T` or a borrow of one.
    pub fn reply(&self, call: &mut Incoming<'_>, value: &impl Serialize) -> Result<()> {
        call.reply(value)
    }

    /// Sends each `T`, or a borrow of each.
    pub fn stream(
        &self,
        call: &mut Incoming<'_>,
        items: impl Iterator<Item: Serialize>,
        pace: Pace,
    ) -> Result<()> {
        call.stream(items, pace)
    }

    /// As [`Self::stream`], to a reader on this thread.
    pub fn hand_out(
        &self,
        call: &mut Incoming<'_>,
        items: impl Iterator<Item: Serialize>,
    ) -> impl Future<Output = Result<()>> {
        call.hand_out(items)
    }

    /// Has the caller run the callback with this `index`, of which `A` and `T` are the types.
    pub fn call_back(&self, link: &Link<'_, '_>, index: u16, args: &impl Serialize) -> T {
        link.0.borrow_mut().call_back(index, args)
    }
}

impl<A, T> Deref for Callee<A, T> {
    type Target = Rejected<(), A, T>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// Stands in for either end in a program that already has a compile error.
#[derive(Debug)]
pub struct Rejected<W: ?Sized, A, T>(PhantomData<fn(&W, A, T)>);

impl<W: ?Sized, A, T> Rejected<W, A, T> {
    pub fn block<L>(&self, _: &Handle<W>, _: &Method, _: &L) -> Result<T> {
        rejected()
    }

    pub fn call<M: Mode, L>(&self, _: M, _: &Method, _: &L) -> M::Output<T> {
        rejected()
    }

    pub fn request<R>(&self, _: &Handle<W>, _: &Method, _: &A, _: fn(T) -> R) -> Pending<R> {
        rejected()
    }

    pub fn spec<L>(&self, _: &Method, _: &L) -> Spec<W> {
        rejected()
    }

    pub fn args(&self, _: &mut Incoming<'_>) -> Result<A> {
        rejected()
    }

    pub fn stream<L>(&self, _: &mut Incoming<'_>, _: L, _: Pace) -> Result<()> {
        rejected()
    }

    pub fn hand_out<L>(&self, _: &mut Incoming<'_>, _: L) -> std::future::Ready<Result<()>> {
        rejected()
    }

    pub fn converse<L>(&self, _: &Handle<W>, _: &Method, _: &L, _: Dispatcher<'_>) -> Result<T> {
        rejected()
    }

    pub fn call_back<L>(&self, _: &Link<'_, '_>, _: u16, _: &L) -> T {
        rejected()
    }

    pub fn reply<L>(&self, _: &mut Incoming<'_>, _: &L) -> Result<()> {
        rejected()
    }
}

/// Fails the build of any program that could reach it.
// Inlined, the constant would be evaluated in release builds of this crate itself.
#[inline(never)]
fn rejected<R>() -> R {
    const { panic!("a `#[worker]` method has an argument or a result that is not a `Message`") }
}

/// The recipe for a worker behind a trait.
pub fn from_fn<W: Dispatch<S> + ?Sized, A: Message, S: 'static>(
    args: A,
    build: fn(A) -> S,
) -> Spec<W> {
    Spec::from_builder(args, build)
}

/// The error for a method or constructor that this build does not have.
#[cold]
pub fn unknown(id: u16) -> Error {
    let cause = format!("this build has no function number {id}; build both sides from one source");
    Error::new(ErrorKind::Protocol, cause)
}
