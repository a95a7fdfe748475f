//! An object of this process, as its proxies hold it.

use super::Controller;
use super::target::Target;
use crate::error::{Error, ErrorKind, Result};
use crate::launch::{AsGuest, Source};
use crate::serve::{Class, Letter, Local, Mailbox};
use crate::service::{Core, OnDrop, Options};
use crate::sync::lock;
use crate::sys::{ProcessLocal, unique_number};
use crate::wire::{Codec, ObjectId};
use std::any::Any;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// An object that lives on a thread of this process. That thread calls it directly. Any other
/// thread *visits* it, through the service that the object's loop runs for its guests.
#[derive(Clone)]
pub(crate) struct Lodger {
    pub(crate) object: Arc<Local>,
    pub(crate) class: &'static Class,
}

/// The target through which one process visits an object. A fork cannot use its origin's, and so
/// appends its own in `of_fork`.
struct Visit {
    target: Target,
    of_fork: OnceLock<Box<dyn Any + Send + Sync>>,
}

/// An entry in this process's list of classes. The list only grows, and so is read without a lock.
struct ClassEntry {
    kind: u64,
    controller: Arc<Controller>,
    next: OnceLock<Box<Self>>,
}

impl Lodger {
    /// The stand-in controller that all local objects of this class share, since they have no
    /// worker of their own.
    pub(crate) fn controller(&self) -> Arc<Controller> {
        static FIRST: ProcessLocal<OnceLock<Box<ClassEntry>>> = ProcessLocal::new();
        let kind = (self.class.kind)();
        let mut link = FIRST.get();
        loop {
            let entry = link.get_or_init(|| ClassEntry::new(self.class).into());
            if entry.kind == kind {
                return entry.controller.clone();
            }
            link = &entry.next;
        }
    }

    /// The target through which any thread can call the object. The first visit makes it.
    #[inline(never)]
    pub(crate) fn visit(&self) -> Result<&Target> {
        let mut link = &self.object.visit;
        loop {
            let visit = match link.get() {
                Some(visit) => visit,
                None => {
                    let fresh =
                        Box::new(Visit { target: self.begin_visit()?, of_fork: OnceLock::new() });
                    link.get_or_init(|| fresh)
                }
            };
            let visit: &Visit = visit.downcast_ref().expect("nothing else is put there");
            if !visit.target.controller.is_inherited() {
                return Ok(&visit.target);
            }
            link = &visit.of_fork;
        }
    }

    fn begin_visit(&self) -> Result<Target> {
        const CAUSE: &str = "the object was made on a thread that is no worker's, and only that thread can \
                             use it; make it in one of a worker's methods";
        /// The number of the next visited object. These lie above the numbers that the loop gives
        /// to its own exports.
        static NEXT: AtomicU64 = AtomicU64::new(1 << 62);
        let mailbox = self.object.mailbox.as_ref().ok_or_else(|| Error::config(CAUSE))?;
        let controller = guests_of(mailbox);
        let id = ObjectId {
            life: controller.options().launch.settings.life,
            number: NEXT.fetch_add(1, Relaxed),
        };
        let import = controller.core.admin().adopt(id);
        let import = import.ok_or_else(|| {
            Error::new(ErrorKind::Died, "the object's worker has ended").with_state_lost()
        })?;
        mailbox.post(Letter::Export(id, self.object.clone()));
        Ok(Target::of_import(controller, import).speaking(self.class.codec))
    }
}

impl ClassEntry {
    fn new(class: &Class) -> Self {
        const CAUSE: &str = "it is an object of this process, and has no worker of its own";
        let core = Core::stopped(options_for(class.name, class.codec), CAUSE);
        Self {
            kind: (class.kind)(),
            controller: Controller::of(core).share(),
            next: OnceLock::new(),
        }
    }
}

/// The service through which other threads reach the objects of a loop. It is started if none runs.
fn guests_of(mailbox: &Arc<Mailbox>) -> Arc<Controller> {
    let mut current = lock(&mailbox.controller);
    if let Some(controller) = current.as_ref().and_then(Controller::upgrade)
        && !controller.is_over()
    {
        return controller;
    }
    let mut options = options_for("object", Codec::Compact);
    options.launcher = Arc::new(AsGuest(mailbox.clone()));
    options.launch.settings.id = mailbox.worker();
    options.launch.settings.life = unique_number();
    // The loop serves a guest only between the calls of its own caller, which may take any
    // time.
    options.start_timeout = Duration::MAX;
    options.grace = Duration::MAX;
    // The loop may be waiting for the very thread that drops the last handle.
    options.on_drop = OnDrop::BeginShutdown;
    let (controller, _started) = Controller::start(options, Ok(Arc::default()));
    let controller = controller.share();
    *current = Some(Arc::downgrade(&controller) as _);
    controller
}

fn options_for(name: &str, codec: Codec) -> Options {
    Options { restartable: false, forward_logs: false, ..Options::new(name, Source::none(), codec) }
}
