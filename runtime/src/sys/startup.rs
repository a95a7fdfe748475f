//! What Rust's runtime and the loader would have done, for a process that never reaches `main`.

use super::socket::Socket;
use nix::fcntl::{FcntlArg, OFlag, fcntl, open};
use nix::libc;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::stat::Mode;
use std::ffi::CString;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};

/// An entry of `.init_array`.
pub(crate) type Initializer = unsafe extern "C" fn(Argument, Argument, Argument);

/// glibc passes an initializer `argc`, `argv` and the environment. musl passes nothing.
pub(crate) type Argument = MaybeUninit<usize>;

/// The entries of `.init_array` that come after `ours`.
pub(crate) fn initializers_after(ours: &'static Initializer) -> &'static [Initializer] {
    let next = std::ptr::from_ref(ours).addr() + size_of::<Initializer>();
    let count = end_of_initializers().saturating_sub(next) / size_of::<Initializer>();
    // SAFETY: `ours` lies in the array, whose entries are relocated by now and never change.
    unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(next), count) }
}

/// A static program may have no dynamic section.
#[cfg(target_feature = "crt-static")]
fn end_of_initializers() -> usize {
    unsafe extern "C" {
        static __init_array_end: [Initializer; 0];
    }
    (&raw const __init_array_end).addr()
}

/// A shared library has no `__init_array_end` to link against, so this reads the dynamic section.
#[cfg(not(target_feature = "crt-static"))]
fn end_of_initializers() -> usize {
    const DT_INIT_ARRAY: usize = 25;
    const DT_INIT_ARRAYSZ: usize = 27;
    let image = super::image::ours();
    let Some(dynamic) = image.dynamic else { return 0 };
    let dynamic = std::ptr::with_exposed_provenance::<[usize; 2]>(dynamic);
    // SAFETY: the section is a list of tags and values that ends with a tag of zero.
    let entries =
        (0..).map(|index| unsafe { *dynamic.add(index) }).take_while(|[tag, _]| *tag != 0);
    let value =
        |wanted| entries.clone().find(|[tag, _]| *tag == wanted).map_or(0, |[_, value]| value);
    image.base + value(DT_INIT_ARRAY) + value(DT_INIT_ARRAYSZ)
}

/// Takes the parent's socket from stdin, and leaves `/dev/null` there and on any closed output.
/// The socket must never be dropped.
pub(crate) fn take_socket_from_stdin() -> io::Result<Socket> {
    let socket = Socket(io::stdin().as_fd().try_clone_to_owned()?);
    // Older versions of gVisor answer with the id of whoever asks.
    if ![std::os::unix::process::parent_id(), std::process::id()].contains(&socket.maker()?) {
        return Err(io::Error::other("the socket on stdin is not from the parent process"));
    }
    // Where there is no pidfd, the parent learns of this process's end from the socket's.
    super::fork::close_in_forks(&socket.0);
    let null = super::move_above_stdio(open(
        c"/dev/null",
        OFlag::O_RDWR | OFlag::O_CLOEXEC,
        Mode::empty(),
    )?)?;
    nix::unistd::dup2_stdin(&null)?;
    for output in [io::stdout().as_fd(), io::stderr().as_fd()] {
        if fcntl(output, FcntlArg::F_GETFD).is_err() {
            let standin = fcntl(&null, FcntlArg::F_DUPFD(output.as_raw_fd()))?;
            debug_assert_eq!(standin, output.as_raw_fd());
        }
    }
    Ok(socket)
}

/// Sets the name that `ps` and `top` show. The kernel keeps 15 bytes of it.
pub(crate) fn set_process_name(name: &str) {
    if let Ok(name) = CString::new(name) {
        let _ = nix::sys::prctl::set_name(&name);
    }
}

/// Limits the heap and all other private, writable memory. Code and shared memory do not count.
pub(crate) fn limit_memory(bytes: u64) -> io::Result<()> {
    let (_, hard) = getrlimit(Resource::RLIMIT_DATA)?;
    let bytes = bytes.min(hard);
    Ok(setrlimit(Resource::RLIMIT_DATA, bytes, bytes)?)
}

/// Makes C's stdout write each line at once, so that a crash loses none. If it is `captured`, the
/// parent puts the lines together, and so even a part of one need not wait.
pub(crate) fn unbuffer_c_stdout(captured: bool) {
    let mode = if captured { libc::_IONBF } else { libc::_IOLBF };
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
    }
    // SAFETY: `stdout` is valid for the life of the process, and both C libraries let its mode change.
    unsafe { libc::setvbuf(stdout, std::ptr::null_mut(), mode, 0) };
}

/// Has `handler` called by `exit`, while the process's descriptors are still open.
pub(crate) fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the handler is a safe function, and is called before its code is unloaded.
    unsafe { libc::atexit(handler) };
}
