//! The worker that holds some environments, and the calls that it answers.
//!
//! It makes no decisions. The caller's [`Tracker`](super::tracker::Tracker) chooses when to reset
//! and with which seed, so no result depends on which environments share a process.

use super::columns::{EnvOp, EnvOps, OpResult, OpResults};
use super::{Environment, Space};
use crate::call::Spec;
use crate::data::{LentRows, Pointer};
use crate::error::{Error, ErrorKind, Result};
use crate::serve::{Built, Incoming, Recipe, Service, catch};
use crate::wire::{self, Codec, Fault, Message, Method, Packet};
use serde::{Deserialize, Serialize};
use std::convert::identity;
use std::ops::Range;

/// Takes the rows, if this process lacks them, and the environments to build. Returns no results.
pub(super) static BUILD: Method = Method { id: 1, ..Method::named("build") };
/// Takes a range of environments, and gives their [`Spaces`].
pub(super) static SPACES: Method = Method { id: 2, ..Method::named("spaces") };
/// Takes [`EnvOps`], and gives their [`OpResults`].
pub(super) static STEP: Method = Method { id: 3, ..Method::named("step") };
/// The same method as [`STEP`], under the name that the errors of a reset should carry.
pub(super) static RESET: Method = Method { id: 3, ..Method::named("reset") };
/// Takes a [`CallArgs`], and gives a value for each environment in it.
pub(super) static CALL: Method = Method { id: 4, ..Method::named("call") };

/// The environments of one process.
pub(super) struct EnvWorker<E: Environment> {
    /// Indexed as in the whole `VecEnv`. An environment whose build failed holds the fault.
    envs: Vec<Option<FaultResult<Box<E>>>>,
    rows: Option<LentRows<E::Element>>,
    /// An encoded [`Factory`]. Each build decodes its own copy.
    factory: Packet,
    build: fn(Packet, usize) -> Result<E>,
}

/// A result for the caller. Unlike an `Error`, a `Fault` keeps its stack when it is sent.
pub(super) type FaultResult<T> = Result<T, Box<Fault>>;

/// The spaces of the environment `id`.
#[derive(Serialize, Deserialize)]
pub(super) struct Spaces {
    id: usize,
    pub(super) observation: Space,
    pub(super) action: Space,
}

