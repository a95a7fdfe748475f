//! The worker of these tests, and the means to hold it up and to hear of it.

use procworker::{Error, ErrorKind, Event, EventKind, Func, Pending, Receiver, Restart, Sender};
use procworker::{Result, Spec, channel, worker};
use procworker_tests::*;
use std::path::PathBuf;
use std::sync::mpsc;

#[worker]
pub struct Clerk {
    count: u32,
    hoard: Vec<Vec<u8>>,
}

#[worker]
impl Clerk {
    pub fn new() -> Self {
        Self { count: 0, hoard: Vec::new() }
    }

    pub fn unless_exists(path: PathBuf) -> Result<Self, &'static str> {
        if path.exists() { Err("the licence is gone") } else { Ok(Self::new()) }
    }

    pub fn once_removed(path: PathBuf) -> Self {
        while path.exists() {
            std::thread::sleep(ms(2));
        }
        Self::new()
    }

    /// Spawns a worker, and gives out its only proxy.
    #[worker(flatten)]
    pub fn open_session(&self) -> Result<ClerkProxy> {
        ClerkProxy::new().spawn()
    }

    /// Its process, and how many counts that has had.
    pub fn visit(&mut self) -> (u32, u32) {
        (std::process::id(), self.count())
    }

    pub fn count(&mut self) -> u32 {
        self.count += 1;
        self.count
    }

    /// Under [`FRAGILE`] its panic is a crash, which a thread can have too.
    pub fn echo(&self, number: u32, is_fatal: bool) -> u32 {
        assert!(!is_fatal, "{number} is fatal");
        number
    }

    pub fn measure(&self, bytes: Vec<u8>) -> usize {
        bytes.len()
    }

    pub fn ask(&self, code: Func<(), String>) -> String {
        code.call(())
    }

    pub fn pid(&self) -> u32 {
        std::process::id()
    }

    pub fn hoard(&mut self, bytes: usize) -> usize {
        self.hoard.push(vec![1; bytes]);
        self.hoard.len()
    }

    /// Says where it runs, closes `begun`, and waits until `go` is closed.
    pub fn hold(&self, begun: Sender<u32>, go: Receiver<()>) {
        begun.send(std::process::id()).unwrap();
        drop(begun);
        _ = go.recv();
    }

    pub fn search(&self, begun: Sender<()>) -> String {
        begun.send(()).unwrap();
        eventually("it is cancelled", procworker::is_cancelled);
        "the best so far".into()
    }
}

pub const FRAGILE: Restart = Restart::on_crash().or_panic();

/// A file that constructors look for. It is off at first.
pub struct Switch(tempfile::TempDir);

impl Switch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// A worker whose constructor waits while the switch is on.
    pub fn holds_starts(&self) -> Spec<Clerk> {
        ClerkProxy::once_removed(self.path()).start_timeout(PATIENCE * 10)
    }

    /// A worker whose constructor fails while the switch is on.
    pub fn fails_starts(&self) -> Spec<Clerk> {
        ClerkProxy::unless_exists(self.path())
    }

    pub fn turn_on(&self) {
        std::fs::write(self.path(), "").unwrap();
    }

    pub fn turn_off(&self) {
        std::fs::remove_file(self.path()).unwrap();
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("on")
    }
}

/// A call that keeps one worker busy.
pub struct Held {
    pub call: Pending<()>,
    pub pid: u32,
    pub go: Sender<()>,
}

impl ClerkProxy {
    /// Returns once the call has begun.
    pub fn occupy(&self) -> Held {
        let (begun, has_begun) = channel().unwrap();
        let (go, wait) = channel().unwrap();
        let call = self.send().hold(begun, wait);
        Held { call, pid: has_begun.recv_timeout(PATIENCE).unwrap(), go }
    }

    /// The processes of all its lives.
    pub fn pids(&self) -> Vec<u32> {
        self.handle().workers().iter().filter_map(|worker| worker.pid).collect()
    }

    pub fn load(&self) -> (usize, usize, usize) {
        let stats = self.handle().stats();
        (stats.workers, stats.busy, stats.queued)
    }
}

impl Held {
    pub fn finish(self) -> Result<()> {
        drop(self.go);
        self.call.recv()
    }
}

/// Runs `check` for a lone worker and a pool of one, each in a process and on a thread.
pub fn with_one_worker(check: impl Fn(Spec<Clerk>)) {
    in_both_modes(|place| {
        check(place(ClerkProxy::new()));
        check(place(ClerkProxy::new().pool(1)));
    });
}

pub struct Events(mpsc::Receiver<Event>);

pub fn observed(spec: Spec<Clerk>) -> (ClerkProxy, Events) {
    let (sender, events) = mpsc::channel();
    (spec.on_event(move |event| _ = sender.send(event.clone())).spawn().unwrap(), Events(events))
}

impl Events {
    pub fn next(&self) -> Event {
        self.0.recv_timeout(PATIENCE).unwrap()
    }

    /// The kinds of all that are left, once the last proxy has been dropped.
    pub fn rest(self) -> Vec<&'static str> {
        self.0.iter().map(|event| name(&event)).collect()
    }

    pub fn skip_to(&self, kind: &str) -> Event {
        std::iter::repeat_with(|| self.next()).find(|event| name(event) == kind).unwrap()
    }
}

fn name(event: &Event) -> &'static str {
    match event.kind {
        EventKind::Started => "started",
        EventKind::Crashed(_) => "crashed",
        EventKind::Recycled => "recycled",
        EventKind::GaveUp(_) => "gave up",
        EventKind::Stopped => "stopped",
        _ => unreachable!(),
    }
}

/// Checks that a call has failed in this way without running.
#[track_caller]
pub fn never_ran<T>(outcome: Result<T>, kind: ErrorKind) -> Error {
    let error = outcome.err().expect("it ran");
    assert_eq!((error.kind(), error.may_have_run()), (kind, false), "{error}");
    error
}
