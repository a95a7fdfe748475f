//! The worker that holds some environments, and the calls that it answers.
//!
//! It does as it is told: the caller's [`Ledger`](super::ledger::Ledger) decides when to reset and
//! with which seed, so nothing depends on which environments share a process.

use super::columns::{Order, Orders, Outcome, Outcomes};
use super::{Environment, Space};
use crate::call::Spec;
use crate::data::{LentRows, Pointer};
use crate::error::{Error, ErrorKind, Result};
use crate::serve::{Built, Incoming, Recipe, Service, catch};
use crate::wire::{self, Codec, Fault, Message, Method, Packet};
use serde::{Deserialize, Serialize};
use std::convert::identity;
use std::ops::Range;

/// Takes the rows, if this life has none yet, and environments to build anew. Gives no outcomes.
pub(super) static BUILD: Method = Method { id: 1, ..Method::named("build") };
/// Takes a range of environments, and gives their [`Spaces`].
pub(super) static SPACES: Method = Method { id: 2, ..Method::named("spaces") };
/// Takes [`Orders`], and gives their [`Outcomes`].
pub(super) static STEP: Method = Method { id: 3, ..Method::named("step") };
/// The same, under the name that errors should carry.
pub(super) static RESET: Method = Method { id: 3, ..Method::named("reset") };
/// Takes a [`Visit`], and gives a value for each environment in it.
pub(super) static CALL: Method = Method { id: 4, ..Method::named("call") };

/// The environments of one process.
pub(super) struct Worker<E: Environment> {
    /// By their index in the whole `VecEnv`. One whose build failed keeps the reason.
    envs: Vec<Option<Attempt<Box<E>>>>,
    rows: Option<LentRows<E::Element>>,
    /// A [`Plan`], of which each build decodes a copy of its own.
    plan: Packet,
    build: fn(Packet, usize) -> Result<E>,
}

/// Unlike an `Error`, a fault keeps its stack on the way to the caller.
pub(super) type Attempt<T> = Result<T, Box<Fault>>;

/// The spaces of the environment `id`.
#[derive(Serialize, Deserialize)]
pub(super) struct Spaces {
    id: usize,
    pub(super) observation: Space,
    pub(super) action: Space,
}

