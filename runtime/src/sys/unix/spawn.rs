//! Runs a program with no descriptor but its three standard streams.
//!
//! std's `Command` cannot close the others, except after a `fork`, which is slow in a large parent.
//! To close them before the program is loaded spares all that its libraries and initializers open.

use crate::sys::command::Program;
use crate::sys::{Command, Streams};
use nix::libc::{self, c_char, c_int, posix_spawn_file_actions_t, posix_spawnattr_t};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{AccessFlags, Pid, access};
use std::ffi::{CString, OsStr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{io, mem, ptr};

/// Names the directory that a worker has to enter by itself, where the C library cannot do that.
pub(super) const DIRECTORY: &str = "PROCWORKER_DIRECTORY";

/// Starts `program` as the leader of a new process group, and blocks until it runs. SIGTERM is
/// blocked in it, so that one which comes while it loads waits for its handler.
pub(super) fn spawn(
    program: &mut Program,
    wanted: &Command<'_>,
    stdin: &OwnedFd,
) -> io::Result<Pid> {
    let mut actions = Actions::new()?;
    actions.duplicate(stdin, libc::STDIN_FILENO)?;
    match &wanted.output {
        Streams::Inherited => actions.keep_output()?,
        Streams::Discarded => {
            actions.discard(libc::STDOUT_FILENO)?;
            actions.discard(libc::STDERR_FILENO)?;
        }
        Streams::Piped([stdout, stderr]) => {
            actions.duplicate(stdout, libc::STDOUT_FILENO)?;
            actions.duplicate(stderr, libc::STDERR_FILENO)?;
        }
    }
    if let Some(directory) = wanted.current_dir {
        actions.enter(directory, program)?;
    }
    actions.close_the_rest()?;

    let attributes = Attributes::new()?;
    let path = c_string(&program.path)?;
    let mut arguments = Vec::new();
    match wanted.executable {
        Some(executable) => {
            // A program may find its own files by its first argument.
            arguments.push(path.clone());
            for argument in &executable.args {
                arguments.push(c_string(argument)?);
            }
        }
        None => arguments.push(c_string(wanted.name)?),
    }
    let mut variables = Vec::with_capacity(program.variables.len());
    for (key, value) in &program.variables {
        variables.push(CString::new([key.as_bytes(), b"=", value.as_bytes()].concat())?);
    }
    let mut pid = 0;
    // SAFETY: each list ends with a null, and its strings outlive the call.
    check(unsafe {
        libc::posix_spawn(
            &mut pid,
            path.as_ptr(),
            &actions.0,
            &attributes.0,
            pointers(&arguments).as_ptr(),
            pointers(&variables).as_ptr(),
        )
    })?;
    Ok(Pid::from_raw(pid))
}

/// What the new process does before it loads the program, in order.
struct Actions(posix_spawn_file_actions_t);

type AddChdir = unsafe extern "C" fn(*mut posix_spawn_file_actions_t, *const c_char) -> c_int;

impl Actions {
    fn new() -> io::Result<Self> {
        // SAFETY: zeroes are a valid value for the call to overwrite. It holds no pointer to itself.
        unsafe {
            let mut actions = mem::zeroed();
            check(libc::posix_spawn_file_actions_init(&mut actions)).map(|()| Self(actions))
        }
    }

    fn duplicate(&mut self, fd: &OwnedFd, stream: c_int) -> io::Result<()> {
        let fd = fd.as_raw_fd();
        // SAFETY: the list is initialized.
        check(unsafe { libc::posix_spawn_file_actions_adddup2(&mut self.0, fd, stream) })
    }

    fn discard(&mut self, stream: c_int) -> io::Result<()> {
        let null = c"/dev/null".as_ptr();
        // SAFETY: the list is initialized, and the path is static.
        check(unsafe {
            libc::posix_spawn_file_actions_addopen(&mut self.0, stream, null, libc::O_WRONLY, 0)
        })
    }

    fn enter(&mut self, directory: &Path, program: &mut Program) -> io::Result<()> {
        // Under valgrind and QEMU the spawn does not tell of an action that fails.
        access(&directory.join("."), AccessFlags::X_OK)?;
        let Some(add_chdir) = add_chdir() else {
            program.variables.insert(DIRECTORY.into(), directory.into());
            return Ok(());
        };
        let directory = c_string(directory)?;
        // SAFETY: the list is initialized, and the call copies the path.
        check(unsafe { add_chdir(&mut self.0, directory.as_ptr()) })
    }
}

#[cfg(target_os = "linux")]
impl Actions {
    fn keep_output(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn close_the_rest(&mut self) -> io::Result<()> {
        type AddClosefrom = unsafe extern "C" fn(*mut posix_spawn_file_actions_t, c_int) -> c_int;
        // SAFETY: the symbol is null, or a function of this type. The list is initialized.
        unsafe {
            let name = c"posix_spawn_file_actions_addclosefrom_np";
            let symbol = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
            match mem::transmute::<*mut libc::c_void, Option<AddClosefrom>>(symbol) {
                Some(add_closefrom) => check(add_closefrom(&mut self.0, FIRST_OTHER)),
                None => self.close_each(),
            }
        }
    }

    /// For musl, and for glibc before 2.34.
    fn close_each(&mut self) -> io::Result<()> {
        /// What other threads open before the spawn gets the lowest free numbers. So many of those
        /// are closed too.
        const LATECOMERS: c_int = 64;
        let mut numbers = std::collections::BTreeSet::<c_int>::new();
        for entry in std::fs::read_dir("/proc/self/fd")? {
            numbers.extend(entry?.file_name().to_string_lossy().parse::<c_int>());
        }
        numbers.extend(0..numbers.len() as c_int + LATECOMERS);
        for &number in numbers.range(FIRST_OTHER..) {
            // SAFETY: the list is initialized.
            match unsafe { libc::posix_spawn_file_actions_addclose(&mut self.0, number) } {
                // glibc refuses a number that is past `ulimit -n`.
                libc::EBADF => break,
                code => check(code)?,
            }
        }
        Ok(())
    }
}

#[cfg(target_os = "freebsd")]
impl Actions {
    fn keep_output(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn close_the_rest(&mut self) -> io::Result<()> {
        unsafe extern "C" {
            fn posix_spawn_file_actions_addclosefrom_np(
                actions: *mut posix_spawn_file_actions_t,
                first: c_int,
            ) -> c_int;
        }
        // SAFETY: the list is initialized.
        check(unsafe { posix_spawn_file_actions_addclosefrom_np(&mut self.0, FIRST_OTHER) })
    }
}

/// macOS has a flag in the [`Attributes`] that closes whatever no action names.
#[cfg(target_vendor = "apple")]
impl Actions {
    fn keep_output(&mut self) -> io::Result<()> {
        unsafe extern "C" {
            fn posix_spawn_file_actions_addinherit_np(
                actions: *mut posix_spawn_file_actions_t,
                fd: c_int,
            ) -> c_int;
        }
        for stream in [libc::STDOUT_FILENO, libc::STDERR_FILENO] {
            // SAFETY: the list is initialized, and `fcntl` only reads.
            unsafe {
                // To name one that is closed would fail the spawn.
                if libc::fcntl(stream, libc::F_GETFD) >= 0 {
                    check(posix_spawn_file_actions_addinherit_np(&mut self.0, stream))?;
                }
            }
        }
        Ok(())
    }

    fn close_the_rest(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The lowest descriptor that is no standard stream.
#[cfg(not(target_vendor = "apple"))]
const FIRST_OTHER: c_int = 3;

impl Drop for Actions {
    fn drop(&mut self) {
        // SAFETY: the list is initialized.
        unsafe { libc::posix_spawn_file_actions_destroy(&mut self.0) };
    }
}

/// glibc has this function since 2.29, and shows it to no static program.
#[cfg(target_env = "gnu")]
fn add_chdir() -> Option<AddChdir> {
    let name = c"posix_spawn_file_actions_addchdir_np";
    // SAFETY: the symbol is null, or a function of this type.
    unsafe {
        let symbol = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        mem::transmute::<*mut libc::c_void, Option<AddChdir>>(symbol)
    }
}

#[cfg(not(target_env = "gnu"))]
fn add_chdir() -> Option<AddChdir> {
    unsafe extern "C" {
        fn posix_spawn_file_actions_addchdir_np(
            actions: *mut posix_spawn_file_actions_t,
            path: *const c_char,
        ) -> c_int;
    }
    Some(posix_spawn_file_actions_addchdir_np)
}

/// The new process's group and signal mask.
struct Attributes(posix_spawnattr_t);

impl Attributes {
    fn new() -> io::Result<Self> {
        let flags = libc::POSIX_SPAWN_SETPGROUP | libc::POSIX_SPAWN_SETSIGMASK;
        #[cfg(target_vendor = "apple")]
        let flags = flags | libc::POSIX_SPAWN_CLOEXEC_DEFAULT;
        let blocked = SigSet::from(Signal::SIGTERM);
        // SAFETY: zeroes are a valid value for the first call to overwrite. It holds no pointer to
        // itself, and the other calls copy what they are given.
        unsafe {
            let mut raw = mem::zeroed();
            check(libc::posix_spawnattr_init(&mut raw))?;
            let mut attributes = Self(raw);
            check(libc::posix_spawnattr_setpgroup(&mut attributes.0, 0))?;
            check(libc::posix_spawnattr_setsigmask(&mut attributes.0, blocked.as_ref()))?;
            check(libc::posix_spawnattr_setflags(&mut attributes.0, flags as _))?;
            Ok(attributes)
        }
    }
}

impl Drop for Attributes {
    fn drop(&mut self) {
        // SAFETY: the value is initialized.
        unsafe { libc::posix_spawnattr_destroy(&mut self.0) };
    }
}

/// These calls return the number of their error.
fn check(code: c_int) -> io::Result<()> {
    if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code)) }
}

fn c_string(text: impl AsRef<OsStr>) -> io::Result<CString> {
    Ok(CString::new(text.as_ref().as_bytes())?)
}

fn pointers(strings: &[CString]) -> Vec<*mut c_char> {
    strings.iter().map(|string| string.as_ptr().cast_mut()).chain([ptr::null_mut()]).collect()
}
