//! Confines a worker whose input cannot be trusted.

use super::spec::Spec;
use crate::sys::Policy;
use std::path::{self, PathBuf};
use std::time::Duration;

/// What a worker that may run an attacker's code is granted. See [`Spec::sandbox`].
///
/// With no grant it can compute, allocate, start threads, read the clock and random numbers, print, and use the
/// [`Fd`](crate::Fd)s and [`Sealed`](crate::Sealed)s that it is given. It cannot open, change or list files, reach a
/// network, start a process, or signal, trace or read another one.
///
/// The repository's `docs/sandbox.md` says what is stopped, and what is not.
///
/// ```
/// use procworker::{Sandbox, worker};
///
/// #[worker]
/// struct Parser;
///
/// #[worker]
/// impl Parser {
///     pub fn new() -> Self { Self }
///     pub fn include(&self, path: &str) -> Option<String> { std::fs::read_to_string(path).ok() }
/// }
///
/// # if cfg!(any(not(target_os = "linux"), procworker_posix)) { return Ok(()) }
/// let parser = ParserProxy::new().sandbox(Sandbox::new().read("/etc/hosts")).spawn()?;
/// assert!(parser.include("/etc/hosts")?.is_some());
/// assert_eq!(parser.include("/etc/passwd")?, None);
/// # Ok::<(), procworker::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "it confines nothing until it is given to `Spec::sandbox`"]
pub struct Sandbox(Policy);

const CALL_LIMIT: Duration = Duration::from_secs(60);
const MEMORY_LIMIT: u64 = 4 << 30;

impl Sandbox {
    /// A sandbox that grants nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lets the worker read the file at `path`, or read and list all that is in that folder. A link leads no
    /// further than the grants do.
    ///
    /// A relative `path` is taken from the working directory as it is now. If nothing is there, the spawn fails
    /// with `Config`.
    pub fn read(mut self, path: impl Into<PathBuf>) -> Self {
        self.0.read.push(absolute(path.into()));
        self
    }

    /// As [`read`](Self::read), and the worker may also write there, and make, rename and remove files and
    /// folders. It cannot make links, or change a mode, an owner or a time, so [`std::fs::copy`] fails. Before
    /// Linux 5.19 it cannot move a file to another folder.
    pub fn write(mut self, path: impl Into<PathBuf>) -> Self {
        self.0.write.push(absolute(path.into()));
        self
    }

    /// Lets the worker make the system calls that have these numbers, such as `libc::SYS_flock`, with any
    /// arguments. The log names those that it was refused.
    ///
    /// Each takes away the guarantees that rest on its refusal. With `socket` and `connect`, for one, the worker
    /// reaches all that this process does.
    pub fn allow_syscalls(mut self, numbers: impl IntoIterator<Item = i64>) -> Self {
        self.0.syscalls.extend(numbers);
        self
    }

    /// For tests: uses no more of Landlock than a kernel with this version of it has.
    #[doc(hidden)]
    pub fn __landlock_abi(mut self, version: u8) -> Self {
        self.0.landlock_abi = Some(version);
        self
    }
}

fn absolute(path: PathBuf) -> PathBuf {
    if path.has_root() { path } else { path::absolute(&path).unwrap_or(path) }
}

impl<W: ?Sized> Spec<W> {
    /// Confines the worker before its constructor, and believes nothing that it says. This needs the feature
    /// `sandbox`, and no root.
    ///
    /// - It has no variables but those of [`env`](Self::env), and what it prints has its name in front.
    /// - Its [`timeout`](Self::timeout) is 60 s and its [`memory_limit`](Self::memory_limit) 4 GiB, unless they
    ///   are set.
    /// - It can return data, items, objects and [`Sealed`](crate::Sealed) buffers, and call the callbacks that it is
    ///   given. Anything else gives `Codec`, and so does a `Shared`, a channel or another worker's proxy among the
    ///   arguments.
    /// - Each call that it was sent may have run, and none is sent twice.
    ///
    /// The spawn fails with `Config` where not all of that can be enforced: for a thread, and on any system but
    /// Linux 5.14 and later for x86-64 or aarch64. [`Sandbox`] has an example.
    ///
    /// The worker's `memory_limit` also counts the shared memory that it makes, but not the `Sealed`s that
    /// it is given. These bounds are fixed:
    ///
    /// | What | Bound | Past it |
    /// |---|---|---|
    /// | its threads; its descriptors | 1,024; 512 | the system call fails |
    /// | `Sealed`s that it has made and still has | 64 | `from_slice` fails |
    /// | `Sealed`s in one message, whose sizes count against `max_message` | 64 | the call fails |
    /// | objects in one message | 65,536 | it is killed |
    /// | one message, once decoded | twice `max_message`, and 16 MiB | the call fails |
    /// | a log record | 128 KiB | it is dropped, with a notice |
    /// | a record's fields; each name | 32; 128 bytes | they are cut |
    /// | `tracing` call sites, of all sandboxes together | 1,024 | later events arrive as text |
    pub fn sandbox(self, sandbox: Sandbox) -> Self {
        self.with(|options| {
            options.launch.sandbox = Some(sandbox.0);
            options.launch.settings.is_confined = true;
            options.launch.memory_limit.get_or_insert(MEMORY_LIMIT);
            options.timeout.get_or_insert(CALL_LIMIT);
        })
    }
}
