//! The transitions of a life, against a scripted link and with no process or clock.

use super::*;
use crate::call::{Restart, Spec};
use crate::launch::{Exit, Launcher, Plan, Watched};
use crate::serve::Recipe;
use crate::transport::{Bell, Region, Step};
use crate::wire::{Codec, Fault, Kind};
use std::collections::VecDeque;
use std::convert::identity;
use std::sync::{Mutex, MutexGuard, Weak};

/// What the worker has been sent, and what it is going to say.
#[derive(Debug, Default)]
struct Script {
    launches: usize,
    sent: Vec<Kind>,
    orders: Vec<Order>,
    frames: VecDeque<Frame>,
    exit: Option<Exit>,
}

#[derive(Clone, Debug)]
struct Fake(Arc<Mutex<Script>>, Arc<Bell>);

impl Fake {
    fn script(&self) -> MutexGuard<'_, Script> {
        self.0.lock().unwrap()
    }
}

impl Launcher for Fake {
    fn launch(&self, _: &Plan, _: Watch) -> Result<Box<dyn Link>> {
        let mut script = self.script();
        *script = Script { launches: script.launches + 1, ..Script::default() };
        Ok(Box::new(self.clone()))
    }
}

impl Link for Fake {
    fn send(&mut self, frame: Frame) {
        self.script().sent.push(frame.kind);
    }
    fn poll(&mut self) -> Step<Frame> {
        self.script().frames.pop_front().map_or(Step::Idle, Step::Done)
    }
    fn unsent(&self) -> usize {
        0
    }
    fn bell(&self) -> &Arc<Bell> {
        &self.1
    }
    fn pid(&self) -> Option<u32> {
        None
    }
    fn order(&mut self, order: Order) -> Result<()> {
        self.script().orders.push(order);
        Ok(())
    }
    fn audit(&mut self) {}
    fn news(&mut self) -> Option<News> {
        self.script().exit.take().map(News::Exit)
    }
}

impl Watched for Fake {
    fn attend(&self) {}
}

struct Rig {
    state: State,
    fake: Fake,
}

impl Rig {
    /// A worker that is running.
    fn new(policy: Restart) -> Self {
        let fake = Fake(Arc::default(), Bell::new(Region::private().unwrap()));
        let recipe = Recipe::new(identity::<()>, identity::<()>, |_, _, _| unreachable!());
        let spec = Spec::<()>::from_recipe("Sim", recipe, Codec::Compact, &());
        let mut options = spec.restart(policy.backoff(Duration::ZERO, Duration::ZERO)).options;
        options.launcher = Arc::new(fake.clone());
        let mut rig = Self {
            state: State::new(
                Arc::new(options),
                Ok(Arc::default()),
                Watch::new(Weak::<Fake>::new()),
            ),
            fake,
        };
        rig.state.start();
        rig.reply();
        rig
    }

    fn call(&mut self, limit: Option<Duration>) -> Key {
        static STEP: Method = Method::named("step");
        let key = self.state.slots.open();
        self.state
            .submit(Call { role: Role::Method(key), method: &STEP, limit }, Packet::default());
        key
    }

    fn attend(&mut self) {
        if let Some(burial) = self.state.attend() {
            self.state.bury(burial);
        }
    }

    fn say(&mut self, frame: Frame) {
        self.fake.script().frames.push_back(frame);
        self.attend();
    }

    fn reply(&mut self) {
        self.say(Frame::new(Kind::Reply, Packet::default()));
    }

    /// Ends the worker, which had begun `taken` requests, its constructor's included.
    fn exit(&mut self, taken: Option<u32>) {
        self.fake.script().exit = Some(Exit { fault: Fault::new(ErrorKind::Died, "boom"), taken });
        self.attend();
    }

    fn stop(&mut self, grace: Duration) -> Key {
        let (key, cause) =
            (self.state.slots.open_for(Occasion::ShutDown), Error::new(ErrorKind::Stopped, "stop"));
        self.state.end(Request { cause, then: Then::Stop, grace: Some(grace) });
        key
    }

    /// Takes an outcome as a caller does: a failure's kind, and whether the call may have run.
    fn take(&mut self, key: Key) -> Option<(ErrorKind, bool)> {
        let error = self.state.slots.take(key).err()?;
        error.mark_heard();
        Some((error.kind(), error.may_have_run()))
    }
}

#[test]
fn a_crash_delivers_what_was_answered_and_tells_the_rest_whether_they_ran() {
    let died = |ran| Some((ErrorKind::Died, ran));
    let cases = [(Some(2), [false, false]), (Some(3), [true, false]), (None, [true, true])];
    for (taken, ran) in cases {
        let mut rig = Rig::new(Restart::never());
        let calls = [(); 3].map(|()| rig.call(None));
        rig.fake.script().frames.push_back(Frame::new(Kind::Reply, Packet::default()));
        rig.exit(taken);
        assert_eq!(calls.map(|key| rig.take(key)), [None, died(ran[0]), died(ran[1])]);
        assert!(matches!(rig.state.life, Life::Dead(_)));
    }
}

#[test]
fn after_an_unheard_crash_one_call_fails_and_the_next_waits_for_the_new_worker() {
    let mut rig = Rig::new(Restart::on_crash());
    rig.exit(Some(1));
    let (first, second) = (rig.call(None), rig.call(None));
    assert_eq!(rig.take(first), Some((ErrorKind::Died, false)));
    rig.attend();
    assert_eq!(rig.fake.script().sent, [Kind::Call], "only the constructor is sent");
    rig.reply();
    rig.reply();
    assert_eq!((rig.take(second), rig.state.restarts()), (None, 1));
    assert!(rig.state.next_unheard().is_none());
}

