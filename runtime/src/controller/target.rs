//! What a handle acts on: a worker or a pool, one life of one worker, or an object.

use super::Controller;
use super::lodger::Lodger;
use crate::error::Result;
use crate::serve::{Class, Local, served_id};
use crate::service::{Core, Grant, Import};
use crate::wire::{Codec, Format, ObjectId};
use std::mem;
use std::sync::{Arc, Weak};

/// A handle without its type and its time limit. [`Owner`](super::Owner) has what can be done to
/// it.
#[derive(Clone)]
pub(crate) struct Target {
    /// This field is dropped first. So a pin lets its life go before the last controller waits for
    /// the queue, which may need that life.
    aim: Aim,
    pub(crate) controller: Arc<Controller>,
    /// The format in which the arguments of its calls are encoded.
    pub(crate) format: Format,
}

/// Which part of its controller's service a target is.
#[derive(Clone)]
enum Aim {
    Whole,
    /// The whole of a service that is borrowed from another build.
    Foreign,
    Pin(Arc<Pin>),
    /// An object that lives in one of the service's lives.
    Import(Arc<Import>),
    /// An object of this process. The service is only a stand-in, and has no life.
    Local(Lodger),
}

/// A [`Target`] that keeps nothing alive.
#[derive(Clone)]
pub(crate) struct WeakTarget {
    aim: WeakAim,
    controller: Weak<Controller>,
    format: Format,
}

#[derive(Clone)]
enum WeakAim {
    Whole,
    Foreign,
    Pin(Weak<Pin>),
    Import(Weak<Import>),
    Local(Weak<Local>, &'static Class),
}

/// What the handles of one pinned proxy share. Dropping it lets the life go.
struct Pin {
    core: Arc<Core>,
    grant: Arc<Grant>,
}

impl Target {
    /// The whole of a worker or a pool.
    pub(crate) fn new(controller: Controller) -> Self {
        Self::with_aim(Aim::Whole, controller.share())
    }

    /// The whole of a worker or a pool that is borrowed from another build.
    pub(crate) fn foreign(controller: Controller) -> Self {
        Self::with_aim(Aim::Foreign, controller.share())
    }

    /// The life that `grant` has, or is waiting for.
    pub(super) fn of_pin(controller: Arc<Controller>, grant: Arc<Grant>) -> Self {
        let pin = Pin { core: controller.core.clone(), grant };
        Self::with_aim(Aim::Pin(Arc::new(pin)), controller)
    }

    /// An object in another process. It has the codec of its worker, until it is
    /// [told](Self::speaking) its own.
    #[inline]
    pub(crate) fn of_import(controller: Arc<Controller>, import: Arc<Import>) -> Self {
        let audience = import.life_audience();
        let mut target = Self::with_aim(Aim::Import(import), controller);
        target.format.audience = audience;
        target
    }

    #[inline]
    pub(crate) fn of_local(object: Arc<Local>, class: &'static Class) -> Self {
        let lodger = Lodger { object, class };
        Self { controller: lodger.controller(), aim: Aim::Local(lodger), format: class.format() }
    }

    fn with_aim(aim: Aim, controller: Arc<Controller>) -> Self {
        let format = controller.options().launch.settings.format(controller.core.info.audience);
        Self { aim, controller, format }
    }

    /// Gives an object of another process the `codec` of its type. Between two builds there is only one.
    #[inline]
    pub(crate) fn speaking(mut self, codec: Codec) -> Self {
        if self.import().is_some() && self.format.codec != Codec::BetweenBuilds {
            self.format.codec = codec;
        }
        self
    }

    /// Completes a pin that has got its life: its calls are now encoded for that life.
    pub(crate) fn granted(mut self) -> Self {
        if let Some(audience) = self.grant().and_then(|grant| grant.audience.get()) {
            self.format.audience = *audience;
        }
        self
    }

    #[inline]
    pub(crate) fn core(&self) -> &Arc<Core> {
        &self.controller.core
    }

