//! The worker's side in another program than its caller's: it waits for `main`, and matches methods by name.
#![allow(unsafe_code)]

use super::entry::Connection;
use super::fork::Habits;
use super::incoming::{Callee, Incoming};
use super::recipe::{Builder, Built};
use crate::error::{Error, ErrorKind, Result};
use crate::sync::lock;
use crate::sys::{ProcessLocal, Resource, SharedMemory};
use crate::wire::{Interface, Translation};
use serde::{Deserialize, Serialize};
use std::path::Path;
use std::sync::Mutex;
use std::{io, process, ptr, slice};

/// What a caller expects of a program. It may be too long for a control message, so it goes in memory.
#[derive(Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// What the caller knows the program as.
    path: String,
    interface: Interface,
}

/// A worker of this build, which is called with the method ids of the caller's build.
struct Translated {
    callee: Box<dyn Callee>,
    methods: Translation,
}

/// The connection, until `main` calls `serve`. Our initializer makes it, so that a crash in `main` is reported too.
static WAITING: ProcessLocal<Mutex<Option<(Connection, Manifest)>>> = ProcessLocal::new();

pub(super) fn leave_to_main(connection: Connection, manifest: Manifest) {
    *lock(WAITING.get()) = Some((connection, manifest));
}

/// Serves the caller that has started this program. `builder` makes a worker that has this `interface`.
pub(crate) fn serve_program(interface: Interface, builder: Builder) -> ! {
    // The linker leaves out an initializer if nothing refers to what lies beside it.
    std::hint::black_box(super::entry());
    let waiting = lock(WAITING.get()).take();
    let Some((connection, manifest)) = waiting else {
        let program = std::env::args_os().next().unwrap_or_else(|| "this program".into());
        eprintln!(
            "{} serves `{}` to another program, which starts it with procworker's `Spec::program`; \
             it does nothing when it is run by hand",
            program.display(),
            interface.name
        );
        process::exit(2)
    };
    connection.run(Box::new(move |call| manifest.build(&interface, builder, call)))
}

impl Manifest {
    pub(crate) fn new(path: &Path, interface: &Interface) -> Self {
        Self { path: path.display().to_string(), interface: interface.clone() }
    }

    /// Gives shared memory that holds the manifest, and the manifest's length.
    pub(crate) fn share(&self) -> io::Result<(Resource, usize)> {
        let bytes = postcard::to_stdvec(self).expect("it is plain data");
        let memory = SharedMemory::create(c"procworker", bytes.len())?;
        let mapping = memory.map(bytes.len())?;
        // SAFETY: the mapping is as long as the bytes, and no other process has it yet.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), mapping.start(), bytes.len()) };
        Ok((memory.resource.try_clone()?, bytes.len()))
    }

    /// Undoes [`Self::share`].
    pub(super) fn read(memory: Option<Resource>, len: usize) -> io::Result<Self> {
        let resource = memory.ok_or(io::ErrorKind::NotFound)?.into();
        let mapping = SharedMemory { id: 0, resource }.map(len)?;
        // SAFETY: the mapping has this length, and the caller no longer writes to it.
        let bytes = unsafe { slice::from_raw_parts(mapping.start(), len) };
        postcard::from_bytes(bytes).map_err(io::Error::other)
    }

    /// Runs `builder` for the first `call`, if `ours` is what the caller expects.
    fn build(self, ours: &Interface, builder: Builder, call: &mut Incoming<'_>) -> Built {
        let Self { path, interface: theirs } = self;
        if theirs.name != ours.name {
            call.begun = false;
            let cause = format!("{path} serves `{}`, and not `{}`", ours.name, theirs.name);
            return Err(Error::new(ErrorKind::Protocol, cause));
        }
        let methods = theirs.translate(ours, &path)?;
        let callee = builder(call).map_err(|error| match error.kind() {
            ErrorKind::Codec if !call.begun => {
                let cause = format!("{path} takes other arguments: {}", error.cause());
                error.with_cause(cause)
            }
            _ => error,
        })?;
        Ok(Box::new(Translated { callee, methods }))
    }
}

impl Callee for Translated {
    fn serve(&mut self, call: &mut Incoming<'_>) -> Result<()> {
        match self.methods.get(call.method()) {
            Ok(method) => call.frame.method = method,
            Err(error) => {
                call.begun = false;
                return Err(error);
            }
        }
        self.callee.serve(call)
    }

    fn enter(&self, body: &mut dyn FnMut()) {
        self.callee.enter(body);
    }

    fn habits(&self) -> Habits {
        self.callee.habits()
    }

    fn suspend(&mut self) -> Result<()> {
        self.callee.suspend()
    }

    fn after_fork(&mut self, call: &mut Incoming<'_>) -> Result<()> {
        self.callee.after_fork(call)
    }
}
