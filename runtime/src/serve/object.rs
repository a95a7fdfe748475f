//! An object in its thread's table, and the calls that are made on it there.

use super::executor::Executor;
use super::home::{self, Local, Tenant};
use super::incoming::{Callbacks, Incoming};
use super::panic;
use crate::error::{Error, ErrorKind, Result};
use crate::wire::{Address, Audience, Codec, Description, Format, Method, ObjectId, Packet};
use std::any::Any;
use std::cell::{RefCell, RefMut};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;

/// The user's value, as an object.
pub(crate) trait Object: 'static {
    fn serve(&mut self, method: u16, call: &mut Incoming<'_>) -> Result<()>;

    /// Runs a method that streams, and pauses after each item.
    fn hand_out<'a>(&'a mut self, method: u16, call: &'a mut Incoming<'_>) -> Generator<'a>;

    fn value(&mut self) -> &mut dyn Any;
}

/// A future that is polled once for each item, and never needs waking.
pub type Generator<'a> = Pin<Box<dyn Future<Output = Result<()>> + 'a>>;

/// What is known of an object's type.
#[derive(Debug)]
pub(crate) struct Class {
    pub(crate) name: &'static str,
    /// A hash of the name, which is the same in every build.
    pub(crate) name_hash: u32,
    /// The kind of its proxy as an attachment; see [`kind_of`](crate::wire::kind_of).
    pub(crate) kind: fn() -> u64,
    pub(crate) codec: Codec,
    pub(crate) methods: fn() -> Vec<&'static Method>,
    /// A function that finds the worker's type in the user's value.
    pub(crate) upcast: &'static (dyn Any + Send + Sync),
}

/// An object's place. It is borrowed while a call or a stream has the object.
pub(super) struct Room<O: ?Sized = dyn Object> {
    pub(super) class: &'static Class,
    object: RefCell<O>,
}

impl Local {
    /// Gives `object` a place on this thread.
    pub(crate) fn of(object: impl Object, class: &'static Class) -> Arc<Self> {
        Self::new(Tenant::Object(Rc::new(Room { class, object: RefCell::new(object) })))
    }

    pub(crate) fn class(&self) -> Result<&'static Class> {
        Ok(self.room()?.class)
    }

    /// Lets `act` use the user's value.
    pub(crate) fn with<R>(&self, act: impl FnOnce(&mut dyn Any) -> R) -> Result<R> {
        Ok(act(self.room()?.enter()?.value()))
    }

    /// Runs a method whose arguments are in `packet`, and leaves its value there.
    pub(crate) fn call(
        &self,
        method: &Method,
        packet: &mut Packet,
        callbacks: Option<Callbacks<'_>>,
    ) -> Result<()> {
        let room = self.room()?;
        let mut object = room.enter()?;
        let mut call = Incoming::direct(room.class.format(), callbacks);
        std::mem::swap(&mut call.frame.packet, packet);
        let outcome = panic::catch(|| object.serve(method.id, &mut call));
        std::mem::swap(&mut call.frame.packet, packet);
        outcome
            .map_err(|fault| Error::from(*fault))?
            .map_err(|error| error.with_may_have_run(call.begun))
    }
}

impl Class {
    /// The format of the messages of a direct call.
    pub(crate) fn format(&self) -> Format {
        Format::new(self.codec, Audience::CALLER, usize::MAX)
    }
}

impl Room {
    #[inline]
    pub(super) fn enter(&self) -> Result<RefMut<'_, dyn Object>> {
        const CAUSE: &str = "the object is in the midst of another call or a stream on this thread; let \
                             that end first, or use `self`";
        self.object.try_borrow_mut().map_err(|_| Error::config(CAUSE))
    }
}

/// Serves a [`Kind::ObjectCall`](crate::wire::Kind::ObjectCall) for the caller of this `life`.
#[inline]
pub(super) fn serve_export(life: u64, call: &mut Incoming<'_>) -> Result<()> {
    let unknown = || Error::new(ErrorKind::Protocol, "the call names no object of this worker's");
    call.begun = false;
    let address = Address::pop(&mut call.frame.packet).ok_or_else(unknown)?;
    let room = home::exported(ObjectId { life, number: address.number }).ok_or_else(unknown)?;
    let mut object = room.enter()?;
    let class = room.class;
    let mut method = call.frame.method;
    match address.method {
        Some(theirs) if theirs.is_foreign => {
            call.format.codec = Codec::BetweenBuilds;
            method = find(class, &theirs.description)?;
        }
        _ => call.format.codec = class.codec,
    }
    object.serve(method, call)
}

/// The id that this build has for a method which another build has described.
#[cold]
fn find(class: &Class, theirs: &Description) -> Result<u16> {
    let ours = Vec::from_iter((class.methods)().into_iter().map(Description::of));
    theirs.find_among(&ours).map_err(|difference| {
        let cause = format!("the worker has another build of `{}`: {difference}", class.name);
        Error::new(ErrorKind::Protocol, cause)
    })
}

/// An `S` that is run by these functions, under the executor `E`.
pub(crate) struct Resident<E: Executor, S: 'static> {
    pub(crate) value: Option<S>,
    pub(crate) serve: fn(&mut S, u16, &mut Incoming<'_>) -> Result<()>,
    pub(crate) hand_out: for<'a> fn(&'a mut S, u16, &'a mut Incoming<'_>) -> Generator<'a>,
    pub(crate) executor: std::marker::PhantomData<E>,
}

impl<E: Executor, S: 'static> Resident<E, S> {
    fn get(&mut self) -> &mut S {
        self.value.as_mut().expect("held until the drop")
    }
}

impl<E: Executor, S: 'static> Object for Resident<E, S> {
    #[inline]
    fn serve(&mut self, method: u16, call: &mut Incoming<'_>) -> Result<()> {
        let _context = E::borrow()?;
        (self.serve)(self.get(), method, call)
    }

    fn hand_out<'a>(&'a mut self, method: u16, call: &'a mut Incoming<'_>) -> Generator<'a> {
        let mut generator = (self.hand_out)(self.get(), method, call);
        Box::pin(std::future::poll_fn(move |context| {
            let _context = E::borrow()?;
            generator.as_mut().poll(context)
        }))
    }

    fn value(&mut self) -> &mut dyn Any {
        self.get()
    }
}

impl<E: Executor, S: 'static> Drop for Resident<E, S> {
    fn drop(&mut self) {
        let _context = E::borrow();
        drop(self.value.take());
    }
}
