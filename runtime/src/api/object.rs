//! Objects: values that live in a worker, behind proxies of their own.

use super::handle::Handle;
use super::passing::{Passing, hash_of};
use super::worker::{Dispatch, Proxy, Worker};
use crate::controller::Target;
use crate::error::{Error, Result};
use crate::serve::{Class, Local, Resident};
use crate::wire::{Method, kind_of};
use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;

/// Finds the `W` in an object's value.
type Upcast<W> = fn(&mut dyn Any) -> Option<&mut W>;

/// Keeps `value` on this thread, and gives its proxy, which a method can return anywhere in its result.
///
/// The value needs no constructor, and need not be `Send`. Its calls share the order, the limits and the
/// crash reports of the worker that it lives in. It is dropped there with its last proxy, and before the
/// worker's own struct. Once that worker has died or been restarted, its calls fail with
/// [`state_lost`](Error::state_lost).
///
/// On its own thread the proxy calls it directly, so a unit test needs no worker.
///
/// The value is also dropped if its reply is never taken, or if the process that held its proxy dies. It
/// keeps its worker alive, and at a shutdown the newest object is dropped first. A call that has it as an
/// argument goes to its worker, and fails as its own calls do once that has ended.
///
/// A direct call has no time limit, and gives `Config` if the object is in the midst of a call. The
/// worker's other threads can use the proxy too, also with no limit. Their calls take turns with its
/// caller's, so a method must not wait for one of them. An object that was made outside any worker
/// gives `Config` on every other thread, and if it is last dropped there, it stays until its own thread
/// ends.
///
/// ```
/// use procworker::worker;
///
/// #[worker]
/// struct Document(String);
///
/// #[worker]
/// impl Document {
///     pub fn append(&mut self, text: &str) -> usize { self.0 += text; self.0.len() }
/// }
///
/// #[worker]
/// struct Library;
///
/// #[worker]
/// impl Library {
///     pub fn new() -> Self { Self }
///     pub fn open(&self, text: String) -> DocumentProxy { procworker::object(Document(text)) }
/// }
///
/// let document = LibraryProxy::new().spawn()?.open("one".into())?;
/// assert_eq!(document.append(" two")?, 7);
/// assert_eq!(Library.open("no worker".into()).append("!")?, 10);
/// # Ok::<(), procworker::Error>(())
/// ```
pub fn object<W: Worker>(value: W) -> W::Proxy {
    let object = Resident::<W::Executor, W> {
        value: Some(value),
        serve: W::dispatch,
        hand_out: W::hand_out,
        executor: PhantomData,
    };
    let class = &const { class_of::<W>(&((|value| value.downcast_mut()) as Upcast<W>)) };
    proxy_of::<W>(Local::of(object, class), class)
}

/// As [`object`], for a value that is to be known by its `#[worker]` trait.
///
/// ```
/// use procworker::worker;
///
/// #[worker]
/// trait Shape {
///     fn area(&self) -> u32;
/// }
///
/// struct Square(u32);
///
/// impl Shape for Square {
///     fn area(&self) -> u32 { self.0 * self.0 }
/// }
///
/// let shape: ShapeProxy = procworker::trait_object(Square(3));
/// assert_eq!(shape.area()?, 9);
/// # Ok::<(), procworker::Error>(())
/// ```
pub fn trait_object<P: Proxy<Worker: Dispatch<S>>, S: 'static>(value: S) -> P {
    fn upcast<W: Dispatch<S> + ?Sized, S: 'static>(value: &mut dyn Any) -> Option<&mut W> {
        value.downcast_mut().map(W::upcast)
    }
    let object = Resident::<<P::Worker as Worker>::Executor, S> {
        value: Some(value),
        serve: <P::Worker as Dispatch<S>>::dispatch,
        hand_out: <P::Worker as Dispatch<S>>::hand_out,
        executor: PhantomData,
    };
    let class = &const { class_of::<P::Worker>(&(upcast::<P::Worker, S> as Upcast<P::Worker>)) };
    proxy_of::<P::Worker>(Local::of(object, class), class)
}

/// Lets `act` use the value behind an object's proxy, on the thread that holds it.
///
/// So a method can take one of its worker's objects as an argument, and reach what cannot be sent.
///
/// # Errors
/// `Config` if the value is not on this thread, or is in the midst of a call.
///
/// ```
/// use procworker::{object, with_object, worker};
///
/// #[worker]
/// struct Key(std::rc::Rc<str>);
///
/// #[worker]
/// impl Key {
///     pub fn bits(&self) -> usize { 8 * self.0.len() }
/// }
///
/// #[worker]
/// struct Vault;
///
/// #[worker]
/// impl Vault {
///     pub fn new() -> Self { Self }
///     pub fn key(&self) -> KeyProxy { object(Key("secret".into())) }
///     #[worker(flatten)]
///     pub fn fits(&self, key: &KeyProxy, guess: &str) -> procworker::Result<bool> {
///         with_object(key, |key: &mut Key| *key.0 == *guess)
///     }
/// }
///
/// let vault = VaultProxy::new().spawn()?;
/// assert!(vault.fits(&vault.key()?, "secret")?);
/// # Ok::<(), procworker::Error>(())
/// ```
pub fn with_object<W: Worker + ?Sized, R>(
    proxy: &W::Proxy,
    act: impl FnOnce(&mut W) -> R,
) -> Result<R> {
    const ELSEWHERE: &str = "`with_object` needs an object of this thread, and this proxy's is elsewhere; \
                             call its methods instead";
    let run = || {
        let object = proxy.handle().target.object_here().ok_or_else(|| Error::config(ELSEWHERE))?;
        let upcast = object.class()?.upcast.downcast_ref::<Upcast<W>>();
        let result = object.with(|value| Some(act(upcast?(value)?)))?;
        result.ok_or_else(|| Error::config(ELSEWHERE))
    };
    run().map_err(|error: Error| error.with_worker(W::NAME))
}

const fn class_of<W: Worker + ?Sized>(upcast: &'static Upcast<W>) -> Class {
    Class {
        name: W::NAME,
        name_hash: hash_of(W::NAME),
        kind: kind_of::<Passing<W>>,
        codec: W::CODEC,
        // An object is never saved or forked, so it has no hooks.
        methods: || W::methods().into_iter().filter(|method| !Method::is_hook(method.id)).collect(),
        upcast,
    }
}

fn proxy_of<W: Worker + ?Sized>(object: Arc<Local>, class: &'static Class) -> W::Proxy {
    W::Proxy::from_handle(Handle::new(Target::of_local(object, class), None))
}
