//! Takes over a worker process before `main`, so that no program needs an `init()`.
#![allow(unsafe_code)]

use super::extension;
use super::fork::{Lineage, Newborn};
use super::program::{self, Manifest};
use super::recipe::{Builder, Recipe};
use super::server::{Settings, Venue, serve};
use crate::error::{Error, ErrorKind};
use crate::sys::report::Tag;
use crate::sys::{self, Build, Control, Doorbell, Entry, Orders, Purpose, Resource, Setup};
use crate::sys::{SharedMemory, Takeover, VERSION, Verdicts};
use crate::transport::{Region, WorkerEnd};
use crate::wire::Fault;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::task::Wake;
use std::{io, process};

/// The first message from the parent. The resources of `Process::tie` come with it, then those of its
/// task, those of its sandbox, and last of all the region's.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Boot {
    pub(crate) setup: Setup,
    pub(crate) task: Task,
    pub(crate) memory_limit: Option<u64>,
    pub(crate) sandbox: Option<Orders>,
    /// The id of the region's memory.
    pub(crate) region: u64,
    pub(crate) settings: Settings,
}

/// How a process gets its worker.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Task {
    /// It runs its parent's executable, and so can follow a recipe.
    Follow { recipe: Recipe, build: Build },
    /// It is another program, and waits for its `main`. It has the memory of a [`Manifest`] of this length.
    Serve { manifest: usize, build: Build },
    /// It is an interpreter. It can follow the recipe if the library that it has loaded has this identity.
    Extend { recipe: Recipe, build: Build, library: (u64, u64) },
    /// It is a fork, and has its worker already. It is given a stdout and a stderr, if those are captured.
    GoOn,
}

/// A process's way to its caller.
pub(super) struct Connection {
    control: Control,
    end: WorkerEnd,
    settings: Settings,
    sandbox: Option<Sandbox>,
}

/// What a process needs in order to confine itself.
struct Sandbox {
    orders: Orders,
    resources: Vec<Resource>,
    doorbell: Arc<Doorbell>,
}

/// All that a first message gives.
struct Booted {
    connection: Connection,
    task: Task,
    resources: Vec<Resource>,
}

sys::entry_point!(ENTRY, enter);

pub(crate) fn entry() -> &'static Entry {
    &ENTRY
}

fn enter(takeover: Takeover) {
    let control = takeover.control().clone();
    if let Purpose::Program(version) = takeover.purpose()
        && version != VERSION
    {
        let _ = control.send(&Tag::Version.with(VERSION.as_bytes()), &[]);
        process::exit(1);
    }
    let Booted { connection, task, mut resources } = match boot(&takeover) {
        Ok(Some(booted)) => booted,
        Ok(None) => process::exit(1),
        Err(error) => process::exit(give_up(&control, &cannot_start(&error))),
    };
    match (takeover.purpose(), task) {
        (Purpose::Worker, Task::Follow { recipe, build }) => {
            build.adopt();
            takeover.finish_loading();
            connection.run(recipe.builder())
        }
        (Purpose::Program(_), Task::Serve { manifest, build }) => {
            build.adopt();
            match Manifest::read(resources.pop(), manifest) {
                Ok(manifest) => program::leave_to_main(connection, manifest),
                Err(error) => process::exit(give_up(&control, &cannot_start(&error))),
            }
        }
        (Purpose::Program(_), Task::Extend { recipe, build, library }) => {
            if !sys::own_library().is_ok_and(|own| own.identity == library) {
                let cause = "its interpreter has loaded another copy of procworker first";
                process::exit(give_up(&control, &Fault::new(ErrorKind::Spawn, cause)));
            }
            build.adopt();
            extension::leave_to_interpreter(connection, recipe);
        }
        _ => unreachable!("a parent gives a process the task that it has started it for"),
    }
}

