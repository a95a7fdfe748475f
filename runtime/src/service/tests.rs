//! A worker's whole state, against a scripted link and a launcher that takes its time.

use crate::api::{Handle, Pending};
use crate::error::{ErrorKind, Result};
use crate::launch::{Exit, Force, InChild, LaunchConfig, Launcher, Link, LinkEvent, Port};
use crate::monitor::Watch;
use crate::service::Restart;
use crate::sync::lock;
use crate::task::Task;
use crate::transport::ReplySignal;
use crate::wait::Step;
use crate::wire::{Fault, Frame, Kind, Method, Packet};
use std::collections::VecDeque;
use std::sync::{Arc, Barrier, Mutex};
use std::time::Duration;

/// What the worker has been ordered, and what it is going to say.
#[derive(Debug, Default)]
struct Script {
    orders: Vec<Force>,
    frames: VecDeque<Frame>,
    answered: u64,
    /// Whether the worker answers a call of which it has read only a part.
    is_hasty: bool,
    /// How much of that call the link keeps.
    unsent: usize,
    exit: Option<Exit>,
}

#[derive(Clone, Debug, Default)]
struct Fake(Arc<Mutex<Script>>, Arc<ReplySignal>);

impl Launcher for Fake {
    fn launch(&self, _: &LaunchConfig, _: Watch) -> Result<Box<dyn Link>> {
        Ok(Box::new(self.clone()))
    }
}

impl Port for Fake {
    fn send(&mut self, request: &mut Frame) -> usize {
        let mut script = lock(&self.0);
        assert_eq!(script.unsent, 0, "a link that is full takes no request");
        if request.call == 1 || script.is_hasty {
            script.frames.push_back(Frame::new(Kind::Reply, Packet::default()));
        }
        script.unsent = script.is_hasty.into();
        script.unsent
    }
    fn receive(&mut self, frame: &mut Frame) -> Step<()> {
        let mut script = lock(&self.0);
        let Some(next) = script.frames.pop_front() else { return Step::Idle };
        script.answered += 1;
        *frame = next.of_call(script.answered);
        Step::Done(())
    }
    fn unsent(&self) -> usize {
        lock(&self.0).unsent
    }
}

impl Link for Fake {
    fn signal(&self) -> Option<&Arc<ReplySignal>> {
        Some(&self.1)
    }
    fn pid(&self) -> Option<u32> {
        None
    }
    fn request_stack(&mut self) -> Result<Duration> {
        Ok(Duration::MAX)
    }
    fn force(&mut self, order: Force) {
        lock(&self.0).orders.push(order);
    }
    fn audit(&mut self) {}
    fn next_event(&mut self) -> Option<LinkEvent> {
        lock(&self.0).exit.take().map(LinkEvent::Exit)
    }
}

/// A running worker whose link is scripted. It must be dead by the time that it is dropped.
struct Rig(Handle<Task<()>>, Fake);

impl Rig {
    fn new() -> Self {
        let fake = Fake::default();
        let mut spec = Task::new((), drop);
        spec.options.launcher = Arc::new(fake.clone());
        let (handle, started) = spec.launch();
        started.recv().unwrap();
        Self(handle, fake)
    }

    fn call(&self, limit: Duration) -> Pending<()> {
        static STEP: Method = Method::named("step");
        Pending::empty(self.0.limited(limit).send::<_, ()>(&STEP, &()).ticket)
    }

    /// Has the monitor look at the life, unless that has been buried.
    fn fire(&self) {
        if let Some(life) = self.0.controller().core.lock().lives.get(0) {
            life.alarm.watch.fire();
        }
    }

    fn reply(&self) {
        lock(&self.1.0).frames.push_back(Frame::new(Kind::Reply, Packet::default()));
    }

    /// Ends the worker. `begun` counts the requests that it had begun, its constructor included.
    fn exit(&self, begun: Option<u32>) {
        lock(&self.1.0).exit = Some(Exit::new(Fault::new(ErrorKind::Died, "boom"), begun));
        self.fire();
    }
}

/// A failure's kind, and whether the call may have run.
fn failure(call: Pending<()>) -> Option<(ErrorKind, bool)> {
    call.recv().err().map(|error| (error.kind(), error.may_have_run()))
}

