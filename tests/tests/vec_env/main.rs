//! Vector environments, in real processes.

mod autoreset;
mod calling;
mod failures;
mod options;
mod probe;
mod restarting;
mod sending;
mod spaces;
mod spawning;
mod stepping;
