//! The worker of these tests, whose constructor and hooks can be made to go wrong.

use procworker::{Error, ErrorKind, Event, EventKind, Pending, Receiver, Restart, Result, Sender};
use procworker::{Shared, Spec, channel, worker};
use procworker_tests::*;
use std::sync::mpsc;

/// Words that a test shares with every life of its worker.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Panel(Shared<u32>);

#[derive(Clone, Copy)]
pub enum Word {
    /// How often each has begun.
    Builds,
    Saves,
    Drops,
    /// The [`Trouble`] of each.
    OnBuild,
    OnSave,
    OnRestore,
    OnDrop,
}

#[derive(Clone, Copy)]
pub enum Trouble {
    None,
    Panic,
    Hang,
    Exit,
    /// It waits until something else is set.
    Wait,
    /// A save gives a megabyte, and a restore returns an error.
    Excess,
}

impl Panel {
    pub fn get(&self, word: Word) -> u32 {
        self.0.read(..).unwrap()[word as usize]
    }

    pub fn set(&self, word: Word, trouble: Trouble) {
        self.0.write(..).unwrap()[word as usize] = trouble as u32;
    }

    fn count(&self, word: Word) {
        self.0.write(..).unwrap()[word as usize] += 1;
    }

    /// Makes the trouble that is set. True if that is left to the caller.
    fn suffer(&self, word: Word) -> bool {
        while self.get(word) == Trouble::Wait as u32 {
            std::thread::sleep(ms(2));
        }
        match self.get(word) {
            trouble if trouble == Trouble::Panic as u32 => panic!("on purpose"),
            trouble if trouble == Trouble::Hang as u32 => forever(),
            trouble if trouble == Trouble::Exit as u32 => std::process::exit(9),
            trouble => trouble == Trouble::Excess as u32,
        }
    }
}

#[worker]
pub struct Account {
    #[worker(get)]
    balance: u64,
    /// What has not come from a save.
    calls_in_this_life: u32,
    hoard: Vec<Vec<u8>>,
    panel: Panel,
}

#[worker]
impl Account {
    pub fn new(panel: Panel) -> Self {
        panel.count(Word::Builds);
        panel.suffer(Word::OnBuild);
        Self { balance: 0, calls_in_this_life: 0, hoard: Vec::new(), panel }
    }

    pub fn add(&mut self, amount: u64) -> u64 {
        self.balance += amount;
        self.balance
    }

    pub fn add_all(&mut self, amounts: Vec<u64>) -> u64 {
        self.add(amounts.iter().sum())
    }

    /// Under [`FRAGILE`] its panic is a crash, which a thread can have too.
    pub fn add_and_panic(&mut self, amount: u64) {
        self.add(amount);
        panic!("half done")
    }

    #[worker(flatten)]
    pub fn add_and_fail(&mut self, amount: u64) -> Result<(), &'static str> {
        self.add(amount);
        Err("overdrawn")
    }

    /// Closes `begun`, and waits until `go` is closed.
    pub fn add_and_hold(&mut self, amount: u64, begun: Sender<()>, go: Receiver<()>) {
        self.add(amount);
        drop(begun);
        _ = go.recv();
    }

    /// Adds 1 for each item, and panics once it has `fatal`.
    pub fn count_up(&mut self, items: usize, fatal: u64) -> impl Iterator<Item = u64> {
        let next = move || Some(self.add(1)).inspect(|total| assert_ne!(*total, fatal));
        std::iter::from_fn(next).take(items)
    }

    /// How many of these calls this life has had, and the balance.
    pub fn visit(&mut self) -> (u32, u64) {
        self.calls_in_this_life += 1;
        (self.calls_in_this_life, self.add(1))
    }

    pub fn hoard(&mut self, bytes: usize) -> (usize, u64) {
        self.hoard.push(vec![1; bytes]);
        (self.hoard.len(), self.add(1))
    }

    pub fn peek(&self) -> u64 {
        self.balance
    }

    #[worker(read_only)]
    pub fn look(&self) -> u64 {
        self.balance
    }

    #[worker(read_only)]
    pub fn look_and_panic(&self) {
        panic!("nothing done")
    }

    /// Spawns a worker, and gives out its only proxy.
    #[worker(flatten)]
    pub fn open_another(&self) -> Result<AccountProxy> {
        account().0.spawn()
    }

    /// As `add_and_hold`, but it adds nothing.
    #[worker(read_only)]
    pub fn look_and_hold(&self, begun: Sender<()>, go: Receiver<()>) {
        drop(begun);
        _ = go.recv();
    }

    #[worker(read_only)]
    pub fn have_saved(&self, other: AccountProxy) {
        other.handle().save().recv().unwrap();
    }

    #[worker(save)]
    fn save(&self) -> (u64, Vec<u8>) {
        self.panel.count(Word::Saves);
        (self.balance, vec![0; usize::from(self.panel.suffer(Word::OnSave)) << 20])
    }

    #[worker(restore)]
    fn restore(&mut self, (balance, _): (u64, Vec<u8>)) -> Result<(), &'static str> {
        if self.panel.suffer(Word::OnRestore) {
            return Err("the state is from another version");
        }
        self.balance = balance;
        Ok(())
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        let hangs = self.panel.get(Word::OnDrop) == Trouble::Hang as u32;
        self.panel.count(Word::Drops);
        if hangs {
            forever()
        }
    }
}

