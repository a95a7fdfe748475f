//! The one way to wait: look, spin for a moment, yield for a while, then sleep on a [`Signal`].
//!
//! Threads wait in [`block`], and futures in [`poll`]. What they wait for is a [`Wait`].

mod signal;
mod spin;
mod streak;

pub(crate) use signal::{SLEEPING, Signal};
pub(crate) use spin::{SpinPolicy, join_crowd, publish_crowd, read_crowd, share_yield_cooldown};

use crate::deadline::Deadline;
use std::task::{Context, Poll, Waker};
use streak::Streak;

/// The outcome of one attempt that does not block.
#[derive(Debug)]
pub(crate) enum Step<T> {
    /// Nothing can be done until somebody else acts.
    Idle,
    /// Some data moved, so another attempt is worth making at once.
    Moved,
    Done(T),
}

/// Something that a thread can wait for.
pub(crate) trait Wait {
    type Output;

    /// Makes one attempt, which does not block.
    fn look(&mut self) -> Step<Self::Output>;

    /// Subscribes to a signal, and looks once more. If that finds nothing, sleeps until the signal
    /// comes or `deadline` passes. It may also return for no reason.
    fn sleep(&mut self, deadline: Deadline) -> Step<Self::Output>;

    /// False if it should sleep as soon as spinning has failed.
    fn may_yield(&self) -> bool {
        true
    }
}

/// Something that a future can wait for too.
pub(crate) trait Await: Wait {
    /// Whether [`Wait::look`] is known to succeed, without reading anything from a worker.
    fn is_settled(&self) -> bool;

    /// Has `waker` woken when another look is worth making, which may be at once.
    fn register(&mut self, waker: &Waker);
}

/// Blocks until `waited` is done. `None` if `deadline` comes first.
#[inline]
pub(crate) fn block<W: Wait>(
    waited: &mut W,
    mut spin: SpinPolicy,
    deadline: Deadline,
) -> Option<W::Output> {
    spin::close_crowd();
    loop {
        match waited.look() {
            Step::Done(value) => return Some(value),
            Step::Idle if spin.pause_in_stride() => {}
            _ if deadline.has_passed() => return None,
            Step::Moved => spin = SpinPolicy::ADAPTIVE,
            Step::Idle if spin.pause(|| waited.may_yield()) => {}
            Step::Idle => match waited.sleep(deadline) {
                Step::Done(value) => return Some(value),
                Step::Moved => spin = SpinPolicy::ADAPTIVE,
                Step::Idle => {}
            },
        }
    }
}

/// The first stage of [`block`] alone. If `look` finds nothing in it, this gives the stages that are left.
#[inline(always)]
pub(crate) fn spin<T>(mut look: impl FnMut() -> Option<T>) -> Result<T, SpinPolicy> {
    spin::close_crowd();
    let mut spin = SpinPolicy::ADAPTIVE;
    loop {
        if let Some(value) = look() {
            return Ok(value);
        } else if !spin.pause_in_stride() && !spin.pause(|| false) {
            return Err(spin);
        }
    }
}

/// Polls `awaited` for a future. It spins for a moment, but never yields the core or sleeps.
///
/// A quick call is thus ready at its first poll, so a loop of such calls would never return to its
/// executor. That is what the [`Streak`] prevents.
#[inline]
pub(crate) fn poll<W: Await>(
    awaited: &mut W,
    mut spin: SpinPolicy,
    context: &Context<'_>,
) -> Poll<W::Output> {
    spin::close_crowd();
    let mut streak = Streak::take();
    if streak.is_over() && !awaited.is_settled() {
        Streak::after_giving_way().put_back();
        context.waker().wake_by_ref();
        return Poll::Pending;
    }
    loop {
        if let Step::Done(value) = awaited.look() {
            streak.count_ready();
            streak.put_back();
            return Poll::Ready(value);
        } else if !spin.pause_in_poll(streak.is_hot) {
            awaited.register(context.waker());
            return Poll::Pending;
        }
    }
}

impl<T> Step<T> {
    #[inline]
    pub(crate) fn moved_if(moved: bool) -> Self {
        if moved { Self::Moved } else { Self::Idle }
    }

    #[inline]
    pub(crate) fn map<U>(self, f: impl FnOnce(T) -> U) -> Step<U> {
        match self {
            Self::Idle => Step::Idle,
            Self::Moved => Step::Moved,
            Self::Done(value) => Step::Done(f(value)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::atomic::AtomicU32;

    /// Something that is done at the first look.
    struct Quick;

    impl Wait for Quick {
        type Output = ();

        fn look(&mut self) -> Step<()> {
            Step::Done(())
        }

        fn sleep(&mut self, _: Deadline) -> Step<()> {
            unreachable!("the first look succeeds")
        }
    }

    impl Await for Quick {
        fn is_settled(&self) -> bool {
            false
        }

        fn register(&mut self, _: &Waker) {}
    }

    #[test]
    fn a_future_gives_way_after_each_streak_of_ready_ones() {
        let context = Context::from_waker(Waker::noop());
        let is_pending = |_: &u32| poll(&mut Quick, SpinPolicy::ADAPTIVE, &context).is_pending();
        let gave_way = Vec::from_iter((0..3000).filter(is_pending));
        let lengths = Vec::from_iter(gave_way.windows(2).map(|pair| pair[1] - pair[0] - 1));
        assert!(!lengths.is_empty() && lengths.iter().all(|length| (64..=1024).contains(length)));
    }

    #[test]
    fn steps_that_never_pause_do_not_add_up_to_a_larger_crowd() {
        let crowd_after_steps = |wait: &dyn Fn()| {
            for _ in 0..100 {
                for _ in 0..4 {
                    join_crowd();
                }
                for _ in 0..4 {
                    wait();
                }
            }
            let published = AtomicU32::new(0);
            publish_crowd(&published);
            published.into_inner()
        };
        let context = Context::from_waker(Waker::noop());
        let blocking = || _ = block(&mut Quick, SpinPolicy::ADAPTIVE, Deadline::Never);
        let polling = || _ = poll(&mut Quick, SpinPolicy::ADAPTIVE, &context);
        assert_eq!(crowd_after_steps(&blocking), 4);
        read_crowd(&AtomicU32::new(0));
        assert_eq!(crowd_after_steps(&polling), 4);
    }
}
