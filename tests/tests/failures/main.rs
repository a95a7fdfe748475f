//! Every way in which a worker or its host can fail, and what each is to lead to.

mod builds;
mod crashes;
mod fixtures;
mod guard;
mod host;
mod hosts;
mod libraries;
mod limits;
mod no_pidfd;
mod orphans;
mod panics;
mod resources;
mod restarts;
mod risky;
mod shutdown;
mod starting;
mod transport;
mod waiting;