    #[inline]
    pub(crate) fn is_whole_service(&self) -> bool {
        matches!(self.aim, Aim::Whole)
    }

    #[inline]
    pub(crate) fn is_foreign(&self) -> bool {
        matches!(self.aim, Aim::Foreign)
    }

    /// What ties its calls to one life, if it is a pin or an object.
    #[inline]
    pub(crate) fn grant(&self) -> Option<&Grant> {
        match &self.aim {
            Aim::Pin(pin) => Some(&pin.grant),
            Aim::Import(import) => Some(import.grant()),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn import(&self) -> Option<&Arc<Import>> {
        if let Aim::Import(import) = &self.aim { Some(import) } else { None }
    }

    pub(crate) fn object_id(&self) -> Option<ObjectId> {
        self.import().map(|import| import.id)
    }

    /// The object, if this process has made it.
    #[inline]
    pub(crate) fn lodger(&self) -> Option<&Lodger> {
        if let Aim::Local(lodger) = &self.aim { Some(lodger) } else { None }
    }

    /// The object, if it lives on this thread, however its proxy has come here.
    #[inline]
    pub(crate) fn object_here(&self) -> Option<Arc<Local>> {
        match self.import() {
            Some(import) if self.controller.options().launch.settings.id == served_id() => {
                Local::of_export(import.id)
            }
            _ => Some(&self.lodger()?.object).filter(|object| object.is_here()).cloned(),
        }
    }

    /// The target that a call from this thread has to use. That is another one only for an object
    /// of another thread.
    #[cold]
    pub(crate) fn reach(&self) -> Result<&Self> {
        match &self.aim {
            Aim::Local(lodger) if !lodger.object.is_here() => lodger.visit(),
            _ => Ok(self),
        }
    }

    /// A target that any thread can use, even if this one is an object of the calling thread.
    pub(crate) fn reach_from_afar(&self) -> Result<&Self> {
        if let Aim::Local(lodger) = &self.aim { lodger.visit() } else { Ok(self) }
    }

    pub(crate) fn downgrade(&self) -> WeakTarget {
        let aim = match &self.aim {
            Aim::Whole => WeakAim::Whole,
            Aim::Foreign => WeakAim::Foreign,
            Aim::Pin(pin) => WeakAim::Pin(Arc::downgrade(pin)),
            Aim::Import(import) => WeakAim::Import(Arc::downgrade(import)),
            Aim::Local(lodger) => WeakAim::Local(Arc::downgrade(&lodger.object), lodger.class),
        };
        WeakTarget { aim, controller: Arc::downgrade(&self.controller), format: self.format }
    }
}

impl WeakTarget {
    pub(crate) fn upgrade(&self) -> Option<Target> {
        let controller = self.controller.upgrade()?;
        let aim = match &self.aim {
            WeakAim::Whole => Aim::Whole,
            WeakAim::Foreign => Aim::Foreign,
            WeakAim::Pin(pin) => Aim::Pin(pin.upgrade()?),
            WeakAim::Import(import) => Aim::Import(import.upgrade()?),
            WeakAim::Local(object, class) => {
                Aim::Local(Lodger { object: object.upgrade()?, class })
            }
        };
        Some(Target { aim, controller, format: self.format })
    }

    pub(crate) fn is_alive(&self) -> bool {
        let holders = match &self.aim {
            WeakAim::Whole | WeakAim::Foreign => 1,
            WeakAim::Pin(pin) => pin.strong_count(),
            WeakAim::Import(import) => import.strong_count(),
            WeakAim::Local(object, _) => object.strong_count(),
        };
        holders > 0 && self.controller.strong_count() > 0
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        if let Aim::Import(import) = mem::replace(&mut self.aim, Aim::Whole) {
            import.let_go(self.core());
        }
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        if !self.core.is_inherited() {
            self.core.admin().unpin(&self.grant);
        }
    }
}
