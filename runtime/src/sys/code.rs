//! Addresses of code that hold in every process of this program.

use super::image::{self, executable, library};
use serde::{Deserialize, Serialize};

/// A function's address, as an offset from where the executable, or our library, was loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Code(pub(crate) u64);

/// The top two bits of an offset into the library that holds procworker. An offset from the
/// executable is far smaller, whether it is positive or negative.
const IN_LIBRARY: u64 = 0b01 << 62;

impl Code {
    pub(crate) fn of(function: *const ()) -> Self {
        let address = function.expose_provenance();
        Self(match library().filter(|library| library.code.contains(&address)) {
            Some(library) => (address - library.base) as u64 | IN_LIBRARY,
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
            Some(offset) => image::ours().base + offset,
            None => executable().base.wrapping_add(self.0 as usize),
        })
    }

    /// False in any other shared library, which moves on its own.
    pub(crate) fn is_portable(self) -> bool {
        self.is_linked_with_us() || executable().code.contains(&self.address().addr())
    }

    /// Whether it lies in the image that holds procworker, whose initializers a worker runs.
    pub(crate) fn is_linked_with_us(self) -> bool {
        image::ours().code.contains(&self.address().addr())
    }
}