pub const RESTART: Restart = Restart::on_crash().limit(1000, PATIENCE).backoff(ms(1), ms(1));
pub const FRAGILE: Restart = RESTART.or_panic();

pub fn account() -> (Spec<Account>, Panel) {
    let panel = Panel(Shared::zeroed(7).unwrap());
    (AccountProxy::new(panel.clone()).restart(FRAGILE), panel)
}

/// Runs `check` for a worker in a process, and for one on a thread.
pub fn with_account(check: impl Fn(Spec<Account>, Panel)) {
    in_both_modes(|place| {
        let (spec, panel) = account();
        check(place(spec), panel);
    });
}

impl AccountProxy {
    /// Returns once the call has added `amount`. It ends when the sender is dropped.
    pub fn occupy(&self, amount: u64) -> (Pending<()>, Sender<()>) {
        let (begun, has_begun) = channel().unwrap();
        let (go, wait) = channel().unwrap();
        let call = self.send().add_and_hold(amount, begun, wait);
        assert_eq!(has_begun.recv_timeout(PATIENCE).unwrap_err().kind(), ErrorKind::Stopped);
        (call, go)
    }

    /// Kills its process, and returns once that has been noticed.
    pub fn murder(&self) {
        let pid = self.handle().pid().unwrap();
        let crashes = self.handle().stats().crashes;
        kill(pid);
        eventually("the crash is noticed", || self.handle().stats().crashes > crashes);
    }
}

pub struct Events(mpsc::Receiver<Event>);

pub fn observed(spec: Spec<Account>) -> (AccountProxy, Events) {
    let (sender, events) = mpsc::channel();
    (spec.on_event(move |event| _ = sender.send(event.clone())).spawn().unwrap(), Events(events))
}

impl Events {
    /// The next event of this worker that is `wanted`.
    pub fn find(&self, worker: &str, wanted: impl Fn(&EventKind) -> bool) -> Event {
        let mut events = std::iter::repeat_with(|| self.0.recv_timeout(PATIENCE).unwrap());
        events.find(|event| event.worker == worker && wanted(&event.kind)).unwrap()
    }

    /// All that are left, once the last proxy has been dropped.
    pub fn rest(self) -> Vec<EventKind> {
        self.0.iter().map(|event| event.kind).collect()
    }
}

/// Checks an error's kind, and whether its call may have run and the state is lost.
#[track_caller]
pub fn expect_outcome<T>(outcome: Result<T>, kind: ErrorKind, ran_and_lost: (bool, bool)) -> Error {
    let error = outcome.err().expect("it succeeded");
    assert_eq!(
        (error.kind(), (error.may_have_run(), error.state_lost())),
        (kind, ran_and_lost),
        "{error}"
    );
    error
}

#[track_caller]
pub fn assert_says(error: &Error, words: &str) {
    assert!(error.to_string().contains(words), "{error}");
}

/// The next failure that `watch` tells of.
pub fn watched(account: &AccountProxy) -> Error {
    let mut failure = None;
    eventually("`watch` fails", || {
        failure = account.handle().watch().err();
        failure.is_some()
    });
    failure.unwrap()
}
