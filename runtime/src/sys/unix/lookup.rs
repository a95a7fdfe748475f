//! Finds the library that holds an address on Linux, in a way that a signal handler can afford.
//!
//! `dladdr` will not do. It takes the lock that `dlopen` holds for as long as it reads files and runs
//! initializers. glibc 2.35 has `_dl_find_object`, which takes none. Elsewhere there is
//! `dl_iterate_phdr`, whose lock is held only while the list of libraries changes. An unwinder
//! makes the same choice when it is built. If either needs that lock, there are a few [`Hazard`]s.

use super::elf;
use super::exports::Symbols;
use crate::sys::code::{self, Image};
use nix::libc::{self, c_char, c_int, c_void};
use std::ffi::CStr;
use std::ops::Range;
use std::sync::OnceLock;
use std::{mem, ptr, slice};

/// What [`prepare`] found.
struct Prepared {
    find_object: Option<FindObject>,
    hazards: Vec<Hazard>,
}

/// Code in which a thread may be halfway through taking the loader's lock, or through changing its
/// list. A handler that has interrupted it must not call `dl_iterate_phdr`.
struct Hazard {
    code: Range<usize>,
    image: Image,
}

static PREPARED: OnceLock<Prepared> = OnceLock::new();

const FIND_OBJECT: &CStr = c"_dl_find_object";

type FindObject = unsafe extern "C" fn(usize, *mut FoundObject) -> c_int;

/// `struct dl_find_object`.
#[repr(C)]
struct FoundObject {
    flags_and_range: [usize; 3],
    library: *const Library,
    rest: [usize; 8],
}

/// The start of `struct link_map`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Library {
    base: usize,
    path: *const c_char,
    dynamic: usize,
}

/// Does ahead of time what a handler cannot. It may wait for a `dlopen` on another thread.
pub(super) fn prepare() {
    if PREPARED.get().is_some() {
        return;
    }
    code::ours();
    // SAFETY: the symbol is null, or a function of this type.
    let find_object = unsafe {
        let symbol = libc::dlsym(libc::RTLD_DEFAULT, FIND_OBJECT.as_ptr());
        mem::transmute::<*mut c_void, Option<FindObject>>(symbol)
    };
    let hazards = if find_object.is_some_and(unwinder_uses) { Vec::new() } else { hazards() };
    // `get_or_init` would make a library's initializer wait for a thread that waits for the loader.
    let _ = PREPARED.set(Prepared { find_object, hazards });
}

fn unwinder_uses(find_object: FindObject) -> bool {
    unsafe extern "C" {
        fn _Unwind_Backtrace(trace: *const c_void, argument: *mut c_void) -> c_int;
    }
    let unwinder = find_without_lock(find_object, (_Unwind_Backtrace as *const ()).addr());
    // SAFETY: we are linked against the unwinder, so it stays loaded.
    let symbols =
        unwinder.and_then(|library| unsafe { Symbols::read(library.base, library.dynamic) });
    symbols.is_some_and(|symbols| symbols.imports(FIND_OBJECT))
}

fn hazards() -> Vec<Hazard> {
    /// Each of these functions, with the parts of it that have no symbol, lies within this distance.
    const REACH: usize = 1024;
    // SAFETY: the call takes an integer. It gives zero in a program that has no loader.
    let base = unsafe { libc::getauxval(libc::AT_BASE) } as usize;
    let loader = elf::find(&|image| base != 0 && image.base == base);
    let Some(loader) = loader else { return Vec::new() };
    let mutex = [libc::pthread_mutex_lock as *const (), libc::pthread_mutex_unlock as *const ()];
    let mutex = mutex.into_iter().filter_map(|function| {
        let image = elf::find(&|image| image.code.contains(&function.addr()))?;
        let code = image.code.start.max(function.addr() - REACH)..function.addr() + REACH;
        Some(Hazard { code, image })
    });
    mutex.chain([Hazard { code: loader.code.clone(), image: loader }]).collect()
}

