//! A parent's side of a sandbox.
//!
//! Three things confine a worker, which `confine.rs` has it take on:
//!
//! 1. [Landlock](rules) keeps it from all files but those that are granted, and from other processes' memory
//!    and descriptors.
//! 2. A seccomp [filter] lets through the system calls that touch nothing but the process itself and such files.
//! 3. Any other call waits for the [broker], a thread of this process, which refuses nearly all. It lets
//!    through the few whose harm depends on who makes them, and it counts what the limits would miss.
//!
//! A fork inherits its template's filter. It is the broker that lets only the template fork.

mod broker;
mod filter;
mod memories;
mod request;
mod rules;
mod verdict;

use super::tether::kill_on_hangup;
use crate::error::{Error, Result};
use crate::sync::lock;
use crate::sys::unix::fork::{ClosedInForks, between_forks};
use crate::sys::unix::usage::is_own_procfs;
use crate::sys::unix::{Resource, move_above_stdio};
use crate::sys::{Descent, Orders, Policy, ProcessLocal, SharedMemory, refused};
use memories::Memories;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::task::Waker;

/// What a parent keeps of one confined process. Dropping it kills the process.
#[derive(Debug)]
pub(crate) struct Confinement {
    pid: u32,
    /// How often the process has printed or been refused a call.
    activity: AtomicU64,
    /// The names of the refused calls that have yet to be logged. `attention` is woken when there is another.
    refusals: Mutex<Vec<String>>,
    attention: Waker,
    /// The names of all the calls that have been refused. A template shares this set with its forks.
    refused: Arc<Mutex<BTreeSet<&'static str>>>,
    /// Whether the process has answered its first request, which has built it.
    is_built: AtomicBool,
    /// How many more forks the process may try.
    forks: AtomicU32,
    memories: Memories,
    template: Option<Template>,
    /// A worker could close or reopen its own end of a lifeline, so the parent keeps both ends.
    _lifeline: [ClosedInForks; 2],
}

#[derive(Debug)]
struct Template {
    ruleset_of_forks: Resource,
    /// A rule for a file in `/proc` holds only while that is open.
    _files: Vec<landlock::PathFd>,
}

/// The confined processes, by their ids.
static CONFINED: ProcessLocal<Mutex<BTreeMap<u32, Weak<Confinement>>>> = ProcessLocal::new();

impl Confinement {
    /// For a process that waits for its first message. Also gives what is to be in that.
    pub(crate) fn new(
        policy: &Policy,
        pid: u32,
        descent: Descent,
        attention: Waker,
    ) -> Result<(Arc<Self>, Orders, Vec<Resource>)> {
        let cannot = refused("making its sandbox");
        let mut orders = Orders { pid, filter: None };
        let mut template = None;
        let mut refused = Arc::default();
        let resources = if let Descent::ForkOf(origin) = descent {
            let gone = || cannot(io::Error::other("its template has ended"));
            let origin = Self::of(origin).ok_or_else(gone)?;
            refused = origin.refused.clone();
            let ruleset = &origin.template.as_ref().ok_or_else(gone)?.ruleset_of_forks;
            vec![ruleset.try_clone().map_err(&cannot)?]
        } else {
            if !is_own_procfs() {
                return Err(Error::config("a sandbox needs the `/proc` of its own pid namespace"));
            }
            let mut ruleset = rules::ruleset(policy, &[])?;
            if descent == Descent::Template {
                let files = rules::files_of_template(pid);
                let ruleset_of_forks =
                    std::mem::replace(&mut ruleset, rules::ruleset(policy, &files)?);
                template = Some(Template { ruleset_of_forks, _files: files });
            }
            let filter = filter::compile(policy).map_err(Error::config)?;
            orders.filter = Some(filter.len());
            let memory =
                SharedMemory::sealed(&filter).and_then(|memory| memory.resource.try_clone());
            vec![ruleset, memory.map_err(&cannot)?]
        };
        // The group of a template has the forks that nobody has connected to. A fork has no group yet.
        let victim =
            if descent == Descent::Template { -pid.cast_signed() } else { pid.cast_signed() };
        let confinement = Arc::new(Self {
            pid,
            activity: AtomicU64::new(0),
            refusals: Mutex::default(),
            attention,
            refused,
            is_built: AtomicBool::new(false),
            forks: AtomicU32::new(0),
            memories: Memories::default(),
            template,
            _lifeline: lifeline(victim).map_err(&cannot)?,
        });
        lock(CONFINED.get()).insert(pid, Arc::downgrade(&confinement));
        Ok((confinement, orders, resources))
    }