/// The user's function that builds an environment, and its arguments.
type Factory<E, A> = (Pointer<fn(usize, A) -> E>, A);
/// A [`CALL`]'s dispatcher, then the user's function, its arguments and the environments.
type CallArgs<E, A, R> = (Pointer<CallDispatcher<E>>, Pointer<fn(&mut E, &A) -> R>, A, Vec<usize>);
/// Returns the handler that knows a [`CALL`]'s types. The two `()` are to fit `Pointer::owning`.
type CallDispatcher<E> = fn((), ()) -> fn(&mut EnvWorker<E>, &mut Incoming<'_>) -> Result<()>;

impl<E: Environment> EnvWorker<E> {
    pub(super) fn spec<A: Message>(name: &str, args: A, build: fn(usize, A) -> E) -> Spec<Self> {
        let recipe = Recipe::new(identity::<()>, identity::<()>, |_, _, call| -> Built {
            let build = |factory, id| {
                let (build, args): Factory<E, A> = wire::decode(Codec::SelfDescribing, factory)?;
                Ok(build.get()(id, args))
            };
            let factory = call.packet().clone();
            Ok(Box::new(Self { envs: Vec::new(), rows: None, factory, build }))
        });
        Spec::from_recipe(name, recipe, Codec::SelfDescribing, &(Pointer::owning(build), args))
    }

    /// The arguments of a [`CALL`].
    pub(super) fn call_args<A: Message, R: Message>(
        function: fn(&mut E, &A) -> R,
        args: &A,
        ids: &[usize],
    ) -> impl Serialize {
        let dispatcher: CallDispatcher<E> = |(), ()| Self::serve_call::<A, R>;
        (Pointer::owning(dispatcher), Pointer::borrowing(function), args, ids)
    }

    fn serve_call<A: Message, R: Message>(&mut self, call: &mut Incoming<'_>) -> Result<()> {
        let (_, function, args, ids): CallArgs<E, A, R> = call.args()?;
        let apply = |id| Ok(function.get()(built_env(&mut self.envs, id)?, &args));
        call.reply(&ids.into_iter().map(apply).collect::<FaultResult<Vec<R>>>())
    }

    fn rebuild(&mut self, id: usize) {
        self.envs.resize_with(self.envs.len().max(id + 1), || None);
        self.discard(id);
        let built = catch(|| (self.build)(self.factory.clone(), id));
        let built = built.and_then(|env| env.map_err(|error| Box::new(error.into())));
        self.envs[id] = Some(built.map(Box::new).map_err(|fault| name_env(fault, id)));
    }

    fn discard(&mut self, id: usize) {
        // A second failure, in its `Drop`, must not cost the others their step.
        let _ = catch(|| drop(self.envs[id].take()));
    }

    fn spaces(&mut self, ids: Range<usize>) -> FaultResult<Spaces> {
        let mut each = ids.map(|id| -> FaultResult<Spaces> {
            let env = built_env(&mut self.envs, id)?;
            Ok(Spaces { id, observation: env.observation_space(), action: env.action_space() })
        });
        let first = each.next().expect("each process has an environment")?;
        each.try_for_each(|it| first.check_same(&it?).map_err(|error| Box::new(error.into())))?;
        Ok(first)
    }

    fn run_ops(&mut self, ops: EnvOps<E::Action>) -> Result<OpResults<E::Info>> {
        // These ops were meant for a process that crashed, and their rows were taken back.
        if self.rows.is_none() {
            return Err(Error::new(ErrorKind::Stopped, "its environments were lost in a crash"));
        }
        let mut results = OpResults::with_capacity(ops.ids().len());
        for (id, op) in ops.unpack() {
            results.push(self.run_op(id, &op).unwrap_or_else(|fault| {
                self.discard(id);
                OpResult::Failed(fault)
            }));
        }
        Ok(results)
    }

    #[inline]
    fn run_op(&mut self, id: usize, op: &EnvOp<E::Action>) -> FaultResult<OpResult<E::Info>> {
        let env = built_env(&mut self.envs, id)?;
        let row = self.rows.as_mut().expect("`run_ops` has checked").row(id);
        let result = catch(|| {
            let result = match op {
                EnvOp::Step(action) => env.step(action, row).map(OpResult::Stepped),
                EnvOp::Reset(seed) => env.reset(*seed, row).map(OpResult::Started),
            };
            result
                .map_err(|error| Box::new(Error::failed(error.to_string(), error.source()).into()))
        });
        result.and_then(|result| result).map_err(|fault| name_env(fault, id))
    }
}

impl<E: Environment> Service for EnvWorker<E> {
    fn serve(&mut self, call: &mut Incoming<'_>) -> Result<()> {
        match call.method() {
            method if method == STEP.id => {
                let results = self.run_ops(call.args()?)?;
                call.reply(&results)
            }
            method if method == BUILD.id => {
                let (rows, ids): (Option<_>, Vec<usize>) = call.args()?;
                self.rows = rows.or(self.rows.take());
                ids.into_iter().for_each(|id| self.rebuild(id));
                call.reply(&OpResults::<E::Info>::with_capacity(0))
            }
            method if method == SPACES.id => {
                let spaces = self.spaces(call.args()?);
                call.reply(&spaces)
            }
            _ => {
                let missing = || Error::new(ErrorKind::Protocol, "its function did not arrive");
                let dispatcher =
                    Pointer::<CallDispatcher<E>>::find(call.packet()).ok_or_else(missing)?;
                dispatcher.get()((), ())(self, call)
            }
        }
    }
}

impl Spaces {
    /// Refuses `other` unless it has the same spaces.
    pub(super) fn check_same(&self, other: &Self) -> Result<()> {
        let (what, ours, theirs) = if self.observation != other.observation {
            ("observation", &self.observation, &other.observation)
        } else if self.action != other.action {
            ("action", &self.action, &other.action)
        } else {
            return Ok(());
        };
        let cause = format!(
            "environment {} has the {what} space {theirs}, but environment {} has {ours}; \
             all must have the same",
            other.id, self.id
        );
        Err(Error::config(cause))
    }
}

#[inline]
fn built_env<E>(envs: &mut [Option<FaultResult<Box<E>>>], id: usize) -> FaultResult<&mut E> {
    match envs.get_mut(id).and_then(Option::as_mut) {
        Some(Ok(env)) => Ok(env),
        Some(Err(fault)) => Err(fault.clone()),
        None => Err(name_env(Box::new(Fault::new(ErrorKind::Protocol, "it was never built")), id)),
    }
}

#[cold]
fn name_env(mut fault: Box<Fault>, id: usize) -> Box<Fault> {
    fault.cause = format!("environment {id}: {}", fault.cause);
    fault
}
