//! The executable and the DLLs that are loaded in this process.

use super::object::this_process;
use crate::sys::code::Image;
use std::sync::OnceLock;
use std::{ptr, str};
use windows_sys::Win32::Foundation::HMODULE;
use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS as FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_PIN as PIN,
    GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT as UNCOUNTED, GetModuleFileNameW,
    GetModuleHandleExW, GetModuleHandleW,
};
use windows_sys::Win32::System::ProcessStatus::{
    K32EnumProcessModules, K32GetModuleInformation, MODULEINFO,
};

pub(in crate::sys) fn executable() -> &'static Image {
    static EXECUTABLE: OnceLock<Image> = OnceLock::new();
    EXECUTABLE.get_or_init(|| image(executable_module()))
}

/// The first loaded image that is `wanted`.
pub(in crate::sys) fn find(wanted: &dyn Fn(&Image) -> bool) -> Option<Image> {
    let mut modules = vec![ptr::null_mut(); 4096];
    let mut size = 0;
    let room = size_of_val(&*modules) as u32;
    // SAFETY: the call is told how much it may write.
    unsafe { K32EnumProcessModules(this_process(), modules.as_mut_ptr(), room, &mut size) };
    modules.into_iter().take(size as usize / size_of::<HMODULE>()).map(image).find(wanted)
}

/// Calls `with` with the base and the path of the library that holds `address`, and the nearest
/// symbol, which Windows does not tell. It does not allocate.
pub(in crate::sys) fn describe<T>(
    address: usize,
    with: impl FnOnce(usize, Option<&str>, Option<&str>) -> T,
) -> T {
    let module = module_at(address, UNCOUNTED);
    let mut path = [0; PATH_ROOM];
    with(module.addr(), (!module.is_null()).then(|| path_of(module, &mut path)), None)
}

/// Whether the executable holds procworker. It may be called under the loader's lock.
pub(super) fn is_in_executable() -> bool {
    module_at((is_in_executable as *const ()).addr(), UNCOUNTED) == executable_module()
}

/// Keeps `FreeLibrary` from unloading procworker, whose threads would then run unmapped code.
pub(super) fn keep_loaded() {
    module_at((keep_loaded as *const ()).addr(), PIN);
}

fn executable_module() -> HMODULE {
    // SAFETY: null asks for the executable.
    unsafe { GetModuleHandleW(ptr::null()) }
}

/// Null if no image holds `address`.
fn module_at(address: usize, flags: u32) -> HMODULE {
    let mut module = ptr::null_mut();
    // SAFETY: with this flag the name is an address that is only compared.
    unsafe {
        GetModuleHandleExW(FROM_ADDRESS | flags, ptr::without_provenance(address), &mut module)
    };
    module
}

fn image(module: HMODULE) -> Image {
    let base = module.expose_provenance();
    let mut info = MODULEINFO::default();
    // SAFETY: the call is told the size of what it writes.
    unsafe {
        K32GetModuleInformation(this_process(), module, &mut info, size_of_val(&info) as u32)
    };
    let path = path_of(module, &mut [0; PATH_ROOM]).into();
    Image { path, base, code: base..base + info.SizeOfImage as usize }
}

/// A longer path is cut to this many UTF-16 units, each of which takes at most three bytes.
const PATH_UNITS: usize = 512;
const PATH_ROOM: usize = 3 * PATH_UNITS;

fn path_of(module: HMODULE, room: &mut [u8; PATH_ROOM]) -> &str {
    let mut units = [0; PATH_UNITS];
    // SAFETY: the call is told how much it may write.
    let count = unsafe { GetModuleFileNameW(module, units.as_mut_ptr(), PATH_UNITS as u32) };
    let mut len = 0;
    for character in char::decode_utf16(units[..count as usize].iter().copied()).flatten() {
        len += character.encode_utf8(&mut room[len..]).len();
    }
    str::from_utf8(&room[..len]).unwrap_or_default()
}