/// The library of `address`, if no stack may be taken of a thread that was interrupted there.
pub(super) fn hazard_at(address: usize) -> Option<&'static Image> {
    let hazard = PREPARED.get()?.hazards.iter().find(|hazard| hazard.code.contains(&address));
    hazard.map(|hazard| &hazard.image)
}

/// Calls `with` with the base and the path of the library that holds the return address `address`,
/// and its function's name. A frame of that library must be on a stack, so that it stays loaded. It
/// does not allocate.
pub(in crate::sys) fn describe<T>(
    address: usize,
    with: impl FnOnce(usize, Option<&str>, Option<&str>) -> T,
) -> T {
    let call = address - 1;
    let library = match PREPARED.get().and_then(|prepared| prepared.find_object) {
        Some(find_object) => find_without_lock(find_object, call),
        None => find_in_list(call),
    };
    let Some(Library { base, path, dynamic }) = library.filter(|library| !library.path.is_null())
    else {
        return with(0, None, None);
    };
    // SAFETY: the loader has described a library, which stays loaded.
    let symbols = unsafe { Symbols::read(base, dynamic) };
    // SAFETY: the path of that library is a C string.
    let path = unsafe { CStr::from_ptr(path) };
    let path = path.to_str().ok().filter(|path| !path.is_empty());
    with(base, path, symbols.and_then(|symbols| symbols.function_at(call)))
}

fn find_without_lock(find_object: FindObject, address: usize) -> Option<Library> {
    let mut found = FoundObject { flags_and_range: [0; 3], library: ptr::null(), rest: [0; 8] };
    // SAFETY: the call fills in `found` if it gives zero. The library at `address` stays loaded.
    unsafe { (find_object(address, &raw mut found) == 0).then(|| *found.library) }
}

fn find_in_list(address: usize) -> Option<Library> {
    struct Search {
        address: usize,
        found: Option<Library>,
    }
    unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, to: *mut c_void) -> c_int {
        // SAFETY: the loader describes a live image.
        let info = unsafe { &*info };
        // SAFETY: that description has the image's headers and their number.
        let headers = unsafe { slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
        // SAFETY: `to` is the search below.
        let search = unsafe { &mut *to.cast::<Search>() };
        let base = info.dlpi_addr as usize;
        let segments = |kind| headers.iter().filter(move |header| header.p_type == kind);
        let start = |header: &libc::Elf64_Phdr| base.wrapping_add(header.p_vaddr as usize);
        if segments(libc::PT_LOAD)
            .any(|header| search.address.wrapping_sub(start(header)) < header.p_memsz as usize)
        {
            let dynamic = segments(libc::PT_DYNAMIC).next().map_or(0, start);
            search.found = Some(Library { base, path: info.dlpi_name, dynamic });
        }
        search.found.is_some().into()
    }
    let mut search = Search { address, found: None };
    // SAFETY: `visit` takes its last argument for what it is.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    search.found
}

#[cfg(all(test, target_env = "gnu"))]
mod tests {
    use super::*;

    #[test]
    fn the_list_gives_the_library_and_the_function_of_an_address() {
        // SAFETY: the call takes an integer.
        let vdso = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) } as usize;
        let address = (libc::qsort as *const ()).addr();
        let [c, vdso] = [address, vdso].map(|address| {
            let library = find_in_list(address)?;
            // SAFETY: neither is ever unloaded.
            unsafe { Symbols::read(library.base, library.dynamic) }
        });
        assert_eq!(c.unwrap().function_at(address + 1), Some("qsort"));
        // The kernel's library has a dynamic section that the loader cannot change.
        assert!(vdso.is_none_or(|symbols| !symbols.imports(c"qsort")));
        assert!(find_in_list(8).is_none());
    }

    #[test]
    fn the_loader_and_its_mutex_are_hazards_and_a_sleep_is_none() {
        let is_hazard =
            |at: *const ()| hazards().iter().any(|hazard| hazard.code.contains(&at.addr()));
        // SAFETY: the name is a C string.
        let in_loader = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"__tls_get_addr".as_ptr()) };
        assert!(is_hazard(in_loader.cast()) && is_hazard(libc::pthread_mutex_lock as _));
        assert!(!is_hazard(libc::nanosleep as _));
    }
}
