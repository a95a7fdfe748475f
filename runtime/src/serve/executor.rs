//! What drives a worker's async methods, and surrounds all of its code.

use super::incoming::{Callee, Incoming};
use super::recipe::Built;
use crate::error::Result;

/// The choice of `#[worker(runtime = "..")]`. A worker has one from before its constructor until
/// after its `Drop`.
pub trait Executor: Sized + 'static {
    /// Makes one.
    fn start() -> Result<Self>;

    /// Makes it the current one on this thread, until the result is dropped.
    fn enter(&self) -> impl Sized;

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

    fn block_on<F: Future>(future: F) -> F::Output {
        pollster::block_on(future)
    }
}

/// A Tokio runtime. It has one thread of its own, so that tasks and I/O go on between calls.
#[cfg(feature = "tokio")]
#[derive(Debug)]
pub struct Tokio(tokio::runtime::Runtime);

#[cfg(feature = "tokio")]
impl Executor for Tokio {
    fn start() -> Result<Self> {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        runtime.map(Self).map_err(crate::sys::refused("starting its Tokio runtime"))
    }

    fn enter(&self) -> impl Sized {
        self.0.enter()
    }

    fn block_on<F: Future>(future: F) -> F::Output {
        tokio::runtime::Handle::current().block_on(future)
    }
}

/// Builds the user's value under a new executor. `dispatch` is to run its calls.
pub(crate) fn host<E: Executor, S: ?Sized + 'static>(
    build: impl FnOnce() -> Result<Box<S>>,
    dispatch: impl Fn(&mut S, u16, &mut Incoming<'_>) -> Result<()> + 'static,
) -> Built {
    let executor = E::start()?;
    let context = executor.enter();
    let value = Some(build()?);
    drop(context);
    Ok(Box::new(Hosted { value, dispatch, executor }))
}

struct Hosted<E: Executor, S: ?Sized, F> {
    value: Option<Box<S>>,
    dispatch: F,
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
}

impl<E: Executor, S: ?Sized, F> Drop for Hosted<E, S, F> {
    fn drop(&mut self) {
        let _context = self.executor.enter();
        drop(self.value.take());
    }
}
