//! Takes a process over before `main`, and does what Rust's runtime and the loader would have done.

use super::flavor::{self, Doorbell};
use super::handlers::{self, Reporter};
use super::loader::{Initializer, Word};
use super::spawn::DIRECTORY;
use super::stream::wait_readable;
use super::{Control, Resource, fork, image, move_above_stdio, signal};
use crate::sys::command::PROGRAM_MARKER;
use crate::sys::report::Received;
use crate::sys::{Purpose, Setup, Verdicts, code, symbolizer};
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::{Pid, setpgid};
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::parent_id;
use std::sync::Arc;
use std::time::Duration;
use std::{env, io, process};

/// The variable that makes a process a worker. Its socket is then on stdin.
pub(super) const MARKER: &str = "PROCWORKER_ENTRY";

/// A static initializer of ours.
#[derive(Debug)]
#[repr(transparent)]
pub(crate) struct Entry(pub(crate) Initializer);

/// Defines the static `$name`, an [`Entry`] that calls `$enter` with a [`Takeover`] in a worker.
macro_rules! entry_point {
    ($name:ident, $enter:path) => {
        static $name: $crate::sys::Entry = {
            type Word = std::mem::MaybeUninit<usize>;
            unsafe extern "C" fn initialize(a: Word, b: Word, c: Word, d: Word, e: Word) {
                // SAFETY: the loader calls this as it would any initializer.
                let takeover = unsafe { $crate::sys::Takeover::begin(initialize, [a, b, c, d, e]) };
                if let Some(takeover) = takeover {
                    $enter(takeover);
                }
            }
            // Nothing may name this static: Apple's linker may rewrite its section, and drop the symbol.
            #[used]
            #[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
            #[cfg_attr(
                target_vendor = "apple",
                unsafe(link_section = "__DATA,__mod_init_func,mod_init_funcs")
            )]
            static LISTED: $crate::sys::Entry = $crate::sys::Entry(initialize);
            $crate::sys::Entry(initialize)
        };
    };
}
pub(crate) use entry_point;

/// A process that has been started as a worker.
#[derive(Debug)]
pub(crate) struct Takeover {
    control: Control,
    /// The socket that was on stdin.
    stdin: Arc<Resource>,
    purpose: Purpose,
    /// The id of the process that waits for this one, if that is known to be its parent.
    parent: Option<u32>,
    /// The call that the loader has made, unless the process was loaded already.
    loading: Option<(Initializer, [Word; 5])>,
}

impl Entry {
    /// The marker's value, which names this entry and this process.
    pub(super) fn marker(&self) -> String {
        format!("{}@{}", name_of(self.0), process::id())
    }
}

/// Tells one entry from that of any other copy of procworker, in a program that links several.
fn name_of(initializer: Initializer) -> String {
    let (device, inode) = flavor::library_identity();
    format!("{:x}:{device:x}:{inode:x}", (initializer as usize).wrapping_sub(code::ours().base))
}

impl Takeover {
    /// `None` unless this process was started for the entry that holds `initializer`.
    ///
    /// # Safety
    /// Only `initializer` may call it, with its own arguments.
    pub(crate) unsafe fn begin(initializer: Initializer, arguments: [Word; 5]) -> Option<Self> {
        flavor::remember_program();
        if !flavor::is_privileged() {
            symbolizer::serve_if_asked();
        }
        let (purpose, parent) = match env::var(PROGRAM_MARKER) {
            // A script may have started the program in turn, so its parent need not be its caller.
            Ok(version) => (Purpose::Program(version), None),
            Err(_) => (Purpose::Worker, Some(parent_if_marked(initializer)?)),
        };
        if flavor::is_privileged() {
            // It must not obey whoever set the marker, nor run `main` in a worker's place.
            eprintln!("procworker: a program that gains rights as it starts cannot be a worker");
            process::exit(1);
        }
        let directory = env::var_os(DIRECTORY);
        // SAFETY: `main` has not begun. This assumes that no earlier initializer has started a thread
        // which reads the environment.
        unsafe {
            env::remove_var(MARKER);
            env::remove_var(PROGRAM_MARKER);
            env::remove_var(DIRECTORY);
            if let Purpose::Worker = purpose {
                flavor::undo_preload();
            }
        }
        if let Some(Err(error)) = directory.map(env::set_current_dir) {
            eprintln!("procworker: a worker's `current_dir` cannot be entered: {error}");
            process::exit(1);
        }
        signal::reset_inherited();
        let (stdin, control) = take_socket_from_stdin().unwrap_or_else(|error| {
            let marker = if let Purpose::Worker = purpose { MARKER } else { PROGRAM_MARKER };
            eprintln!("procworker: {marker} is set, but no parent is on stdin ({error}); unset it");
            process::exit(1)
        });
        Some(Self { control, stdin, purpose, parent, loading: Some((initializer, arguments)) })
    }

