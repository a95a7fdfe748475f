//! The `#[worker]` attribute. Depend on `procworker`, which re-exports it.
//!
//! An item passes three stages: `parse` reads it into the `model`, `check` finds what cannot cross
//! a process boundary, and `expand` writes the code. Mistakes are collected along the way, and the
//! user's item is always emitted.
#![forbid(unsafe_code)]

mod check;
mod expand;
mod model;
mod parse;
mod plain_data;
#[cfg(test)]
mod snapshots;
mod syntax;

use proc_macro2::TokenStream;
use syn::{DeriveInput, Error, parse_macro_input};

/// Makes a struct, or any type behind a trait, able to run in a child process.
///
/// Write it on the struct and on one of its impls:
///
/// ```
/// use procworker::worker;
///
/// #[worker]
/// pub struct Env {
///     #[worker(get)]
///     steps: u64,
/// }
///
/// #[worker]
/// impl Env {
///     pub fn new(steps: u64) -> Self {
///         Self { steps }
///     }
///
///     pub fn step(&mut self, action: &str) -> u64 {
///         self.steps += action.len() as u64;
///         self.steps
///     }
/// }
///
/// let env = EnvProxy::new(40).spawn()?;
/// assert_eq!(env.step("up")?, 42);
/// assert_eq!(env.send().steps().recv()?, 42);
/// # Ok::<(), procworker::Error>(())
/// ```
///
/// # What it generates
///
/// | On | Result |
/// |---|---|
/// | `struct Env` | `EnvProxy`, as visible as the struct, with a getter for each `#[worker(get)]` field |
/// | `impl Env` | `impl Worker for Env`, the enums `EnvRequest` and `EnvResponse`, and the proxy's methods and constructors |
/// | `trait Sim` | all of these for `dyn Sim`, and `SimProxy::from_fn(args, build)` |
///
/// Each method that has some `pub` and takes `&self` or `&mut self` is on the proxy, where it takes
/// `&self` and returns `procworker::Result`. Each such function that returns `Self` or
/// `Result<Self, E>` is there too, and returns a `Spec`.
///
/// Arguments and results are any `Message`. A borrow, such as `&str` or `Option<&[T]>`, arrives as the
/// owned value. A proxy is a `Message` too, and `procworker::object` makes one for a value that stays in
/// the worker. The struct itself needs neither `Send` nor serde.
///
/// An argument may also be `impl AsRef<T>`, `impl Into<T>` or `impl IntoIterator`. A `&mut` comes back
/// with the reply, and a closure runs in the caller while that waits.
///
/// A method that returns `impl Iterator<Item = T>` streams, and the proxy gives `Items<T>` for it. One
/// that takes `&mut self` makes only the items that its reader asks for, and one that takes `&self`
/// runs ahead. A method or a constructor may be `async`, which makes no difference to the proxy.
///
/// # Options
///
/// | Option | On | Effect |
/// |---|---|---|
/// | `get` | a field | The proxy gets a method that reads it. |
/// | `skip` | a function | It stays off the proxy. |
/// | `flatten` | a method | Its `Err(e)` becomes `ErrorKind::Failed`; `e` needs only `Display`. |
/// | `timeout = "250ms"` | a method | A call that runs for longer kills the worker. |
/// | `save`, `restore` | two methods | They take the state out and put it back, so that it survives a crash. |
/// | `after_fork` | a method | It runs first in each fork of a template or of a worker. It may return `Result<(), E>`. |
/// | `owns_resources` | that method | It gives each fork its own files and sockets, so those are not checked, and forks run `Drop`. |
/// | `read_only` | a method | The state is not saved after it. If it streams, it runs ahead of its reader. |
/// | `run_ahead` | a method that streams | It makes items before its reader asks, although it takes `&mut self`. |
/// | `codec = "self-describing"` | an impl or a trait | For types such as `serde_json::Value` and untagged enums. |
/// | `runtime = "tokio"` | an impl or a trait | The worker has a Tokio runtime. It needs the feature `tokio`. |
/// | `crate = path` | a struct, an impl or a trait | Where `procworker` is, if it was renamed. |
///
/// ```
/// use procworker::{ErrorKind, worker};
///
/// #[worker]
/// trait Parser {
///     #[worker(flatten, timeout = "1min")]
///     fn parse(&self, text: &str) -> Result<u32, std::num::ParseIntError>;
/// }
///
/// struct Radix(u32);
///
/// impl Parser for Radix {
///     fn parse(&self, text: &str) -> Result<u32, std::num::ParseIntError> {
///         u32::from_str_radix(text, self.0)
///     }
/// }
///
/// let parser = ParserProxy::from_fn(16, Radix).spawn()?;
/// assert_eq!(parser.parse("ff")?, 255);
/// assert_eq!(parser.parse("zz").unwrap_err().kind(), ErrorKind::Failed);
/// # Ok::<(), procworker::Error>(())
/// ```
///
/// `docs/macro.md` in the repository has the full rules.
#[proc_macro_attribute]
pub fn worker(
    options: proc_macro::TokenStream,
    item: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    run(options.into(), item.into()).into()
}

#[doc(hidden)]
#[proc_macro_derive(PlainData, attributes(plain_data))]
pub fn derive_plain_data(item: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let item = parse_macro_input!(item as DeriveInput);
    plain_data::derive(&item).unwrap_or_else(Error::into_compile_error).into()
}

/// Leaves `item` as it is, but takes the blame for each mention of `proxy`. If there is no such
/// type, the compiler's one error then carries the name of this macro, which says what to do.
#[doc(hidden)]
#[proc_macro_attribute]
pub fn the_struct_needs_worker_too(
    proxy: proc_macro::TokenStream,
    item: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    syntax::claim(item.into(), &parse_macro_input!(proxy)).into()
}

fn run(options: TokenStream, tokens: TokenStream) -> TokenStream {
    let mut errors = Vec::new();
    let mut output = parse::with_sized_bounds(parse::without_markers(tokens.clone()));
    if let Some(item) = parse::item(options, tokens, &mut errors) {
        output.extend(expand::item(&check::item(item, &mut errors)));
    }
    output.extend(errors.into_iter().map(Error::into_compile_error));
    output
}
