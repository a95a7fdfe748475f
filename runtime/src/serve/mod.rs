//! The worker's side: the entry before `main`, the loop, and reports of panics.

mod caller;
mod cancel;
mod entry;
#[cfg(feature = "tracing")]
mod events;
mod executor;
mod extension;
mod fork;
mod guest;
mod home;
mod incoming;
pub(crate) mod lending;
mod local_stream;
mod logs;
mod memory;
mod object;
mod pace;
mod panic;
mod program;
mod recipe;
mod save;
mod server;
mod table;

pub use cancel::is_cancelled;
pub(crate) use entry::{Boot, Task, entry};
#[cfg(feature = "tokio")]
pub use executor::Tokio;
pub(crate) use executor::host;
pub use executor::{Executor, Plain};
pub use extension::serve_in_interpreter;
pub use fork::AfterFork;
pub(crate) use fork::Lineage;
pub(crate) use guest::{Arrival, Farewell, Letter, Mailbox};
pub(crate) use home::Local;
pub(crate) use incoming::Callee;
pub use incoming::Incoming;
#[cfg(all(
    any(test, fuzzing),
    feature = "sandbox",
    target_os = "linux",
    not(procworker_posix)
))]
pub(crate) use logs::replies_of_this_process;
pub(crate) use memory::MemoryGauge;
pub use object::Generator;
pub(crate) use object::{Class, Resident};
pub use pace::Pace;
pub(crate) use panic::catch;
pub(crate) use program::{Manifest, serve_program};
pub(crate) use recipe::{Built, Recipe};
pub(crate) use server::{OnPanic, Settings, Venue, serve, served_id};
