//! The worker that holds some environments, and the calls that it answers.
//!
//! The caller's [`Tracker`](super::tracker::Tracker) chooses when to reset and with which seed, so
//! no result depends on which environments share a process. The one exception saves a round trip:
//! under `SameStep`, the worker itself resets an episode that has ended.

use super::backups::LentBackups;
use super::columns::{EnvOp, EnvOps, OpResult, OpResults};
use super::exception::failed;
use super::time_limit::TimeLimit;
use super::{Environment, Fallible, Space, Value};
use crate::api::Spec;
use crate::data::{LentRows, Pointer};
use crate::error::{Error, ErrorKind, Result};
use crate::serve::{Built, Callee, Incoming, Recipe, catch};
use crate::wire::{self, Codec, Fault, Message, Method, Packet};
use serde::{Deserialize, Serialize};
use std::convert::identity;
use std::iter;
use std::ops::Range;

/// Takes the [`Tables`], if this process lacks them, and the environments to build, each with its [`Attributes`].
/// Returns no results.
pub(super) static BUILD: Method = Method { id: 1, ..Method::named("build") };
/// Takes a range of environments, and gives their [`Spaces`].
pub(super) static SPACES: Method = Method { id: 2, ..Method::named("spaces") };
/// Takes [`EnvOps`], and gives their [`OpResults`].
pub(super) static STEP: Method = Method { id: 3, ..Method::named("step") };
/// The same method as [`STEP`], under the name that the errors of a reset should carry.
pub(super) static RESET: Method = Method { id: 3, ..Method::named("reset") };
/// Takes a [`CallArgs`], and gives a [`CallReply`].
pub(super) static CALL: Method = Method { id: 4, ..Method::named("call") };
/// Takes a [`ResetArgs`], and gives their [`OpResults`]. It is dispatched as a [`CALL`] is.
pub(super) static RESET_WITH: Method = Method { id: 4, ..Method::named("reset_with") };
/// Takes [`EnvOps`], and streams each [`OpResult`].
pub(super) static STEP_IN_PARTS: Method = Method { id: 5, ..Method::named("step") };

/// The environments of one process.
pub(super) struct EnvWorker<E: Environment> {
    /// Indexed as in the whole `VecEnv`. An environment whose build failed holds the fault.
    envs: Vec<Option<FaultResult<Box<E>>>>,
    tables: Option<Tables<LentRows<E::Element>, LentBackups, TimeLimit>>,
    /// An encoded [`Factory`]. Each build decodes its own copy.
    factory: Packet,
    build: fn(Packet, usize) -> Result<E>,
}

/// What each process is sent once: the memory that the caller shares with it, and the limit on episodes.
#[derive(Serialize, Deserialize)]
pub(super) struct Tables<R, B, L> {
    pub(super) rows: R,
    /// The rows for each episode's last observation. `None` except under `SameStep`.
    pub(super) finals: Option<R>,
    pub(super) backups: B,
    pub(super) time_limit: Option<L>,
}

/// What has been set on an environment, oldest first. It is set again whenever that is built anew.
pub(super) type Attributes = Vec<(String, Value)>;

/// The user's function that starts an episode from an `A`.
pub(super) type Start<E, A> =
    fn(&mut E, &A, &mut [<E as Environment>::Element]) -> Fallible<<E as Environment>::Info>;

/// What the user's function that builds an `E` may return.
pub(super) trait Product<E>: 'static {
    fn into_env(self) -> Fallible<E>;
}

impl<E: Environment> Product<E> for E {
    fn into_env(self) -> Fallible<E> {
        Ok(self)
    }
}

