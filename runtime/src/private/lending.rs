//! Makes the borrows that a signature asks for, of values that have arrived owned.
#![allow(unsafe_code)]

use crate::error::{Error, ErrorKind, Result};
use crate::serve::Incoming;
use std::borrow::Borrow;
use std::cell::RefCell;
use std::{fmt, mem};

/// Holds what the references at one place in a type point to.
pub struct Arena<T>(typed_arena::Arena<T>);

impl<T> Arena<T> {
    /// Makes an empty arena.
    #[expect(clippy::new_without_default)]
    pub fn new() -> Self {
        Self(typed_arena::Arena::with_capacity(1))
    }

    /// Keeps `value` for as long as this lasts.
    pub fn keep<B: ?Sized>(&self, value: T) -> &B
    where
        T: Borrow<B>,
    {
        T::borrow(self.0.alloc(value))
    }
}

impl<T> fmt::Debug for Arena<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Arena").finish_non_exhaustive()
    }
}

/// A call, as the stand-ins for its callbacks share it.
#[derive(Debug)]
pub struct Link<'a, 'b>(pub(super) RefCell<&'a mut Incoming<'b>>);

impl<'a, 'b> Link<'a, 'b> {
    /// Shares `call`.
    pub fn new(call: &'a mut Incoming<'b>) -> Self {
        Self(RefCell::new(call))
    }

    /// The value of a callback. If there is none, this unwinds the method.
    pub fn unwrap<T>(&self, value: Result<T>) -> T {
        value.unwrap_or_else(|error| self.0.borrow_mut().give_up(error))
    }
}

/// Takes a callback that can run only once.
///
/// # Errors
/// If the worker asks for it again.
pub fn once<F>(callback: &mut Option<F>) -> Result<F> {
    callback.take().ok_or_else(|| Error::new(ErrorKind::Protocol, "it asked for an `FnOnce` twice"))
}

/// Gives the value of an answer, and copies its changes to the `places` of the `&mut` arguments.
///
/// # Errors
/// If a change does not fit its place. Then none is copied.
pub fn put_back<T, V>((value, changes): (T, V), places: impl Places<V>) -> Result<T> {
    if !places.fit(&changes) {
        let cause = "a `&mut` slice has come back with another length";
        return Err(Error::new(ErrorKind::Protocol, cause).with_may_have_run(true));
    }
    places.assign(changes);
    Ok(value)
}

/// A `&mut` that a `V` can be put in, or a list of them such as `(a, (b, ()))`.
pub trait Places<V> {
    fn fit(&self, _: &V) -> bool {
        true
    }

    fn assign(self, value: V);
}

impl<T> Places<T> for &mut T {
    fn assign(self, value: T) {
        *self = value;
    }
}

impl<T> Places<Vec<T>> for &mut [T] {
    fn fit(&self, values: &Vec<T>) -> bool {
        self.len() == values.len()
    }

    fn assign(self, mut values: Vec<T>) {
        const BLOCK_BYTES: usize = 32 << 10;
        if mem::needs_drop::<T>() {
            return self.swap_with_slice(&mut values);
        }
        assert_eq!(self.len(), values.len());
        // The values have just arrived, so the last of them are still in the cache. To begin with the first
        // would push those out before their turn.
        let block_len = BLOCK_BYTES.div_ceil(size_of::<T>().max(1));
        for (places, block) in self.rchunks_mut(block_len).zip(values.rchunks(block_len)) {
            // SAFETY: the two blocks are equally long, and do not overlap. The values are moved: they have
            // nothing to drop, and their vector is not read again.
            unsafe { places.as_mut_ptr().copy_from_nonoverlapping(block.as_ptr(), block.len()) };
        }
    }
}

impl Places<()> for () {
    fn assign(self, (): ()) {}
}

impl<A: Places<V>, B: Places<W>, V, W> Places<(V, W)> for (A, B) {
    fn fit(&self, (first, rest): &(V, W)) -> bool {
        self.0.fit(first) && self.1.fit(rest)
    }

    fn assign(self, (first, rest): (V, W)) {
        self.0.assign(first);
        self.1.assign(rest);
    }
}