#[test]
fn a_crash_delivers_what_was_answered_and_tells_the_rest_whether_they_ran() {
    let died = |ran| Some((ErrorKind::Died, ran));
    for (begun, ran) in [(Some(2), [false, false]), (Some(3), [true, false]), (None, [true, true])]
    {
        let rig = Rig::new();
        let calls = [(); 3].map(|()| rig.call(Duration::MAX));
        rig.reply();
        rig.exit(begun);
        assert_eq!(calls.map(failure), [None, died(ran[0]), died(ran[1])]);
    }
}

#[test]
fn an_answer_that_comes_after_an_overrun_is_not_delivered() {
    let rig = Rig::new();
    let late = rig.call(Duration::ZERO);
    rig.0.controller().core.check(0);
    let behind = rig.call(Duration::MAX);
    rig.reply();
    rig.exit(None);
    assert_eq!(
        [late, behind].map(failure),
        [true, false].map(|ran| Some((ErrorKind::Timeout, ran)))
    );
    assert_eq!(lock(&rig.1.0).orders, [Force::TraceAndDie]);
}

#[test]
fn a_worker_that_was_dying_when_its_limit_passed_is_reported_as_dead() {
    let rig = Rig::new();
    let call = rig.call(Duration::ZERO);
    rig.0.controller().core.check(0);
    let exit = Exit::new(Fault::new(ErrorKind::Died, "boom"), None);
    lock(&rig.1.0).exit = Some(Exit { was_dying: true, ..exit });
    rig.fire();
    assert_eq!(failure(call), Some((ErrorKind::Died, true)));
}

#[test]
fn an_answer_to_no_call_kills_the_worker() {
    let rig = Rig::new();
    rig.reply();
    rig.exit(None);
    Pending::empty(rig.0.controller().when_over()).recv().unwrap();
    assert_eq!(rig.0.watch().unwrap_err().kind(), ErrorKind::Protocol);
}

#[test]
fn a_worker_that_answers_before_it_has_the_whole_call_is_sent_no_other() {
    static STEP: Method = Method::named("step");
    let rig = Rig::new();
    lock(&rig.1.0).is_hasty = true;
    // The script's reply is empty.
    assert_eq!(rig.0.call::<_, u8>(&STEP, &()).unwrap_err().kind(), ErrorKind::Codec);
    let next = rig.call(Duration::MAX);
    rig.exit(Some(2));
    assert_eq!(failure(next), Some((ErrorKind::Died, false)));
}

/// Launches processes. Each launch after the first waits at the barrier twice, so the test can hold
/// it up.
#[derive(Debug)]
struct Slow(Barrier, Mutex<bool>);

impl Launcher for Slow {
    fn launch(&self, config: &LaunchConfig, watch: Watch) -> Result<Box<dyn Link>> {
        if std::mem::replace(&mut lock(&self.1), true) {
            self.0.wait();
            self.0.wait();
        }
        InChild.launch(config, watch)
    }
}

#[test]
fn a_slow_restart_holds_up_neither_its_own_handle_nor_another_workers_limit_or_restart() {
    let once = Restart::on_crash().limit(1, Duration::MAX);
    let hang = |()| std::thread::sleep(Duration::MAX);
    let hanging = Task::<()>::new((), hang).timeout(Duration::from_millis(10)).restart(once);
    let slow = Arc::new(Slow(Barrier::new(2), Mutex::new(false)));
    let mut spec = Task::<()>::new((), |()| std::process::exit(1)).restart(once);
    spec.options.launcher = slow.clone();
    let restarting = spec.spawn().unwrap();
    slow.0.wait();

    assert_eq!((restarting.pid(), restarting.is_alive()), (None, true));
    assert_eq!(hanging.spawn().unwrap().join().unwrap_err().kind(), ErrorKind::Timeout);
    let killed = restarting.handle.begin_kill();
    assert!(!killed.is_ready(), "the process that is being launched must go too");
    slow.0.wait();
    let error = restarting.join().unwrap_err();
    assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::Stopped, true));
}
