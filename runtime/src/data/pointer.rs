//! A function pointer as a message, which can be read only as its own type.
#![allow(unsafe_code)]

use crate::sys::Code;
use crate::wire::{Attaches, Attachment, Cargo, Packet};
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};
use std::mem;

/// The function pointer `F`. Only the constructors below make one, so `F` is never anything else.
#[derive(Clone, Copy)]
pub(crate) struct Pointer<F> {
    function: F,
    code: Code,
}

impl<A, R> Pointer<fn(A) -> R> {
    pub(crate) fn unary(function: fn(A) -> R) -> Self {
        Self { function, code: Code::of(function as *const ()) }
    }
}

impl<A, B, R> Pointer<fn(&A, B) -> R> {
    pub(crate) fn borrowing_first(function: fn(&A, B) -> R) -> Self {
        Self { function, code: Code::of(function as *const ()) }
    }
}

impl<A, B, R> Pointer<fn(A, B) -> R> {
    pub(crate) fn owning(function: fn(A, B) -> R) -> Self {
        Self { function, code: Code::of(function as *const ()) }
    }
}

impl<A, B, R> Pointer<fn(&mut A, &B) -> R> {
    pub(crate) fn borrowing(function: fn(&mut A, &B) -> R) -> Self {
        Self { function, code: Code::of(function as *const ()) }
    }
}

impl<A, B, C, R> Pointer<fn(&mut A, &B, &mut [C]) -> R> {
    pub(crate) fn filling(function: fn(&mut A, &B, &mut [C]) -> R) -> Self {
        Self { function, code: Code::of(function as *const ()) }
    }
}

impl<F: Copy + 'static> Pointer<F> {
    pub(crate) fn get(self) -> F {
        self.function
    }

    /// Finds a pointer of this type among the attachments of a packet that is not decoded yet.
    pub(crate) fn find(packet: &Packet) -> Option<Self> {
        packet.attachments().iter().find_map(Self::attached_as)
    }

    fn attached_as(attachment: &Attachment) -> Option<Self> {
        let code = Code(attachment.words[0]);
        // SAFETY: only `serialize` below, in this same build, makes this kind of attachment,
        // and it does so from a function pointer of type `F`.
        let function = || unsafe { mem::transmute_copy::<*const (), F>(&code.address()) };
        attachment.is_of::<Self>().then(|| Self { function: function(), code })
    }
}

impl<F: 'static> Attaches for Pointer<F> {
    const MISMATCH: &str = "a `Func` keeps its type, and cannot cross to another program";
}

impl<F: 'static> Serialize for Pointer<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if !self.code.is_portable() {
            return Err(ser::Error::custom(
                "the function lies in another shared library; wrap it in a closure of your own",
            ));
        }
        Attachment::attach::<Self, S>([self.code.0, 0], Cargo::None, serializer)
    }
}

impl<'de, F: Copy + 'static> Deserialize<'de> for Pointer<F> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let attachment = Attachment::claim::<Self, D>(deserializer)?;
        Ok(Self::attached_as(&attachment).expect("`claim` checks the kind"))
    }
}
