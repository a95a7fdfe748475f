//! Addresses of code that hold in every process of this program.

use super::imp::image::{self, executable};
use serde::{Deserialize, Serialize};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::OnceLock;

/// A function's address, as an offset from where the executable, or our library, was loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Code(pub(crate) u64);

/// A loaded executable or library.
#[derive(Debug, Default)]
pub(super) struct Image {
    /// The name that it was loaded by, which may be relative.
    pub(super) path: PathBuf,
    pub(super) base: usize,
    pub(super) code: Range<usize>,
}

/// The top two bits of an offset into the library that holds procworker. An offset from the
/// executable is far smaller, whether it is positive or negative.
const IN_LIBRARY: u64 = 0b01 << 62;

impl Code {
    pub(crate) fn of(function: *const ()) -> Self {
        let address = function.expose_provenance();
        Self(match library().filter(|library| library.code.contains(&address)) {
            Some(library) => address.wrapping_sub(library.base) as u64 | IN_LIBRARY,
            None => address.wrapping_sub(executable().base) as u64,
        })
    }

    /// The offset into our library, if that is where it lies.
    pub(super) fn offset_in_library(self) -> Option<usize> {
        (self.0 >> 62 == IN_LIBRARY >> 62).then_some((self.0 ^ IN_LIBRARY) as usize)
    }

    /// The function's address here. Another process gets it right only if [`Self::is_portable`].
    pub(crate) fn address(self) -> *const () {
        std::ptr::with_exposed_provenance(match self.offset_in_library() {
            Some(offset) => ours().base.wrapping_add(offset),
            None => executable().base.wrapping_add(self.0 as usize),
        })
    }

    /// False in any other shared library, which moves on its own.
    pub(crate) fn is_portable(self) -> bool {
        self.is_linked_with_us() || executable().code.contains(&self.address().addr())
    }

    /// Whether it lies in the image that holds procworker, whose initializers a worker runs.
    pub(crate) fn is_linked_with_us(self) -> bool {
        ours().code.contains(&self.address().addr())
    }
}

/// The shared library that holds procworker, unless the executable does.
pub(super) fn library() -> Option<&'static Image> {
    static LIBRARY: OnceLock<Option<Image>> = OnceLock::new();
    let holds_us = |image: &Image| image.code.contains(&(library as *const ()).addr());
    let find = || if holds_us(executable()) { None } else { image::find(&holds_us) };
    LIBRARY.get_or_init(find).as_ref()
}

/// The image that holds procworker.
pub(super) fn ours() -> &'static Image {
    library().unwrap_or_else(executable)
}