impl<E: Environment> Product<E> for Fallible<E> {
    fn into_env(self) -> Self {
        self
    }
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
type Factory<P, A> = (Pointer<fn(usize, A) -> P>, A);
/// A [`CALL`]'s dispatcher, then the user's function, its arguments and the environments.
type CallArgs<E, A, R> = (Pointer<CallDispatcher<E>>, Pointer<fn(&mut E, &A) -> R>, A, Vec<usize>);
/// A value for each environment of a [`CALL`]. Or none, and the environments whose build has failed.
pub(super) type CallReply<R> = (Vec<R>, Vec<(usize, Fault)>);
/// A [`RESET_WITH`]'s dispatcher, then the user's function, and each environment with its argument.
type ResetArgs<E, A> = (Pointer<CallDispatcher<E>>, Pointer<Start<E, A>>, Vec<(usize, A)>);
/// Returns the handler that knows a [`CALL`]'s types. The two `()` are to fit `Pointer::owning`.
type CallDispatcher<E> = fn((), ()) -> fn(&mut EnvWorker<E>, &mut Incoming<'_>) -> Result<()>;

impl<E: Environment> EnvWorker<E> {
    pub(super) fn spec<A: Message, P: Product<E>>(
        name: &str,
        args: A,
        build: fn(usize, A) -> P,
    ) -> Spec<Self> {
        let recipe = Recipe::new(identity::<()>, identity::<()>, |_, _, call| -> Built {
            let build = |factory, id| {
                let (build, args): Factory<P, A> = wire::decode(Codec::SelfDescribing, factory)?;
                build.get()(id, args).into_env().map_err(|error| failed(&*error))
            };
            let factory = call.packet().clone();
            Ok(Box::new(Self { envs: Vec::new(), tables: None, factory, build }))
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
        let unbuilt = |&id: &usize| Some((id, *built_env(&mut self.envs, id).err()?));
        let unbuilt = Vec::from_iter(ids.iter().filter_map(unbuilt));
        let ids = if unbuilt.is_empty() { ids } else { Vec::new() };
        let apply = |id| Some(function.get()(built_env(&mut self.envs, id).ok()?, &args));
        call.reply::<CallReply<R>>(&(ids.into_iter().filter_map(apply).collect(), unbuilt))
    }

    /// The arguments of a [`RESET_WITH`].
    pub(super) fn reset_args<A: Message>(
        start: Start<E, A>,
        each: &[(usize, &A)],
    ) -> impl Serialize {
        let dispatcher: CallDispatcher<E> = |(), ()| Self::serve_reset::<A>;
        (Pointer::owning(dispatcher), Pointer::filling(start), each)
    }

    fn serve_reset<A: Message>(&mut self, call: &mut Incoming<'_>) -> Result<()> {
        let (_, start, each): ResetArgs<E, A> = call.args()?;
        self.check_tables()?;
        let results = each.iter().map(|(id, arg)| {
            self.run(*id, |env, row| start.get()(env, arg, row).map(OpResult::started))
        });
        call.reply(&OpResults::pack(each.len(), results))
    }

    fn rebuild(&mut self, id: usize, attributes: &Attributes) {
        self.envs.resize_with(self.envs.len().max(id + 1), || None);
        self.discard(id);
        let built = catch(|| -> Result<E> {
            let mut env = (self.build)(self.factory.clone(), id)?;
            for (name, value) in attributes {
                env.set_attr(name, value).map_err(|error| failed(&*error))?;
            }
            Ok(env)
        });
        let built = built.and_then(|env| env.map_err(|error| Box::new(error.into())));
        self.envs[id] = Some(built.map(Box::new).map_err(|fault| name_env(fault, id)));
    }

    fn discard(&mut self, id: usize) {
        // A panic in the environment's `Drop` must not cost the other environments their step.
        let _ = catch(|| drop(self.envs[id].take()));
    }

    fn spaces(&mut self, ids: Range<usize>) -> FaultResult<Spaces> {
        let mut each = ids.map(|id| -> FaultResult<Spaces> {
            let env = built_env(&mut self.envs, id)?;
            Ok(Spaces { id, observation: env.observation_space(), action: env.action_space() })
        });
        let first = each.next().expect("each process has an environment")?;
        first.observation.check_rows::<E::Element>().map_err(|error| Box::new(error.into()))?;
        for other in each {
            first.check_same(&other?).map_err(|error| Box::new(error.into()))?;
        }
        Ok(first)
    }

    /// Refuses ops that were meant for a process that crashed, whose rows were taken back.
    fn check_tables(&self) -> Result<()> {
        if self.tables.is_none() {
            return Err(Error::new(ErrorKind::Stopped, "its environments were lost in a crash"));
        }
        Ok(())
    }

    /// Runs each op when its result is asked for.
    fn results(
        &mut self,
        ops: EnvOps<E::Action>,
    ) -> Result<impl Iterator<Item = OpResult<E::Info>>> {
        self.check_tables()?;
        let mut ops = ops.unpack();
        // Under `SameStep`, the reset that is to follow the step which has just ended an episode.
        let mut reset = None;
        Ok(iter::from_fn(move || {
            let (id, op) = reset.take().or_else(|| ops.next())?;
            let mut result = self.run(id, |env, row| match &op {
                EnvOp::Step(action) => env.step(action, row).map(OpResult::stepped),
                EnvOp::Reset(seed) => env.reset(*seed, row).map(OpResult::started),
            });
            if result.is_last()
                && let Some(Tables { rows, finals: Some(finals), .. }) = &mut self.tables
            {
                finals.row(id).copy_from_slice(rows.row(id));
                reset = Some((id, EnvOp::Reset(None)));
                result.mark_ended();
            }
            Some(result)
        }))
    }

    /// Runs the user's code on an environment and its row. If that fails, the environment is dropped.
    #[inline]
    fn run(
        &mut self,
        id: usize,
        body: impl FnOnce(&mut E, &mut [E::Element]) -> Fallible<OpResult<E::Info>>,
    ) -> OpResult<E::Info> {
        let Tables { rows, backups, time_limit, .. } =
            self.tables.as_mut().expect("`check_tables` has passed");
        let result = built_env(&mut self.envs, id).and_then(|env| {
            let row = rows.row(id);
            backups.save(id, row);
            let result = catch(|| sendable(body(env, row)));
            result.and_then(|result| result).map_err(|fault| name_env(fault, id))
        });
        match result {
            Ok(mut result) => {
                if let Some(time_limit) = time_limit {
                    time_limit.apply(id, &mut result);
                }
                result
            }
            Err(fault) => {
                self.discard(id);
                OpResult::failed(fault)
            }
        }
    }
}

impl<E: Environment> Callee for EnvWorker<E> {
    fn serve(&mut self, call: &mut Incoming<'_>) -> Result<()> {
        match call.method() {
            method if method == STEP.id => {
                let ops: EnvOps<E::Action> = call.args()?;
                let count = ops.ids().len();
                call.reply(&OpResults::pack(count, self.results(ops)?))
            }
            method if method == STEP_IN_PARTS.id => {
                let ops = call.args()?;
                call.stream_quietly(self.results(ops)?)
            }
            method if method == BUILD.id => {
                let (tables, each): (Option<_>, Vec<(usize, Attributes)>) = call.args()?;
                if tables.is_some() {
                    self.tables = tables;
                }
                for (id, attributes) in each {
                    self.rebuild(id, &attributes);
                }
                call.reply(&OpResults::<E::Info>::none())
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

/// What an environment's method has returned, fit to be sent.
pub(super) fn sendable<T>(returned: Fallible<T>) -> FaultResult<T> {
    returned.map_err(|error| Box::new(failed(&*error).into()))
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
pub(super) fn name_env(mut fault: Box<Fault>, id: usize) -> Box<Fault> {
    fault.cause = format!("environment {id}: {}", fault.cause);
    fault
}