/// The user's function that builds an environment, and its arguments.
type Plan<E, A> = (Pointer<fn(usize, A) -> E>, A);
/// The user's function, its arguments and its environments, after the function that knows the types.
type Visit<E, A, R> = (Pointer<Reader<E>>, Pointer<fn(&mut E, &A) -> R>, A, Vec<usize>);
/// Picks the handler for a visit of some types.
type Reader<E> = fn((), ()) -> fn(&mut Worker<E>, &mut Incoming<'_>) -> Result<()>;

impl<E: Environment> Worker<E> {
    pub(super) fn spec<A: Message>(name: &str, args: A, build: fn(usize, A) -> E) -> Spec<Self> {
        let recipe = Recipe::new(identity::<()>, identity::<()>, |_, _, call| -> Built {
            let build = |plan, id| {
                let (build, args): Plan<E, A> = wire::decode(Codec::SelfDescribing, plan)?;
                Ok(build.get()(id, args))
            };
            Ok(Box::new(Self { envs: Vec::new(), rows: None, plan: call.packet().clone(), build }))
        });
        Spec::from_recipe(name, recipe, Codec::SelfDescribing, &(Pointer::owning(build), args))
    }

    /// The arguments of a [`CALL`].
    pub(super) fn visit<A: Message, R: Message>(
        function: fn(&mut E, &A) -> R,
        args: &A,
        ids: &[usize],
    ) -> impl Serialize {
        let reader: Reader<E> = |(), ()| Self::receive_visit::<A, R>;
        (Pointer::owning(reader), Pointer::borrowing(function), args, ids)
    }

    fn receive_visit<A: Message, R: Message>(&mut self, call: &mut Incoming<'_>) -> Result<()> {
        let (_, function, args, ids): Visit<E, A, R> = call.args()?;
        let visit = |id| Ok(function.get()(built(&mut self.envs, id)?, &args));
        call.reply(&ids.into_iter().map(visit).collect::<Attempt<Vec<R>>>())
    }

    fn rebuild(&mut self, id: usize) {
        self.envs.resize_with(self.envs.len().max(id + 1), || None);
        self.discard(id);
        let built = catch(|| (self.build)(self.plan.clone(), id));
        let built = built.and_then(|env| env.map_err(|error| Box::new(error.into())));
        self.envs[id] = Some(built.map(Box::new).map_err(|fault| blame(fault, id)));
    }

    fn discard(&mut self, id: usize) {
        // A second failure, in its `Drop`, must not cost the others their step.
        let _ = catch(|| drop(self.envs[id].take()));
    }

    fn spaces(&mut self, ids: Range<usize>) -> Attempt<Spaces> {
        let mut each = ids.map(|id| -> Attempt<Spaces> {
            let env = built(&mut self.envs, id)?;
            Ok(Spaces { id, observation: env.observation_space(), action: env.action_space() })
        });
        let first = each.next().expect("each process has an environment")?;
        each.try_for_each(|other| first.expect(&other?).map_err(|error| Box::new(error.into())))?;
        Ok(first)
    }

    fn obey(&mut self, orders: Orders<E::Action>) -> Result<Outcomes<E::Info>> {
        // These orders were meant for an earlier life, and their rows have been taken back.
        if self.rows.is_none() {
            return Err(Error::new(ErrorKind::Stopped, "its environments were lost in a crash"));
        }
        let mut outcomes = Outcomes::with_capacity(orders.ids().len());
        for (id, order) in orders.unpack() {
            outcomes.push(self.obey_one(id, &order).unwrap_or_else(|fault| {
                self.discard(id);
                Outcome::Failed(fault)
            }));
        }
        Ok(outcomes)
    }

    #[inline]
    fn obey_one(&mut self, id: usize, order: &Order<E::Action>) -> Attempt<Outcome<E::Info>> {
        let env = built(&mut self.envs, id)?;
        let row = self.rows.as_mut().expect("`obey` has looked").row(id);
        let outcome = catch(|| {
            let outcome = match order {
                Order::Step(action) => env.step(action, row).map(Outcome::Stepped),
                Order::Reset(seed) => env.reset(*seed, row).map(Outcome::Started),
            };
            outcome
                .map_err(|error| Box::new(Error::failed(error.to_string(), error.source()).into()))
        });
        outcome.flatten().map_err(|fault| blame(fault, id))
    }
}

impl<E: Environment> Service for Worker<E> {
    fn serve(&mut self, call: &mut Incoming<'_>) -> Result<()> {
        match call.method() {
            method if method == STEP.id => {
                let outcomes = self.obey(call.args()?)?;
                call.reply(&outcomes)
            }
            method if method == BUILD.id => {
                let (rows, ids): (Option<_>, Vec<usize>) = call.args()?;
                self.rows = rows.or(self.rows.take());
                ids.into_iter().for_each(|id| self.rebuild(id));
                call.reply(&Outcomes::<E::Info>::with_capacity(0))
            }
            method if method == SPACES.id => {
                let spaces = self.spaces(call.args()?);
                call.reply(&spaces)
            }
            _ => {
                let missing = || Error::new(ErrorKind::Protocol, "its function did not arrive");
                let reader = Pointer::<Reader<E>>::find(call.packet()).ok_or_else(missing)?;
                reader.get()((), ())(self, call)
            }
        }
    }
}

impl Spaces {
    /// Refuses `other` unless it has the same spaces.
    pub(super) fn expect(&self, other: &Self) -> Result<()> {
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
fn built<E>(envs: &mut [Option<Attempt<Box<E>>>], id: usize) -> Attempt<&mut E> {
    match envs.get_mut(id).and_then(Option::as_mut) {
        Some(Ok(env)) => Ok(env),
        Some(Err(fault)) => Err(fault.clone()),
        None => Err(blame(Box::new(Fault::new(ErrorKind::Protocol, "it was never built")), id)),
    }
}

#[cold]
fn blame(mut fault: Box<Fault>, id: usize) -> Box<Fault> {
    fault.cause = format!("environment {id}: {}", fault.cause);
    fault
}