    /// For a fork that is to be a worker of its own, with its end of a new control socket.
    #[cfg(all(target_os = "linux", not(procworker_posix)))]
    pub(in crate::sys) fn of_fork(socket: Resource) -> Self {
        let stdin = keep_for_good(socket);
        let control = Control::unanchored(stdin.clone());
        Self { control, stdin, purpose: Purpose::Worker, parent: None, loading: None }
    }

    pub(crate) fn purpose(&self) -> &Purpose {
        &self.purpose
    }

    /// The way to the parent.
    pub(crate) fn control(&self) -> &Control {
        &self.control
    }

    /// Blocks for the parent's first message. `None` if the parent has died.
    pub(crate) fn receive_first(&self, buffer: &mut [u8]) -> io::Result<Option<Received>> {
        // A parent in another pid namespace shows as 0.
        while self.parent.is_none_or(|parent| [parent, 0].contains(&parent_id())) {
            match self.control.receive(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    wait_readable(self.control.as_fd(), Duration::from_millis(100));
                }
                Ok(Received { len: 0, .. }) => break,
                outcome => return outcome.map(Some),
            }
        }
        Ok(None)
    }

    /// Takes the `resources` of `Process::tie`, and from now on reports crashes and stacks.
    pub(crate) fn set_up(
        &self,
        setup: &Setup,
        resources: Vec<Resource>,
        verdicts: Box<dyn Verdicts>,
    ) -> io::Result<Arc<Doorbell>> {
        let is_fork = self.loading.is_none();
        if is_fork {
            // The lifeline, and each order to end, is for a process group that the worker leads.
            setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
        }
        let doorbell = Doorbell::attach(self.stdin.clone(), resources);
        let control = self.control.clone();
        handlers::install(Reporter { control, doorbell: doorbell.clone(), verdicts });
        unbuffer_c_stdout(setup.captured);
        flavor::apply(setup, &doorbell)?;
        Ok(doorbell)
    }

    /// Runs the initializers that are linked after ours. Without them a C++ library's statics would
    /// be empty.
    pub(crate) fn finish_loading(self) {
        #[cfg(target_vendor = "apple")]
        image::initialize_libraries();
        let Some((ours, [a, b, c, d, e])) = self.loading else { return };
        let is_other = |initializer: &Initializer| *initializer as usize != ours as usize;
        for initializer in image::initializers().into_iter().skip_while(is_other).skip(1) {
            // SAFETY: this is the call that the loader would have made next.
            unsafe { initializer(a, b, c, d, e) };
        }
    }
}

/// The id of the parent, if this process was started for the entry that holds `initializer`.
fn parent_if_marked(initializer: Initializer) -> Option<u32> {
    let marker = env::var(MARKER).ok()?;
    let (name, parent) = marker.split_once('@')?;
    (name == name_of(initializer)).then(|| parent.parse().unwrap_or(0))
}

/// The parent may learn of this process's end from the socket's, so no fork keeps it open.
fn keep_for_good(socket: Resource) -> Arc<Resource> {
    let socket = Arc::new(socket);
    fork::close_in_forks(&socket);
    std::mem::forget(socket.clone());
    socket
}

/// Leaves `/dev/null` on stdin, and on any output that is closed.
fn take_socket_from_stdin() -> io::Result<(Arc<Resource>, Control)> {
    let socket = io::stdin().as_fd().try_clone_to_owned()?;
    getsockopt(&socket, sockopt::SockType)?;
    let socket = keep_for_good(socket);
    let null = move_above_stdio(File::options().read(true).write(true).open("/dev/null")?)?;
    nix::unistd::dup2_stdin(&null)?;
    for output in [io::stdout().as_fd(), io::stderr().as_fd()] {
        if fcntl(output, FcntlArg::F_GETFD).is_err() {
            let standin = fcntl(&null, FcntlArg::F_DUPFD(output.as_raw_fd()))?;
            debug_assert_eq!(standin, output.as_raw_fd());
        }
    }
    let control = Control::unanchored(flavor::control_socket(&socket)?);
    Ok((socket, control))
}

/// Makes C's stdout write each line at once, so that a crash loses none. If it is `captured`, the
/// parent puts the lines together, and so even a part of one need not wait.
fn unbuffer_c_stdout(captured: bool) {
    let mode = if captured { libc::_IONBF } else { libc::_IOLBF };
    unsafe extern "C" {
        #[cfg_attr(not(target_os = "linux"), link_name = "__stdoutp")]
        static stdout: *mut libc::FILE;
    }
    // SAFETY: `stdout` is valid for the life of the process, and glibc, musl and the BSDs all
    // flush what an earlier initializer may have written to it.
    unsafe { libc::setvbuf(stdout, std::ptr::null_mut(), mode, 0) };
}