    fn of(pid: u32) -> Option<Arc<Self>> {
        let confinement = lock(CONFINED.get()).get(&pid).cloned();
        confinement?.upgrade()
    }

    /// Has the broker answer on `listener`, for as long as the process or any fork of it is there.
    pub(crate) fn listen(&self, listener: Resource) -> io::Result<()> {
        broker::listen(listener)
    }

    /// A count that changes before the process writes to its stdout or its stderr, and before it learns of a
    /// refusal.
    #[inline]
    pub(crate) fn activity(&self) -> u64 {
        self.activity.load(SeqCst)
    }

    /// The names of the system calls that the process has been refused for the first time.
    pub(crate) fn take_refusals(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.refusals))
    }

    /// Lets a template fork. It has a second try, since the kernel starts a call afresh after a stop.
    pub(crate) fn allow_fork(&self) {
        self.forks.fetch_add(2, SeqCst);
    }

    /// Takes note that the process has answered all of its requests.
    pub(crate) fn on_idle(&self) {
        self.forks.store(0, SeqCst);
    }

    /// Takes note that the constructor has returned, or in a fork the hook.
    pub(crate) fn on_built(&self) {
        self.is_built.store(true, SeqCst);
    }

    /// Whether the process with this id has a confinement, and so a memory limit, of its own.
    pub(crate) fn is_kept(pid: u32) -> bool {
        Self::of(pid).is_some()
    }

    /// The bytes in the memory files that the process has made and still has.
    pub(crate) fn memory_in_files(&self) -> u64 {
        self.memories.bytes()
    }

    /// What this process is to keep of a `resource` that the confined one has sent, and its size. `None` unless
    /// it is memory that nobody can change.
    pub(crate) fn accept_sealed(&self, resource: Resource) -> Option<(Resource, u64)> {
        self.memories.accept_sealed(resource)
    }

    fn take_permit_to_fork(&self) -> bool {
        self.forks.fetch_update(SeqCst, SeqCst, |forks| forks.checked_sub(1)).is_ok()
    }

    fn may_set_up(&self) -> bool {
        !self.is_built.load(SeqCst) || self.forks.load(SeqCst) > 0
    }

    fn note_refusal(&self, name: &'static str) {
        if lock(&self.refused).insert(name) {
            lock(&self.refusals).push(name.into());
            self.activity.fetch_add(1, SeqCst);
            self.attention.wake_by_ref();
        }
    }
}

impl Drop for Confinement {
    fn drop(&mut self) {
        let mut confined = lock(CONFINED.get());
        // A later process may have got its id.
        if confined.get(&self.pid).is_some_and(|known| known.strong_count() == 0) {
            confined.remove(&self.pid);
        }
    }
}

/// Both ends of a pipe. Whichever is closed first has the other kill the `victim`.
fn lifeline(victim: i32) -> io::Result<[ClosedInForks; 2]> {
    between_forks(|| {
        let (read, write) = io::pipe()?;
        let ends: [OwnedFd; 2] = [move_above_stdio(read)?, move_above_stdio(write)?];
        for end in &ends {
            kill_on_hangup(end, victim)?;
        }
        Ok(ends.map(|end| ClosedInForks::new(end.into())))
    })
}
