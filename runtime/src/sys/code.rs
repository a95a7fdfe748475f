//! Where this program's code lies, and addresses in it that hold in every process that runs it.

use nix::libc;
use serde::{Deserialize, Serialize};
use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::sync::OnceLock;

/// A function's address, as an offset from where the executable was loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Code(pub(crate) u64);

impl Code {
    pub(crate) fn of(function: *const ()) -> Self {
        Self(function.expose_provenance().wrapping_sub(executable().base) as u64)
    }

    /// The function's address here. Another process gets it right only if [`Self::is_portable`].
    pub(crate) fn address(self) -> *const () {
        std::ptr::with_exposed_provenance(executable().base.wrapping_add(self.0 as usize))
    }

    /// Whether it lies in the executable, and not in a shared library, which moves on its own.
    pub(crate) fn is_portable(self) -> bool {
        executable().code.contains(&self.address().addr())
    }
}

/// A loaded executable or library.
#[derive(Debug, Default)]
pub(super) struct Image {
    pub(super) base: usize,
    pub(super) code: Range<usize>,
    /// The address of the dynamic section.
    pub(super) dynamic: Option<usize>,
    has_interpreter: bool,
}

pub(super) fn executable() -> &'static Image {
    static EXECUTABLE: OnceLock<Image> = OnceLock::new();
    EXECUTABLE.get_or_init(|| find_image(&|_| true).unwrap_or_default())
}

/// The first loaded image whose path is `wanted`. The executable comes before all others.
pub(super) fn find_image(wanted: &dyn Fn(&CStr) -> bool) -> Option<Image> {
    type Search<'a> = (&'a dyn Fn(&CStr) -> bool, Option<Image>);

    unsafe extern "C" fn visit(
        info: *mut libc::dl_phdr_info,
        _: usize,
        data: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader describes a live image, and `data` is the search below.
        let (info, path, headers, (wanted, found)) = unsafe {
            let headers = std::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
            (&*info, CStr::from_ptr((*info).dlpi_name), headers, &mut *data.cast::<Search<'_>>())
        };
        if !wanted(path) {
            return 0;
        }
        let image = found.insert(Image { base: info.dlpi_addr as usize, ..Image::default() });
        for header in headers {
            let start = image.base + header.p_vaddr as usize;
            match header.p_type {
                libc::PT_LOAD if header.p_flags & libc::PF_X != 0 => {
                    let first = if image.code.is_empty() { start } else { image.code.start };
                    image.code = first..start + header.p_memsz as usize;
                }
                libc::PT_DYNAMIC => image.dynamic = Some(start),
                libc::PT_INTERP => image.has_interpreter = true,
                _ => {}
            }
        }
        1
    }

    let mut search: Search<'_> = (wanted, None);
    // SAFETY: `visit` takes `data` for what it is, and keeps nothing of the loader's.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    search.1
}

/// Whether the program has more rights than its caller, and so must not trust its environment.
pub(crate) fn is_privileged() -> bool {
    // SAFETY: `getauxval` only reads.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// Why running `/proc/self/exe` would not give a worker, if it would not.
pub(crate) fn why_not_relaunchable() -> Option<&'static str> {
    // SAFETY: `getauxval` only reads.
    let interpreter = unsafe { libc::getauxval(libc::AT_BASE) };
    if !Code::of(why_not_relaunchable as *const ()).is_portable() {
        Some(
            "procworker is linked into a shared library (a cdylib or dylib), and a worker process \
             needs it in the executable; link it there, or use `in_thread()`",
        )
    } else if executable().has_interpreter && interpreter == 0 {
        Some("this program was started through `ld.so`; run it directly, or use `in_thread()`")
    } else if executable().dynamic.is_none() && !cfg!(target_feature = "crt-static") {
        Some("this program was linked with `-static`; use `-C target-feature=+crt-static`")
    } else if is_privileged() {
        Some("this program is setuid, setgid or has file capabilities; use `in_thread()`")
    } else {
        None
    }
}
