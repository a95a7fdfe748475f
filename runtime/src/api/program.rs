//! A worker that is another program: the caller's spec, and the program's `main`.

use super::spec::Spec;
use super::worker::{Worker, interface_of};
use crate::error::Error;
use crate::launch::{Program, Source};
use crate::serve::{Built, Incoming, serve_program};
use crate::service::Options;
use crate::sys::Executable;
use crate::wire::{Codec, Message};
use std::ffi::OsString;
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::Arc;

impl<W: Worker + ?Sized> Spec<W> {
    /// Runs the worker in the program at `path`, whose `main` calls [`serve`]. That gets `args`.
    ///
    /// The program links its own libraries, and need not be built with this one. So methods are matched by
    /// name, and one that it lacks fails only its own call, with `Protocol`. A value whose type differs
    /// arrives as the same value, or gives `Codec`. [`reload`](crate::Handle::reload) and each restart run
    /// whichever file is at the path then. Under [`template`](Self::template), only a new template does.
    ///
    /// A relative `path` is taken from the working directory as it is now. `PATH` is not searched.
    ///
    /// A spawn fails with `Spawn` if the file cannot be run or ends without serving, and with `Protocol` if
    /// it serves another type or has another minor version of procworker.
    ///
    /// A program that neither ends nor serves gives `Timeout` after the `start_timeout`. `path` may be a
    /// script that ends by running the program with `exec`.
    ///
    /// A proxy that crosses must have a type of the same name. Pass a `Receiver` before anything is sent to
    /// it, or make it with `self_describing_channel`.
    ///
    /// When a stack is read, the program is run once more to name its frames, and that process ends before
    /// `main`. If the file has been replaced by then, the stack has only addresses.
    ///
    /// ```
    /// use procworker::{Spec, worker};
    ///
    /// #[worker]
    /// trait Shape { fn area(&self) -> u32; }
    /// # struct Square(u32);
    /// # impl Shape for Square { fn area(&self) -> u32 { self.0 * self.0 } }
    /// # if std::env::args().any(|arg| arg == "--quiet") { procworker::serve(|side: u32| ShapeProxy::from_fn(side, Square)) }
    /// # let plugin = std::env::current_exe().unwrap();
    ///
    /// let shape = Spec::<dyn Shape>::program(plugin, 3u32).arg("--quiet").spawn()?;
    /// assert_eq!(shape.area()?, 9);
    /// # Ok::<(), procworker::Error>(())
    /// ```
    pub fn program<A: Message>(path: impl AsRef<Path>, args: A) -> Self {
        let path = path.as_ref();
        let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
        let executable = Executable { path, args: Vec::new() };
        let source = Source::Program(Program { executable, interface: interface_of::<W>() }.into());
        let options = Options::new(W::NAME, source, Codec::BetweenBuilds);
        Self::from_options(Options { methods: W::methods, ..options }, &args)
    }
}

impl<W: ?Sized> Spec<W> {
    /// Adds an argument to the command line of a [`program`](Self::program), which has an example.
    ///
    /// Any other worker has no `main` to read it, so its spawn fails with `Config`.
    pub fn arg(mut self, arg: impl Into<OsString>) -> Self {
        match &mut self.options.launch.source {
            Source::Program(program) => Arc::make_mut(program).executable.args.push(arg.into()),
            Source::Recipe(_) | Source::Extension { .. } => {
                self.refuse("`arg` is for a `program`; pass the value to a constructor");
            }
        }
        self
    }
}

/// Has the worker run in the interpreter at `path`. That gets `args`, and then the path of the
/// shared library that holds procworker. It has to load the library, and have it call
/// `serve_in_interpreter`.
pub fn in_interpreter<W: ?Sized>(spec: Spec<W>, path: PathBuf, args: Vec<OsString>) -> Spec<W> {
    spec.with(|options| {
        if let Source::Recipe(recipe) = options.launch.source {
            let interpreter = Executable { path, args }.into();
            options.launch.source = Source::Extension { recipe, interpreter };
        }
    })
}

/// Makes this program the worker of a caller that has started it with [`Spec::program`].
///
/// Call it from `main`, on the main thread. `spec` gets the caller's `args`, and says how to build the
/// worker, which then runs in this process. The caller sets all options, so those of the spec are ignored.
///
/// It never returns. A program that is run by hand says what it is for, and exits with the code 2.
///
/// ```
/// use procworker::worker;
///
/// #[worker]
/// trait Shape { fn area(&self) -> u32; }
///
/// struct Square(u32);
///
/// impl Shape for Square {
///     fn area(&self) -> u32 { self.0 * self.0 }
/// }
///
/// fn main() {
/// #   if std::env::args().len() == 1 {
/// #       let spec = procworker::Spec::<dyn Shape>::program(std::env::current_exe().unwrap(), 3u32);
/// #       return assert_eq!(spec.arg("-").spawn().unwrap().area().unwrap(), 9);
/// #   }
///     procworker::serve(|side: u32| ShapeProxy::from_fn(side, Square))
/// }
/// ```
pub fn serve<A: Message, W: Worker + ?Sized>(spec: impl FnOnce(A) -> Spec<W> + 'static) -> ! {
    serve_program(interface_of::<W>(), Box::new(|call| build_here(spec(call.args()?), call)))
}

/// Runs the constructor of `spec` as the answer to the caller's first `call`.
fn build_here<W: ?Sized>(spec: Spec<W>, call: &mut Incoming<'_>) -> Built {
    let launch = spec.options.launch;
    let Source::Recipe(recipe) = launch.source else {
        return Err(Error::config("a program builds its own worker, and cannot serve a `program`"));
    };
    call.frame.packet = Arc::unwrap_or_clone(spec.args?);
    call.frame.method = launch.constructor.map_or(0, |constructor| constructor.id);
    // This program has encoded the constructor's arguments itself, and so in its own codec.
    let between_builds = mem::replace(&mut call.format.codec, launch.settings.codec);
    let built = recipe.builder()(call);
    call.format.codec = between_builds;
    built
}