#[test]
fn an_answer_that_comes_after_an_overrun_is_not_delivered() {
    let mut rig = Rig::new(Restart::never());
    let late = rig.call(Some(Duration::ZERO));
    rig.attend();
    let behind = rig.call(None);
    rig.reply();
    assert_eq!(rig.fake.script().orders, [Order::TraceAndDie]);
    rig.exit(Some(2));
    assert_eq!(rig.take(late), Some((ErrorKind::Timeout, true)));
    assert_eq!(rig.take(behind), Some((ErrorKind::Timeout, false)));
}

#[test]
fn restarts_that_fail_are_bounded_and_keep_the_first_cause() {
    let mut rig = Rig::new(Restart::on_crash().limit(2, Duration::MAX));
    rig.exit(Some(1));
    for cause in ["no licence", "still none"] {
        rig.attend();
        rig.say(Fault::new(ErrorKind::Failed, cause).to_frame());
        rig.exit(Some(1));
    }
    rig.attend();
    assert_eq!(rig.fake.script().launches, 3);
    let cause = rig.state.cause_of_death().unwrap().to_string();
    assert!(cause.contains("boom") && cause.ends_with("no licence"), "{cause}");
}

#[test]
fn a_shutdown_climbs_each_rung_and_gives_up_on_a_process_that_cannot_be_killed() {
    let mut rig = Rig::new(Restart::on_crash());
    let (call, shutdown) = (rig.call(None), rig.stop(Duration::MAX));
    for _ in 0..3 {
        assert!(!rig.state.slots.is_done(shutdown));
        rig.state.ending().due = Deadline::now();
        rig.attend();
    }
    assert_eq!(rig.fake.script().orders, [Order::Terminate, Order::Kill]);
    assert_eq!(rig.take(call), Some((ErrorKind::Stopped, true)));
    assert_eq!(rig.take(shutdown), Some((ErrorKind::Timeout, false)));
    assert!(matches!(rig.state.life, Life::Stopped(_)));
}

#[test]
fn an_exit_during_the_grace_is_a_crash_unless_the_worker_said_farewell() {
    for (farewell, outcome) in [(true, None), (false, Some((ErrorKind::Died, true)))] {
        let mut rig = Rig::new(Restart::on_crash());
        let shutdown = rig.stop(Duration::MAX);
        if farewell {
            rig.reply();
        }
        rig.exit(Some(2));
        assert_eq!(rig.take(shutdown), outcome);
        assert!(matches!(rig.state.life, Life::Stopped(_)));
    }
}

#[test]
fn an_answer_to_no_call_kills_the_worker() {
    let mut rig = Rig::new(Restart::never());
    rig.reply();
    rig.exit(None);
    assert_eq!(rig.state.cause_of_death().unwrap().kind(), ErrorKind::Protocol);
}

#[test]
fn restarts_that_fail_too_slowly_for_the_window_are_bounded_too() {
    let mut rig = Rig::new(Restart::on_crash().limit(3, Duration::ZERO));
    for _ in 0..4 {
        assert!(rig.state.cause_of_death().is_none());
        rig.exit(Some(1));
        rig.attend();
    }
    assert!(rig.state.cause_of_death().is_some());
    assert_eq!(rig.fake.script().launches, 4);
}

#[test]
fn a_shutdown_runs_the_calls_that_wait_for_a_restart() {
    for crashed in [true, false] {
        let mut rig = Rig::new(Restart::on_crash());
        if crashed {
            rig.exit(Some(1));
            rig.state.next_unheard().unwrap();
        } else {
            rig.state.restart();
        }
        let (held, shutdown) = (rig.call(None), rig.stop(Duration::MAX));
        if !crashed {
            rig.reply();
            rig.exit(Some(2));
        }
        assert_eq!(rig.fake.script().sent, [Kind::Call, Kind::Call, Kind::Stop]);
        (0..3).for_each(|_| rig.reply());
        assert!(!rig.state.slots.is_done(shutdown));
        rig.exit(Some(3));
        assert_eq!([held, shutdown].map(|key| rig.take(key)), [None, None]);
    }
}

#[test]
fn a_job_that_ran_in_an_earlier_life_may_have_run() {
    static RUN: Method = Method::named("run");
    let mut rig = Rig::new(Restart::on_crash());
    let key = rig.state.slots.open();
    let job = Call { role: Role::Job { key, has_run: false }, method: &RUN, limit: None };
    rig.state.submit(job, Packet::default());
    rig.exit(Some(2));
    let cause = Error::new(ErrorKind::Stopped, "killed");
    rig.state.end(Request { cause, then: Then::Stop, grace: None });
    assert_eq!(rig.take(key), Some((ErrorKind::Stopped, true)));
}

#[test]
fn a_worker_that_cannot_follow_its_group_is_blamed_for_that_itself() {
    let mut rig = Rig::new(Restart::on_crash().limit(1, Duration::MAX));
    rig.state.follow(&Error::new(ErrorKind::Died, "segfault").with_worker("Other"), Then::Restart);
    rig.reply();
    rig.exit(Some(2));
    rig.attend();
    rig.say(Fault::new(ErrorKind::Failed, "no licence").to_frame());
    rig.exit(Some(1));
    let error = rig.state.cause_of_death().unwrap();
    assert_eq!((error.worker(), error.kind()), (Some("Sim"), ErrorKind::Failed));
    assert!(error.to_string().contains("Other died: segfault"), "{error}");
}
