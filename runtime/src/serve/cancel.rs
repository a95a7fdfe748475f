//! Lets a worker's code learn that its call has been cancelled.

use super::Venue;
use crate::sys::ProcessLocal;
use crate::transport::CancelFlag;
use std::cell::OnceCell;
use std::sync::OnceLock;

/// The flag of a worker process. A fork of it does not have the memory that the flag lies in.
static OF_PROCESS: ProcessLocal<OnceLock<CancelFlag>> = ProcessLocal::new();

thread_local! {
    static OF_THREAD: OnceCell<CancelFlag> = const { OnceCell::new() };
}

/// In a worker: whether the call that is running has been [cancelled](crate::Pending::cancel).
///
/// It reads two words of memory, so a loop can ask at every step. Any thread of a worker's process
/// may ask, but of a worker `in_thread()` only its own. Outside a worker it is false.
///
/// ```
/// use procworker::{Sender, channel, worker};
///
/// #[worker]
/// struct Solver;
///
/// #[worker]
/// impl Solver {
///     pub fn new() -> Self { Self }
///     pub fn search(&self, begun: Sender<()>) -> String {
///         begun.send(()).unwrap();
///         while !procworker::is_cancelled() { std::thread::yield_now() }
///         "the best so far".into()
///     }
/// }
///
/// let solver = SolverProxy::new().spawn()?;
/// let (begun, has_begun) = channel()?;
/// let search = solver.send().search(begun);
/// has_begun.recv()?;
/// search.cancel();
/// assert_eq!(search.recv()?, "the best so far");
/// # Ok::<(), procworker::Error>(())
/// ```
#[must_use]
pub fn is_cancelled() -> bool {
    let of_thread = OF_THREAD.try_with(|flag| flag.get().map(CancelFlag::is_set)).ok().flatten();
    let of_process = || OF_PROCESS.peek().and_then(OnceLock::get).is_some_and(CancelFlag::is_set);
    of_thread.unwrap_or_else(of_process)
}

pub(super) fn install(flag: CancelFlag, venue: Venue) {
    match venue {
        Venue::Process => _ = OF_PROCESS.get().get_or_init(|| flag),
        Venue::Thread => _ = OF_THREAD.with(|own| own.set(flag)),
    }
}
