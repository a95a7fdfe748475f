//! The command that runs this program again, so that procworker's initializer can take it over.
//!
//! If a shared library holds procworker, the command is still the host's executable, with the
//! library in `LD_PRELOAD`. So the library finds the host's symbols, and `main` never runs.

use super::held::HeldFile;
use super::link_map::rename_library;
use crate::sys::Command;
use crate::sys::code::{Image, library, ours};
use crate::sys::command::{Library, Program};
use crate::sys::unix::{at_exit, elf};
use nix::libc;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, io};

const PRELOAD: &str = "LD_PRELOAD";

static LIBRARY_FILE: OnceLock<io::Result<HeldFile>> = OnceLock::new();

/// Opens the library that holds procworker, if one does. Call it as that is loaded, before the host
/// can change directory or the file can be replaced.
pub(in crate::sys) fn remember_program() {
    extern "C" fn on_unload() {
        if let Some(file) = library_file() {
            file.release();
        }
    }
    if let Some(library) = library() {
        LIBRARY_FILE.get_or_init(|| {
            // A library's exit handlers also run when it is unloaded.
            at_exit(on_unload);
            let file = HeldFile::open(&library.path)?;
            if let Some(absolute) = file.own_path().filter(|_| library.path.is_relative()) {
                rename_library(&library.path, absolute);
            }
            Ok(file)
        });
    }
}

fn library_file() -> Option<&'static HeldFile> {
    LIBRARY_FILE.get()?.as_ref().ok()
}

/// Whether our library's path leads to another file by now, or to none.
pub(in crate::sys) fn library_has_moved() -> bool {
    library_file().is_some_and(|file| file.own_path().is_none())
}

/// The device and the inode of our library, or zeroes.
pub(in crate::sys) fn library_identity() -> (u64, u64) {
    library_file().map_or((0, 0), |file| file.identity)
}

/// Our library, or why a child cannot load it.
pub(crate) fn own_library() -> Result<Library, String> {
    let file = LIBRARY_FILE.get().ok_or("procworker is not in a shared library")?;
    Ok(Library { path: preload_path(file)?, identity: library_identity() })
}

/// Whether the program has more rights than its caller, and so must not trust its environment.
pub(in crate::sys) fn is_privileged() -> bool {
    // SAFETY: `getauxval` only reads.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// What to run, or why it would not give a worker.
pub(in crate::sys) fn relaunch(wanted: &Command<'_>) -> Result<Program, String> {
    if let Some(reason) = obstacle() {
        return Err(reason.into());
    }
    // An initializer of the user's may get here before ours has run.
    remember_program();
    let mut program = Program::new(program(), wanted);
    if let Some(file) = LIBRARY_FILE.get() {
        let mut list = OsString::new();
        if let Some(sanitizer) = address_sanitizer() {
            list.extend([sanitizer, OsStr::new(":")]);
        }
        list.push(preload_path(file)?);
        if let Some(others) = program.variables.get(OsStr::new(PRELOAD)) {
            // The first is initialized last, so the others are ready when ours takes over.
            list.extend([OsStr::new(":"), others]);
        }
        program.variables.insert(PRELOAD.into(), list);
    }
    Ok(program)
}

/// AddressSanitizer's library, if that is loaded. It ends a program in which another comes before it.
fn address_sanitizer() -> Option<&'static OsStr> {
    static FOUND: OnceLock<Option<Image>> = OnceLock::new();
    let is_sanitizer = |image: &Image| {
        let name = image.path.file_name().unwrap_or_default().as_bytes();
        name.starts_with(b"libasan.so") || name.starts_with(b"libclang_rt.asan")
    };
    let path = &FOUND.get_or_init(|| elf::find(&is_sanitizer)).as_ref()?.path;
    // By its bare name, the loader searches for it as it did for the host.
    if can_be_listed(path) { Some(path.as_os_str()) } else { path.file_name() }
}

/// In a worker: takes out of `LD_PRELOAD` what [`relaunch`] has put there, so that other programs do
/// not load it.
///
/// # Safety
/// No other thread may be using the environment.
pub(in crate::sys) unsafe fn undo_preload() {
    let Some(list) = library().and_then(|_| env::var_os(PRELOAD)) else { return };
    // valgrind puts entries of its own in front.
    let mut entries: Vec<_> = list.as_bytes().split(|&byte| byte == b':').collect();
    for added in address_sanitizer().into_iter().chain([ours().path.as_os_str()]) {
        if let Some(index) = entries.iter().position(|&entry| entry == added.as_bytes()) {
            entries.remove(index);
        }
    }
    // SAFETY: the caller says so.
    unsafe {
        match entries[..] {
            [] => env::remove_var(PRELOAD),
            _ => env::set_var(PRELOAD, OsStr::from_bytes(&entries.join(&b':'))),
        }
    }
}

fn obstacle() -> Option<&'static str> {
    // SAFETY: `getauxval` only reads.
    let interpreter = unsafe { libc::getauxval(libc::AT_BASE) };
    let has = |segment| elf::segment(elf::executable(), segment).is_some();
    if has(libc::PT_INTERP) && interpreter == 0 {
        Some("this program was started through `ld.so`; run it directly, or use `in_thread()`")
    } else if !has(libc::PT_DYNAMIC) && !cfg!(target_feature = "crt-static") {
        Some("this program was linked with `-static`; use `-C target-feature=+crt-static`")
    } else if is_privileged() {
        Some("this program is setuid, setgid or has file capabilities; use `in_thread()`")
    } else {
        None
    }
}

pub(super) fn is_under_valgrind() -> bool {
    static FOUND: OnceLock<bool> = OnceLock::new();
    let is_valgrinds = |image: &Image| image.path.to_string_lossy().contains("/vgpreload_core");
    *FOUND.get_or_init(|| elf::find(&is_valgrinds).is_some())
}

fn program() -> PathBuf {
    // The literal link still runs this build after the file was replaced or deleted.
    const LINK: &str = "/proc/self/exe";
    // Under valgrind, running the link starts valgrind's tool, while opening it gives the program.
    static UNDER_VALGRIND: OnceLock<Option<HeldFile>> = OnceLock::new();
    let open = || is_under_valgrind().then(|| HeldFile::open(Path::new(LINK)).ok())?;
    let file = UNDER_VALGRIND.get_or_init(open);
    file.as_ref().and_then(HeldFile::descriptor_path).unwrap_or_else(|| LINK.into())
}

/// The library's own path is the better one, since `$ORIGIN` in its search path depends on it.
fn preload_path(file: &io::Result<HeldFile>) -> Result<PathBuf, String> {
    let name = ours().path.display();
    let file = file.as_ref().map_err(|error| format!("{name} could not be opened: {error}"))?;
    let is_plain = |path: &&Path| {
        let is_ours_alone = path.starts_with("/proc/self") || path.starts_with("/dev/fd");
        !is_ours_alone && can_be_listed(path)
    };
    let path = file.own_path().filter(is_plain).map(PathBuf::from);
    path.or_else(|| file.descriptor_path()).ok_or_else(|| {
        format!(
            "a worker cannot load {name}: the file was replaced or has ` `, `:` or `$` in its \
             path, and this program has changed its user or closed its descriptors; start it again"
        )
    })
}

/// The loader splits `LD_PRELOAD` at a space and at a `:`, and expands what follows a `$`.
fn can_be_listed(path: &Path) -> bool {
    !path.to_string_lossy().contains([' ', ':', '$'])
}
