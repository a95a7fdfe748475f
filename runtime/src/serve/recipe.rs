//! How a worker is built, as addresses that another process of this build can follow.
#![allow(unsafe_code)]

use super::incoming::{Callee, Incoming};
use crate::error::Result;
use crate::sys::Code;
use serde::{Deserialize, Serialize};
use std::mem::transmute;

/// What a constructor gives.
pub(crate) type Built = Result<Box<dyn Callee>>;

/// Makes a life's worker, from its first request.
pub(crate) type Builder = Box<dyn FnOnce(&mut Incoming<'_>) -> Built>;

/// A function that builds a worker from its first request, and two functions for it to use.
///
/// Following a recipe is safe only because of where it can come from: [`Recipe::new`], or the
/// first message from the parent, whose very build this process runs or has loaded. It must never be
/// read from anywhere else.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Recipe {
    /// An instance of [`follow`], which knows the types of the rest.
    follow: Code,
    functions: [Code; 3],
}

type Build<A, B, C, D> = fn(fn(A) -> B, fn(C) -> D, &mut Incoming<'_>) -> Built;
type Follow = unsafe fn([Code; 3], &mut Incoming<'_>) -> Built;

impl Recipe {
    pub(crate) fn new<A, B, C, D>(
        first: fn(A) -> B,
        second: fn(C) -> D,
        build: Build<A, B, C, D>,
    ) -> Self {
        let functions = [first as *const (), second as *const (), build as *const ()].map(Code::of);
        Self { follow: Code::of(follow::<A, B, C, D> as Follow as *const ()), functions }
    }

    /// Whether another process can follow it.
    pub(crate) fn is_portable(&self) -> bool {
        self.follow.is_linked_with_us()
            && self.functions.iter().all(|code| code.is_linked_with_us())
    }

    pub(crate) fn builder(self) -> Builder {
        // SAFETY: `new` took this address from a `Follow` that fits these functions.
        Box::new(move |call| unsafe {
            transmute::<*const (), Follow>(self.follow.address())(self.functions, call)
        })
    }
}

/// # Safety
/// `functions` must be what [`Recipe::new`] made of functions of these very types.
unsafe fn follow<A, B, C, D>(functions: [Code; 3], call: &mut Incoming<'_>) -> Built {
    let [first, second, build] = functions.map(Code::address);
    // SAFETY: the caller vouches for the types of all three functions.
    unsafe {
        let first = transmute::<*const (), fn(A) -> B>(first);
        let second = transmute::<*const (), fn(C) -> D>(second);
        let build = transmute::<*const (), Build<A, B, C, D>>(build);
        build(first, second, call)
    }
}
