//! The demands on a user's types, each with a compile error that fits the place of the type.

use crate::api::Worker;
use crate::wire::Message;
use std::ffi::{CStr, CString, OsStr, OsString};
use std::path::{Path, PathBuf};

/// Compiles if `T` can be an argument.
pub fn argument<T: Argument + ?Sized>() {}

/// Compiles if `T` can be a method's result.
pub fn result<T: Returned + ?Sized>() {}

/// Compiles if `T` can be an argument of a callback.
pub fn callback_argument<T: CallbackArgument + ?Sized>() {}

/// Compiles if `T` can be a callback's result.
pub fn callback_result<T: CallbackResult + ?Sized>() {}

/// Compiles if `T` can be an item of a stream.
pub fn item<T: Streamed + ?Sized>() {}

/// Compiles if a field of type `T` can have a getter.
pub fn getter<T: Gettable + ?Sized>() {}

/// Compiles if `T` can be a worker's saved state.
pub fn state<T: Savable + ?Sized>() {}

/// Compiles if the `T` that `restore` takes is the `S` that `save` gives.
pub fn same_state<T: Restores<S> + ?Sized, S: ?Sized>() {}

/// Compiles if some impl of `W` has the attribute.
pub const fn has_impl<W: Worker + ?Sized>() {}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be sent to a worker",
    label = "an argument must be `Serialize + DeserializeOwned + Send + 'static`",
    note = "derive `Serialize` and `Deserialize` for a type of your own, and wrap a file or socket in `procworker::Fd`",
    note = "or keep this function off the proxy with `#[worker(skip)]`"
)]
pub trait Argument {}

#[diagnostic::do_not_recommend]
impl<T: Message> Argument for T {}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be sent back from a worker",
    label = "a result must be `Serialize + DeserializeOwned + Send + 'static`",
    note = "if it is a `Result` whose error cannot be sent, mark the method `#[worker(flatten)]`",
    note = "if it is a `#[worker]` type that is to stay in the worker, return its proxy, which `procworker::object` gives",
    note = "derive `Serialize` and `Deserialize` for a type of your own, and wrap a file or socket in `procworker::Fd`",
    note = "or keep this method off the proxy with `#[worker(skip)]`"
)]
pub trait Returned {}

#[diagnostic::do_not_recommend]
impl<T: Message> Returned for T {}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be sent from a worker to its caller's callback",
    label = "a callback's argument must be `Serialize + DeserializeOwned + Send + 'static`",
    note = "derive `Serialize` and `Deserialize` for a type of your own, or pass the proxy that `procworker::object` gives",
    note = "or keep this method off the proxy with `#[worker(skip)]`"
)]
pub trait CallbackArgument {}

#[diagnostic::do_not_recommend]
impl<T: Message> CallbackArgument for T {}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be sent from a callback to the worker",
    label = "a callback's result must be `Serialize + DeserializeOwned + Send + 'static`",
    note = "if it is a `Result` whose error cannot be sent, keep the error in a variable of the caller's and return a `bool`",
    note = "or keep this method off the proxy with `#[worker(skip)]`"
)]
pub trait CallbackResult {}

#[diagnostic::do_not_recommend]
impl<T: Message> CallbackResult for T {}

/// No mode implements this. A method that needs its caller to wait demands it of `send()` and the other views,
/// which gives the error below.
#[diagnostic::on_unimplemented(
    message = "this method takes a callback or a `&mut`, so its caller has to wait for it",
    label = "it has only the blocking form",
    note = "call it on one proxy, without `send()`, `all()` or `send_all()`; another thread can do the waiting"
)]
pub trait CannotWait {}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be streamed from a worker",
    label = "an item must be `Serialize + DeserializeOwned + Send + 'static`",
    note = "if it is a `Result` whose error cannot be sent, map the error to a `String`",
    note = "derive `Serialize` and `Deserialize` for a type of your own, and wrap a file or socket in `procworker::Fd`",
    note = "or keep this method off the proxy with `#[worker(skip)]`"
)]
pub trait Streamed {}

#[diagnostic::do_not_recommend]
impl<T: Message> Streamed for T {}

#[diagnostic::on_unimplemented(
    message = "a getter cannot send `{Self}` back from a worker",
    label = "this field must be `Serialize + DeserializeOwned + Send + 'static`",
    note = "derive `Serialize` and `Deserialize` for a type of your own, and wrap a file or socket in `procworker::Fd`",
    note = "or remove `#[worker(get)]`, and write a method that returns the part you need"
)]
pub trait Gettable {}

#[diagnostic::do_not_recommend]
impl<T: Message> Gettable for T {}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be saved, because the caller's process keeps the state",
    label = "a state must be `Serialize + DeserializeOwned + Send + 'static`",
    note = "derive `Serialize` and `Deserialize` for a type of your own, and copy out what a pointer leads to",
    note = "if it is a `Result` whose error is to fail the call, mark the method `#[worker(flatten)]` too"
)]
pub trait Savable {}

#[diagnostic::do_not_recommend]
impl<T: Message> Savable for T {}

#[diagnostic::on_unimplemented(
    message = "`restore` takes `{Self}`, but `save` gives `{S}`",
    label = "make this the type that `save` returns",
    note = "if `save` can fail, mark it `#[worker(flatten)]` too, and take what its `Ok` holds"
)]
pub trait Restores<S: ?Sized> {}

#[diagnostic::do_not_recommend]
impl<T: ?Sized> Restores<T> for T {}

/// What a `&Self` arrives as. A macro cannot tell std's `Path` from a user's type of that name.
pub trait Lend {
    /// The type that decodes from what `Self` encodes to.
    type Owned;
}

impl<T> Lend for T {
    type Owned = T;
}

impl Lend for Path {
    type Owned = PathBuf;
}

impl Lend for OsStr {
    type Owned = OsString;
}

impl Lend for CStr {
    type Owned = CString;
}
