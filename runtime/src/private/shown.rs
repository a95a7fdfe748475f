//! Lets the request and response enums be `Debug` whatever they hold.

use std::fmt::{self, Debug};
use std::ops::Deref;

/// A value that `debug` prints if it can. If not, method lookup goes on to `Opaque`.
#[derive(Debug)]
pub struct Shown<'a, T>(pub &'a T);

impl<T: Debug> Shown<'_, T> {
    /// The value itself.
    pub fn debug(&self) -> &dyn Debug {
        self.0
    }
}

impl<T> Deref for Shown<'_, T> {
    type Target = Opaque;

    fn deref(&self) -> &Opaque {
        &Opaque
    }
}

/// Prints as `_`.
pub struct Opaque;

impl Opaque {
    pub fn debug(&self) -> &dyn Debug {
        self
    }
}

impl Debug for Opaque {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("_")
    }
}
