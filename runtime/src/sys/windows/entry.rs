//! Takes a process over before `main`, from among the C runtime's initializers.

use super::Resource;
use super::control::{ANCESTORS, Control, Peer};
use super::handlers::{self, Doorbell};
use super::object::{self, Event};
use crate::sys::command::PROGRAM_MARKER;
use crate::sys::report::Received;
use crate::sys::{Purpose, Setup, Verdicts, code, program, symbolizer};
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::Arc;
use std::{env, io, process, ptr};
use windows_sys::Win32::System::Console::{GetStdHandle, STD_INPUT_HANDLE, SetStdHandle};
use windows_sys::Win32::System::Pipes::GetNamedPipeInfo;

/// The variable that makes a process a worker. Its pipe is then on stdin.
pub(super) const MARKER: &str = "PROCWORKER_ENTRY";

/// A static initializer of ours.
#[derive(Debug)]
#[repr(transparent)]
pub(crate) struct Entry(pub(crate) unsafe extern "C" fn());

/// Defines the static `$name`, an [`Entry`] that calls `$enter` with a [`Takeover`] in a worker.
macro_rules! entry_point {
    ($name:ident, $enter:path) => {
        // The linker sorts these sections by name, and C++ initializers are in `.CRT$XCU`.
        #[used]
        #[unsafe(link_section = ".CRT$XCY")]
        static $name: $crate::sys::Entry = $crate::sys::Entry({
            unsafe extern "C" fn initialize() {
                // SAFETY: the C runtime calls this as it would any initializer.
                if let Some(takeover) = unsafe { $crate::sys::Takeover::begin(&$name) } {
                    $enter(takeover);
                }
            }
            initialize
        });
    };
}
pub(crate) use entry_point;

/// A process that has been started as a worker.
#[derive(Debug)]
pub(crate) struct Takeover {
    control: Control,
    purpose: Purpose,
}

unsafe extern "C" {
    safe fn __acrt_iob_func(index: c_uint) -> *mut c_void;
    safe fn _get_osfhandle(fd: c_int) -> *mut c_void;
    fn freopen(path: *const c_char, mode: *const c_char, file: *mut c_void) -> *mut c_void;
    fn setvbuf(file: *mut c_void, buffer: *mut c_char, mode: c_int, size: usize) -> c_int;
}

impl Entry {
    /// The marker's value. It tells this entry from that of any other copy of procworker.
    pub(super) fn marker(&self) -> String {
        format!("{:x}", ptr::from_ref(self).addr() - code::ours().base)
    }
}

impl Takeover {
    /// `None` unless this process was started for `entry`.
    ///
    /// # Safety
    /// Only that entry's initializer may call it.
    pub(crate) unsafe fn begin(entry: &Entry) -> Option<Self> {
        // In a DLL this runs under the loader's lock, and no worker is ever started for it.
        if !super::image::is_in_executable() {
            return None;
        }
        program::remember();
        symbolizer::serve_if_asked();
        let (purpose, marker) = match env::var(PROGRAM_MARKER) {
            Ok(version) => (Purpose::Program(version), PROGRAM_MARKER),
            Err(_) if env::var(MARKER).ok()? == entry.marker() => (Purpose::Worker, MARKER),
            Err(_) => return None,
        };
        // SAFETY: on Windows this is always safe.
        unsafe { env::remove_var(marker) };
        let pipe = take_pipe_from_stdin().unwrap_or_else(|error| {
            eprintln!("procworker: {marker} is set, but no parent is on stdin ({error}); unset it");
            process::exit(1)
        });
        Some(Self { control: Control::new(pipe, Peer::Parent), purpose })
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
        loop {
            match self.control.receive(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.control.wait(),
                Ok(Received { len: 0, .. }) => return Ok(None),
                outcome => return outcome.map(Some),
            }
        }
    }

    /// Takes the `resources` of `Process::tie`, and from now on reports crashes and stacks.
    pub(crate) fn set_up(
        &self,
        setup: &Setup,
        resources: Vec<Resource>,
        verdicts: Box<dyn Verdicts>,
    ) -> io::Result<Arc<Doorbell>> {
        const UNBUFFERED: c_int = 4;
        let [doorbell, stack_request, parent, root] =
            resources.try_into().expect("all have arrived");
        ANCESTORS.get_or_init(|| [parent, root]);
        super::thread::name_this_thread(&setup.name);
        // So that a crash loses nothing that C has printed. This C runtime cannot buffer by lines.
        // SAFETY: stdout is valid for the life of the process, and this C runtime flushes what an
        // earlier initializer may have written to it.
        unsafe { setvbuf(__acrt_iob_func(1), ptr::null_mut(), UNBUFFERED, 0) };
        let doorbell = Arc::new(Doorbell(Event(doorbell)));
        handlers::install(self.control.clone(), doorbell.clone(), Event(stack_request), verdicts)?;
        Ok(doorbell)
    }

    /// Runs what the C runtime would have run between our entry and `main`.
    pub(crate) fn finish_loading(self) {
        #[cfg(target_env = "gnu")]
        {
            unsafe extern "C" {
                /// Points references to the data of DLLs at that data.
                safe fn _pei386_runtime_relocator();
                /// Runs GCC's static constructors.
                safe fn __main();
            }
            // Each does its work only the first time that it is called.
            _pei386_runtime_relocator();
            __main();
        }
    }
}

/// Leaves `NUL` on stdin, for the C runtime and for Windows alike.
fn take_pipe_from_stdin() -> io::Result<Resource> {
    let none = ptr::null_mut();
    // SAFETY: the strings end with a NUL. The C runtime owns the handle on stdin, and closes it.
    unsafe {
        let stdin = GetStdHandle(STD_INPUT_HANDLE);
        object::check(GetNamedPipeInfo(stdin, none, none, none, none))?;
        let pipe = object::copy(stdin)?;
        freopen(c"NUL".as_ptr(), c"r".as_ptr(), __acrt_iob_func(0));
        SetStdHandle(STD_INPUT_HANDLE, _get_osfhandle(0));
        Ok(pipe)
    }
}
