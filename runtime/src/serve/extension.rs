//! The worker's side in an interpreter, which has loaded the very library that its caller runs.
//!
//! Our initializer connects, as in any program. But it runs inside `dlopen`, so the worker has to wait until the
//! interpreter calls the library.

use super::entry::Connection;
use super::recipe::Recipe;
use crate::sync::lock;
use crate::sys::{self, InterpreterStack, ProcessLocal};
use std::sync::Mutex;

static WAITING: ProcessLocal<Mutex<Option<(Connection, Recipe)>>> = ProcessLocal::new();

pub(super) fn leave_to_interpreter(connection: Connection, recipe: Recipe) {
    *lock(WAITING.get()) = Some((connection, recipe));
}

/// Serves the caller that has started this interpreter, and returns once that stops the worker. So the
/// interpreter can end in its own way. False if no caller has started it.
pub fn serve_in_interpreter(stack: InterpreterStack) -> bool {
    let waiting = lock(WAITING.get()).take();
    let Some((connection, recipe)) = waiting else { return false };
    sys::note_interpreter(stack);
    connection.run_until_stopped(recipe.builder());
    true
}
