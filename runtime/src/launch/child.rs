//! The default launcher: it starts a process or takes over a fork, and connects to it.

use super::confined::{Confined, Escaping};
use super::fork::{Claimed, claim_fork};
use super::link::{LaunchConfig, Launcher, Link, Source};
use super::memory_limit::MemoryLimit;
use super::process::{Parts, Process};
use crate::error::{Error, ErrorKind, Result};
use crate::monitor::Watch;
use crate::output::{Output, OutputPipes};
use crate::serve::{self, Boot, Lineage, Manifest, Task};
use crate::sys::{self, Build, Command, Control, Resource, Setup, Streams, refused, symbolizer};
use crate::sys::{Confinement, Descent, Executable, Library, Orders};
use crate::transport::{CallerEnd, Region};
use crate::wire::Packet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::sync::Arc;

/// Runs each worker in a process on this machine.
#[derive(Debug)]
pub(crate) struct InChild;

/// A process that waits for its first message, and what is to be in that.
struct Newcomer {
    child: sys::Process,
    control: Control,
    task: Task,
    /// The resources that the task needs, and then those of the sandbox. They are sent before the
    /// region's memory.
    resources: Vec<Resource>,
    pipes: Option<OutputPipes>,
    /// Whether it is a plain worker, a template or a fork, which matters if it gets a sandbox.
    descent: Descent,
}

/// What a launch makes beside a process.
struct Ties {
    confinement: Option<Arc<Confinement>>,
    limiter: Option<Box<MemoryLimit>>,
    region: Region,
}

impl Launcher for InChild {
    fn launch(&self, config: &LaunchConfig, watch: Watch) -> Result<Box<dyn Link>> {
        check(config)?;
        let (pipes, streams) = open_pipes(config, watch)?;
        let unpiped =
            if config.output == Output::Discard { Streams::Discarded } else { Streams::Inherited };
        let executable = executable_of(&config.source)?;
        let command = Command {
            executable: executable.as_ref(),
            name: &config.name,
            env: &config.env,
            env_clear: config.env_clear || config.sandbox.is_some(),
            current_dir: config.current_dir.as_deref(),
            output: streams.map_or(unpiped, Streams::Piped),
        };
        let (task, resources) = task_of(&config.source, &command)?;
        let (child, control) = sys::Process::spawn(serve::entry(), command)?;
        // The rest is made while the child loads.
        let is_template = config.settings.lineage == Lineage::Template;
        let descent = if is_template { Descent::Template } else { Descent::Worker };
        Newcomer { child, control, task, resources, pipes, descent }.link(config, watch)
    }

    fn can_fork(&self) -> bool {
        sys::fork::is_possible()
    }

    fn adopt(&self, reply: Packet, config: &LaunchConfig, watch: Watch) -> Result<Box<dyn Link>> {
        link_fork(claim_fork(&reply)?, config, watch)
    }
}

/// Connects to a fork that has been [claimed](claim_fork).
pub(crate) fn link_fork(
    fork: Claimed,
    config: &LaunchConfig,
    watch: Watch,
) -> Result<Box<dyn Link>> {
    let Claimed { child, control, confined_origin } = fork;
    if confined_origin.is_some() != config.sandbox.is_some() {
        return Err(Error::config(
            "a fork has a sandbox only if its template has, and then always",
        ));
    }
    // A fork has inherited its origin's output. That is right unless the output is captured, in
    // which case it gets pipes of its own.
    let (pipes, streams) = open_pipes(config, watch)?;
    let resources = streams.map(Vec::from).unwrap_or_default();
    let descent = confined_origin.map_or(Descent::Worker, Descent::ForkOf);
    Newcomer { child, control, task: Task::GoOn, resources, pipes, descent }.link(config, watch)
}

/// What a new process is told to do in order to find its worker's code, with the resources for that.
fn task_of(source: &Source, command: &Command<'_>) -> Result<(Task, Vec<Resource>)> {
    match source {
        Source::Recipe(recipe) => {
            Ok((Task::Follow { recipe: *recipe, build: Build::own() }, Vec::new()))
        }
        Source::Extension { recipe, .. } => {
            let library = own_library()?.identity;
            Ok((Task::Extend { recipe: *recipe, build: Build::own(), library }, Vec::new()))
        }
        Source::Program(program) => {
            let file = symbolizer::register(&program.executable, command);
            let manifest = Manifest::new(&program.executable.path, &program.interface);
            let (memory, len) = manifest.share().map_err(refused("describing its type"))?;
            let build = Build { id: sys::unique_number(), file };
            Ok((Task::Serve { manifest: len, build }, vec![memory]))
        }
    }
}

/// The file to start for a worker from `source`. `None` for this program's own.
fn executable_of(source: &Source) -> Result<Option<Executable>> {
    Ok(match source {
        Source::Recipe(_) => None,
        Source::Program(program) => Some(program.executable.clone()),
        Source::Extension { interpreter, .. } => {
            let mut interpreter = Executable::clone(interpreter);
            interpreter.args.push(own_library()?.path.into());
            Some(interpreter)
        }
    })
}

fn own_library() -> Result<Library> {
    sys::own_library().map_err(|cause| Error::new(ErrorKind::Spawn, cause))
}

