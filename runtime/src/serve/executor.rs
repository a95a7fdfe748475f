//! What drives a worker's async methods, and surrounds all of its code.

use super::fork::{AfterFork, Habits};
use super::incoming::{Callee, Incoming};
use super::recipe::Built;
use crate::error::Result;
use crate::wire::Method;
#[cfg(feature = "tokio")]
use tokio::runtime::{Handle, RuntimeFlavor};

/// The choice of `#[worker(runtime = "..")]`. A worker has one from before its constructor until
/// after its `Drop`.
pub trait Executor: Sized + 'static {
    /// Whether it has a thread of its own, unless it is suspended.
    const HAS_THREAD: bool = false;

    /// Makes the executor, and starts its thread if it has one.
    fn start() -> Result<Self>;

    /// Ends the executor's thread, for a process that is to fork.
    fn suspend(&mut self) -> Result<()> {
        Ok(())
    }

    /// Undoes [`Self::suspend`], if that was done.
    fn resume(&mut self) -> Result<()> {
        Ok(())
    }

    /// Makes it the current one on this thread, until the result is dropped.
    fn enter(&self) -> impl Sized;

    /// Makes some executor of this kind the current one, until the result is dropped. An object has none of
    /// its own, and uses its worker's if it can.
    fn borrow() -> Result<impl Sized>;

    /// Runs an async method or constructor to its end, on the worker's own thread.
    fn block_on<F: Future>(future: F) -> F::Output;
}

/// The default, which only sleeps until the future is woken.
#[derive(Debug)]
pub struct Plain;

impl Executor for Plain {
    fn start() -> Result<Self> {
        Ok(Self)
    }

    fn enter(&self) -> impl Sized {}

    #[inline]
    fn borrow() -> Result<impl Sized> {
        Ok(())
    }

    fn block_on<F: Future>(future: F) -> F::Output {
        pollster::block_on(future)
    }
}

/// A Tokio runtime. It has one thread of its own, so that tasks and I/O go on between calls.
#[cfg(feature = "tokio")]
#[derive(Debug)]
pub struct Tokio(Option<tokio::runtime::Runtime>);

#[cfg(feature = "tokio")]
impl Executor for Tokio {
    const HAS_THREAD: bool = true;

    fn start() -> Result<Self> {
        let mut executor = Self(None);
        executor.resume()?;
        Ok(executor)
    }

    fn suspend(&mut self) -> Result<()> {
        let tasks = self.0.as_ref().map_or(0, |runtime| runtime.metrics().num_alive_tasks());
        if tasks > 0 {
            return Err(crate::error::Error::config(format!(
                "it cannot be a template: its constructor has left {tasks} Tokio task(s), which a fork \
                 would lack; spawn them in a method with `#[worker(after_fork)]`"
            )));
        }
        self.0 = None;
        Ok(())
    }

    fn resume(&mut self) -> Result<()> {
        if self.0.is_none() {
            let mut builder = tokio::runtime::Builder::new_multi_thread();
            let built = crate::sys::fork::renewing_sockets(|| {
                builder.worker_threads(1).enable_all().build()
            });
            self.0 = Some(built.map_err(crate::sys::refused("starting its Tokio runtime"))?);
        }
        Ok(())
    }

    fn enter(&self) -> impl Sized {
        self.0.as_ref().map(tokio::runtime::Runtime::enter)
    }

    fn borrow() -> Result<impl Sized> {
        static SHARED: crate::sys::ProcessLocal<std::sync::OnceLock<Result<Tokio>>> =
            crate::sys::ProcessLocal::new();
        // A runtime that has only this thread, as in `#[tokio::test]`, stands still during the call.
        if Handle::try_current()
            .is_ok_and(|current| current.runtime_flavor() == RuntimeFlavor::MultiThread)
        {
            return Ok(None);
        }
        let shared = SHARED.get().get_or_init(Self::start).as_ref().map_err(Clone::clone)?;
        Ok(Some(shared.enter()))
    }

    fn block_on<F: Future>(future: F) -> F::Output {
        // The runtime's own thread drives its I/O and its timers. `Handle::block_on` would panic where
        // async code calls an object of this thread, and that code's budget must not stop this future.
        pollster::block_on(tokio::task::unconstrained(future))
    }
}

/// Builds the user's value under a new executor. `dispatch` is to run its calls, and its `hook` if it has one.
pub(crate) fn host<E: Executor, S: ?Sized + 'static>(
    build: impl FnOnce() -> Result<Box<S>>,
    dispatch: impl Fn(&mut S, u16, &mut Incoming<'_>) -> Result<()> + 'static,
    hook: Option<AfterFork>,
) -> Built {
    let executor = E::start()?;
    let context = executor.enter();
    let value = Some(build()?);
    drop(context);
    Ok(Box::new(Hosted { value, dispatch, hook, executor }))
}

struct Hosted<E: Executor, S: ?Sized, F> {
    value: Option<Box<S>>,
    dispatch: F,
    hook: Option<AfterFork>,
    executor: E,
}

impl<E: Executor, S: ?Sized, F> Callee for Hosted<E, S, F>
where
    F: Fn(&mut S, u16, &mut Incoming<'_>) -> Result<()>,
{
    #[inline]
    fn serve(&mut self, call: &mut Incoming<'_>) -> Result<()> {
        let _context = self.executor.enter();
        (self.dispatch)(self.value.as_mut().expect("held until the drop"), call.method(), call)
    }

    fn enter(&self, body: &mut dyn FnMut()) {
        let _context = self.executor.enter();
        body();
    }

    fn habits(&self) -> Habits {
        let owns_resources = self.hook.is_some_and(|hook| hook.owns_resources);
        Habits { owns_resources, has_runtime: E::HAS_THREAD }
    }

    fn suspend(&mut self) -> Result<()> {
        self.executor.suspend()
    }

    fn after_fork(&mut self, call: &mut Incoming<'_>) -> Result<()> {
        self.executor.resume()?;
        if self.hook.is_none() {
            return Ok(());
        }
        call.frame.method = Method::AFTER_FORK;
        self.serve(call)
    }
}

impl<E: Executor, S: ?Sized, F> Drop for Hosted<E, S, F> {
    fn drop(&mut self) {
        // Without a runtime the value can still be dropped, unless its `Drop` needs one.
        let _ = self.executor.resume();
        let _context = self.executor.enter();
        drop(self.value.take());
    }
}