/// Reads the first message, and connects to the parent as that says. `None` if the parent has died.
fn boot(takeover: &Takeover) -> io::Result<Option<Booted>> {
    let mut buffer = [0; 1024];
    let Some(received) = takeover.receive_first(&mut buffer)? else { return Ok(None) };
    let boot: Boot = postcard::from_bytes(&buffer[..received.len]).map_err(io::Error::other)?;
    let of_task = match boot.task {
        Task::Serve { .. } => 1,
        Task::GoOn if boot.setup.captured => 2,
        Task::Follow { .. } | Task::Extend { .. } | Task::GoOn => 0,
    };
    let mut ties = received.resources;
    if ties.len() != Doorbell::RESOURCES + of_task + boot.sandbox.map_or(0, Orders::resources) + 1 {
        return Err(io::Error::other(sys::OUT_OF_RESOURCES));
    }
    let resource = ties.pop().expect("they have been counted").into();
    let of_sandbox = ties.split_off(Doorbell::RESOURCES + of_task);
    let resources = ties.split_off(Doorbell::RESOURCES);
    let region = Region::open(&SharedMemory { id: boot.region, resource })?;
    if let Some(bytes) = boot.memory_limit {
        sys::note_memory_limit(bytes);
    }
    let doorbell = takeover.set_up(&boot.setup, ties, Box::new(region.clone()))?;
    let control = takeover.control().clone();
    let end = WorkerEnd::new(region, control.clone(), doorbell.clone().into());
    let sandbox = boot.sandbox.map(|orders| Sandbox { orders, resources: of_sandbox, doorbell });
    let connection = Connection { control, end, settings: boot.settings, sandbox };
    Ok(Some(Booted { connection, task: boot.task, resources }))
}

impl Connection {
    /// Serves until the process ends.
    pub(super) fn run(self, builder: Builder) -> ! {
        self.run_until_stopped(builder);
        sys::exit_normally()
    }

    /// Returns only if the process is to end normally. A fork of it comes back here, to serve a caller of its own.
    pub(super) fn run_until_stopped(mut self, mut builder: Builder) {
        loop {
            let Self { control, end, settings, sandbox } = self;
            if let Some(sandbox) = sandbox {
                builder = sandbox.before(builder, control.clone());
            }
            let code = match serve(end, &settings, Venue::Process, builder) {
                Ok(Some(newborn)) => {
                    let (connection, inherited) = Self::of_fork(newborn);
                    self = connection;
                    builder = inherited;
                    continue;
                }
                Ok(None) => 0,
                Err(corruption) => give_up(&control, &corruption.into()),
            };
            match code {
                _ if settings.lineage == Lineage::Fork => sys::fork::exit(code),
                0 => return,
                _ => process::exit(code),
            }
        }
    }

    /// Connects a fork to the caller that adopts it. Ends the process if that fails.
    fn of_fork(newborn: Newborn) -> (Self, Builder) {
        let Newborn { takeover, inherited, builder } = newborn;
        let connect = || {
            let Some(booted) = boot(&takeover)? else { sys::fork::exit(1) };
            inherited?;
            if let Ok(streams) = booted.resources.try_into() {
                sys::fork::redirect_output(streams)?;
            }
            io::Result::Ok(booted.connection)
        };
        match connect() {
            Ok(mut connection) => {
                connection.settings.lineage = Lineage::Fork;
                (connection, builder)
            }
            Err(error) => sys::fork::exit(give_up(takeover.control(), &cannot_start(&error))),
        }
    }
}

impl Sandbox {
    /// A builder that confines this process first, and so before any argument is decoded.
    fn before(self, builder: Builder, control: Control) -> Builder {
        Box::new(move |call| {
            sys::confine(self.orders, self.resources, &control, &self.doorbell)
                .map_err(|cause| Error::config(format!("its sandbox cannot be had: {cause}")))?;
            builder(call)
        })
    }
}

fn cannot_start(error: &io::Error) -> Fault {
    Fault::new(ErrorKind::Spawn, sys::explain(error))
}

/// Tells the parent why the process is about to end, and gives the code to end with.
fn give_up(control: &Control, fault: &Fault) -> i32 {
    let _ = control.send(&Tag::GaveUp.with(&fault.to_bytes()), &[]);
    1
}

impl Verdicts for Region {
    fn is_given_up(&self) -> bool {
        self.is_closed()
    }

    fn is_terminated(&self) -> bool {
        self.has_termination()
    }
}

impl Wake for Doorbell {
    fn wake(self: Arc<Self>) {
        self.ring();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.ring();
    }
}