/// Refuses what the system would reject with a less helpful error, or not at all.
fn check(config: &LaunchConfig) -> Result<()> {
    if let Source::Recipe(recipe) | Source::Extension { recipe, .. } = &config.source
        && !recipe.is_portable()
    {
        let cause = "its function lies in another executable or shared library than procworker; \
                     wrap it in a closure, link procworker beside it, or use `in_thread()`";
        return Err(Error::new(ErrorKind::Spawn, cause));
    }
    let has = |text: &OsStr, byte| text.as_encoded_bytes().contains(&byte);
    let is_bad = |(key, value): &&(OsString, OsString)| {
        key.is_empty() || has(key, b'=') || has(key, 0) || has(value, 0)
    };
    if let Some((key, _)) = config.env.iter().find(is_bad) {
        let cause =
            format!("{key:?} cannot be set: a variable needs a name without `=`, and no NUL");
        return Err(Error::config(cause));
    }
    let args = config.source.program().map_or(&[][..], |program| &program.executable.args);
    if let Some(arg) = args.iter().find(|arg| has(arg, 0)) {
        return Err(Error::config(format!("the argument {arg:?} has a NUL, which none can")));
    }
    if config.name.contains('\0') {
        return Err(Error::config("a process cannot have a NUL in its name"));
    }
    Ok(())
}

/// Opens the pipes through which output and logs come, if any do. Also gives the worker's ends, if
/// its stdout and stderr are captured.
fn open_pipes(
    config: &LaunchConfig,
    watch: Watch,
) -> Result<(Option<OutputPipes>, Option<[Resource; 2]>)> {
    let Some(mut sink) = config.sink.clone() else { return Ok((None, None)) };
    if config.sandbox.is_some() {
        sink = Arc::new(Escaping(sink));
    }
    let (pipes, streams) =
        OutputPipes::open(sink, config.output, watch).map_err(refused("making its pipes"))?;
    Ok((Some(pipes), streams))
}

impl Newcomer {
    /// Sends the process its first message, and gives the link to it. If that fails, the process is killed.
    fn link(mut self, config: &LaunchConfig, watch: Watch) -> Result<Box<dyn Link>> {
        let ties = self.tie(config, watch);
        let Self { child, control, task, pipes, descent, .. } = self;
        let Ties { confinement, limiter, region } = match ties {
            Ok(ties) => ties,
            Err(error) => {
                child.abort();
                return Err(error);
            }
        };
        let end = CallerEnd::new(region, control, watch.waker(), config.settings.max_message);
        let program = config.source.program().filter(|_| matches!(task, Task::Serve { .. }));
        let process = Process::new(Parts {
            end: end.passing_blobs(config.is_relayed),
            child,
            program: program.map(|program| program.executable.path.clone()),
            pipes,
            memory_limit: config.memory_limit,
            limiter,
            watch,
        });
        let Some((confinement, policy)) = confinement.zip(config.sandbox.as_ref()) else {
            return Ok(Box::new(process));
        };
        let link = Confined::new(process, confinement, descent, policy, config);
        Ok(Box::new(link.map_err(refused("measuring its memory"))?))
    }

    fn tie(&mut self, config: &LaunchConfig, watch: Watch) -> Result<Ties> {
        let mut confinement = None;
        let mut orders = None;
        if let Some(policy) = &config.sandbox {
            let (made, for_worker, resources) =
                Confinement::new(policy, self.child.id(), self.descent, watch.waker())?;
            confinement = Some(made);
            orders = Some(for_worker);
            self.resources.extend(resources);
        }
        let limiter = self.limit_memory(config, confinement.clone(), watch);
        let limiter = limiter.map_err(refused("setting its `memory_limit`"))?;
        let region = self.connect(config, orders, watch).map_err(refused("connecting to it"))?;
        Ok(Ties { confinement, limiter, region })
    }

    /// Sets the `memory_limit`. Gives what has to keep it, unless the system does that itself.
    fn limit_memory(
        &mut self,
        config: &LaunchConfig,
        confinement: Option<Arc<Confinement>>,
        watch: Watch,
    ) -> io::Result<Option<Box<MemoryLimit>>> {
        let Some(bytes) = config.memory_limit else { return Ok(None) };
        if self.child.limit_memory(bytes)? {
            return Ok(None);
        }
        let mut limiter = MemoryLimit::new(bytes, self.child.id(), watch.waker())?;
        let is_template = self.descent == Descent::Template;
        limiter.counts_descendants = match confinement {
            // In a sandbox only a template has descendants, and it may have kept some from getting a limiter.
            Some(_) => is_template,
            // Each fork has a limiter of its own, and must not take its template down with it.
            None => !is_template,
        };
        limiter.confinement = confinement;
        Ok(Some(limiter.into()))
    }

    fn connect(
        &mut self,
        config: &LaunchConfig,
        sandbox: Option<Orders>,
        watch: Watch,
    ) -> io::Result<Region> {
        let name = crate::text::prefix(&config.name, 15).into();
        let setup = Setup { name, captured: config.output.is_captured() };
        let ties = self.child.tie(&self.control, &watch.notifier()?)?;
        let (region, memory) = Region::create()?;
        let boot = Boot {
            setup,
            task: self.task,
            memory_limit: config.memory_limit,
            sandbox,
            region: memory.id,
            settings: config.settings.clone(),
        };
        let boot = postcard::to_stdvec(&boot).expect("a boot message is plain data");
        let resources =
            Vec::from_iter(ties.iter().chain(&self.resources).chain([&*memory.resource]));
        match sys::QuotaWait::send(&self.control, &boot, &resources) {
            // A child that has died already is reported like any other, with its status.
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error),
            _ => Ok(region),
        }
    }
}
