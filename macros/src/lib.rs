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
/// A `timeout` has one of the units `ns`, `us`, `ms`, `s`, `min` and `h`, and may have a fraction. Give
/// `crate` to both attributes.
///
/// # Arguments and results
///
/// `&T` and `Cow<T>` arrive as `T`, and `&str`, `&[T]`, `&Path`, `&OsStr` and `&CStr` as their owned
/// forms. They can lie inside each other, and inside an `Option`, a `Result`, a tuple, an array or a
/// collection of std's, but not inside a type of your own. A type parameter that has only the bound
/// `AsRef`, `Into` or `IntoIterator` counts as that `impl`. A method that returns `!` gives
/// `Result<()>`.
///
/// A callback is an `impl Fn`, `impl FnMut`, `impl FnOnce`, `&dyn Fn` or `&mut dyn FnMut`. Its
/// arguments are sent as a method's are, `&mut` included. If one of its messages cannot be carried, the
/// method unwinds.
///
/// `Box<dyn Iterator>` streams too, and so do the other iterator traits of std. The iterator need not
/// be `Send`.
///
/// A function is taken for a constructor that can fail if it returns `X<Self, ..>`, where `X` is
/// `Fallible` or ends in `Result`. For an alias with another name, mark it `flatten`.
///
/// # Saving
///
/// `save` is a `fn(&self) -> State`, and may return a borrow, or with `flatten` a `Result`. `restore`
/// is a `fn(&mut self, State)`, and may take a borrow, and return `Result<(), E>` where `E: Display`.
/// Both can have any name, and can be `async`. `State` is any `Message` up to `max_message`.
///
/// # The proxy and the enums
///
/// A function on the proxy keeps its visibility, its docs and its `cfg`, `allow` and `deprecated`
/// attributes. So the examples in a method's docs run twice as doctests.
///
/// The two enums let a program choose a call at run time, through `Handle::request`. They are
/// `#[non_exhaustive]`, with a variant for each method that `send()` can call:
/// `set_seed(&mut self, seed: u64)` gives the request `SetSeed { seed }` and the response
/// `SetSeed(())`. An argument that is a pattern is named by its place, as in `arg0`. Each enum is
/// `Clone`, `PartialEq` and `Eq` if its fields are, and its `Debug` prints `_` for a field that lacks
/// it. Another crate cannot make the request of a `pub(crate)` method.
///
/// # Generics and traits
///
/// The proxy has the struct's type parameters. The macro adds the bound `Message` for each that is
/// sent, except by a function or field that has a `cfg`. One that is never sent needs only `'static`.
///
/// Each method of a trait is on the proxy, unless it has `skip` or `where Self: Sized`. Those of
/// supertraits are not. The trait can have type parameters, but no associated types or constants. The
/// macro adds `where Self: Sized` to a method that is `async` or has an `impl Trait` or a type
/// parameter. That one is on the proxy, but only a method of the same sort can call it from the trait's
/// own provided code, and nothing can through a `&dyn Trait`.
///
/// # Limits
///
/// - Only one impl can have the attribute. A `cfg` that removes it must remove the struct's attribute
///   too.
/// - An impl in another module must find the proxy as it finds the struct: write `impl sim::Env`, or
///   import both `Env` and `EnvProxy`.
/// - The attribute cannot see methods that a macro inside the impl generates, nor `#[worker(..)]`
///   inside a `cfg_attr`. The whole impl can come from a macro.
///
/// The repository's `docs/methods.md` teaches all this by example.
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
