//! The rules: what a caller may be told, given what the ledger shows.

use crate::caller::HANG_LIMIT;
use crate::ledger::{Cause, Ledger};
use crate::victim::{Act, EXIT_CODE, Receipt};
use crate::{Setting, WORKERS};
use procworker::{Error, ErrorKind, OnCrash, Result};
use procworker_tests::Death;
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::time::Instant;

/// A call, with what was known before it was sent.
#[derive(Clone, Copy, Debug)]
pub struct Order {
    pub id: usize,
    /// A pool picks its own.
    pub worker: usize,
    pub pooled: bool,
    pub act: Act,
    pub size: usize,
    pub made: Instant,
    /// The newest life of each worker that had replied. No error may be about an older one.
    pub lives: [u64; WORKERS],
}

/// One caller's view of a run. Each outcome is checked as it comes, and all again by [`check`].
pub struct Diary<'a> {
    setting: Setting,
    ledger: &'a Ledger,
    pub entries: Vec<Entry>,
    /// `None` for a call that was dropped or given up on.
    outcomes: HashMap<usize, Option<Result<()>>>,
    lives: [u64; WORKERS],
    pub faults: usize,
}

#[derive(Debug)]
pub enum Entry {
    Sent(Order),
    /// The caller took the reply to this call.
    Replied(Order),
    /// The caller learnt, or ordered, that the worker's state is gone.
    Told {
        worker: usize,
    },
}

impl<'a> Diary<'a> {
    pub fn new(setting: Setting, ledger: &'a Ledger) -> Self {
        let (entries, outcomes) = Default::default();
        Self { setting, ledger, entries, outcomes, lives: [0; _], faults: 0 }
    }

    pub fn order(&self, id: usize, worker: usize, act: Act, size: usize) -> Order {
        Order { id, worker, pooled: false, act, size, made: Instant::now(), lives: self.lives }
    }

    pub fn sent(&mut self, order: Order) {
        self.entries.push(Entry::Sent(order));
    }

    pub fn abandon(&mut self, order: Order) {
        self.outcomes.insert(order.id, None);
    }

    pub fn resolve(&mut self, order: Order, outcome: Result<Receipt>) {
        match &outcome {
            Ok(receipt) => self.check_reply(order, receipt),
            Err(error) => self.check_error(order, error),
        }
        let earlier = self.outcomes.insert(order.id, Some(outcome.map(drop)));
        assert!(earlier.is_none(), "{order:?} resolved twice");
    }

    /// For outcomes that reached the caller at one moment, so that no reply came before an error.
    pub fn resolve_together(&mut self, orders: &[Order], outcomes: Vec<Result<Receipt>>) {
        let mut pairs = Vec::from_iter(orders.iter().copied().zip(outcomes));
        pairs.sort_by_key(|(_, outcome)| outcome.is_ok());
        for (order, outcome) in pairs {
            self.resolve(order, outcome);
        }
    }

    fn check_reply(&mut self, order: Order, receipt: &Receipt) {
        assert_eq!((receipt.id, order.act), (order.id, Act::Echo));
        assert!(order.pooled || receipt.worker == order.worker);
        assert!(receipt.payload == vec![order.id as u8; order.size], "{order:?} was damaged");
        assert_eq!(self.ledger.turn(order.id), Some(receipt.turn));
        // An item of a map runs past a loss, whose news is then still to come.
        if !order.pooled {
            self.lives[receipt.worker] = self.lives[receipt.worker].max(receipt.turn.life);
        }
        self.entries.push(Entry::Replied(order));
    }

    fn check_error(&mut self, order: Order, error: &Error) {
        let worker = worker_of(error);
        let text = error.to_string();
        assert!(order.pooled || worker == order.worker, "{order:?}: {error}");
        if !error.state_lost() {
            let is_own_panic = text.contains(&format!("call {} says so", order.id));
            assert!(is_own_panic && !self.setting.or_panic, "{order:?}: {error}");
        }
        if error.may_have_run() && order.act == Act::Hang && error.kind() == ErrorKind::Timeout {
            assert!(order.made.elapsed() >= HANG_LIMIT, "{order:?} was killed early");
        }
        let turn = self.ledger.turn(order.id).filter(|_| !may_be_news(self.ledger, order, error));
        self.hear(error, turn.map_or(order.lives[worker], |turn| turn.life));
    }

    /// Checks that the cause which `error` names did strike its worker, in the life `since` or later.
    pub fn hear(&mut self, error: &Error, since: u64) {
        let worker = worker_of(error);
        let setting = self.setting;
        if error.state_lost() {
            self.entries.push(Entry::Told { worker });
        }
        let cause = match (error.kind(), Death::of(error), error.exit_code()) {
            (ErrorKind::Panicked, None, None) => Cause::Panic,
            (ErrorKind::Died, None, Some(EXIT_CODE)) => Cause::Exit,
            (ErrorKind::Died, Some(Death::Segfault), _) => Cause::Segfault,
            (ErrorKind::Died, Some(Death::Abort), _) => Cause::Abort,
            (ErrorKind::Died, Some(Death::Kill), _) => Cause::Sigkill,
            // On a loaded machine any call can overrun such a limit.
            (ErrorKind::Timeout, ..) if setting.limit.is_some() => return,
            (ErrorKind::Timeout, ..) => Cause::Overrun,
            (ErrorKind::Stopped, ..) if error.to_string().contains("its group was") => {
                return assert_ne!(setting.on_crash, OnCrash::Isolate, "{error}");
            }
            (ErrorKind::Stopped, ..) => Cause::Request,
            _ => panic!("nothing was done that could cause this: {error:?}"),
        };
        assert!(self.ledger.shows(worker, cause, since), "untrue since life {since}: {error}");
    }

    /// Calls to one worker ran in the order in which they were sent.
    fn check_order(&self) {
        let mut latest = [None; WORKERS];
        for order in self.orders().filter(|order| !order.pooled) {
            if let turn @ Some(_) = self.ledger.turn(order.id) {
                assert!(turn > latest[order.worker], "{order:?} overtook another call");
                latest[order.worker] = turn;
            }
        }
    }

    /// A lone caller never takes a reply from a fresh worker before it has been told of the loss.
    /// That news can only come after the last call that the old life answered was sent.
    fn check_losses(&self) {
        let spreads = self.setting.on_crash != OnCrash::Isolate;
        let mut sent_at = HashMap::new();
        let mut told_at = [0; WORKERS];
        // For each worker, the newest life that has replied, and when that call was sent.
        let mut believed = [None; WORKERS];
        for (now, entry) in self.entries.iter().enumerate() {
            match *entry {
                Entry::Sent(order) => _ = sent_at.insert(order.id, now),
                Entry::Told { .. } if spreads => told_at.fill(now),
                Entry::Told { worker } => told_at[worker] = now,
                Entry::Replied(order) if order.pooled => {}
                Entry::Replied(order) => {
                    let life = self.ledger.turn(order.id).unwrap().life;
                    let belief = &mut believed[order.worker];
                    if let Some((old_life, old_sent_at)) = *belief
                        && life > old_life
                    {
                        assert!(told_at[order.worker] > old_sent_at, "{order:?} met fresh state");
                    }
                    *belief = Some((life, sent_at[&order.id])).max(*belief);
                }
            }
        }
    }

    fn orders(&self) -> impl Iterator<Item = &Order> {
        self.entries.iter().filter_map(|entry| match entry {
            Entry::Sent(order) => Some(order),
            Entry::Replied(_) | Entry::Told { .. } => None,
        })
    }
}

/// Whether `error` can be the news of an earlier crash, which has taken the place of a call's reply.
fn may_be_news(ledger: &Ledger, order: Order, error: &Error) -> bool {
    !order.pooled && ledger.may_be_news(order.id, error)
}

fn worker_of(error: &Error) -> usize {
    error.worker().and_then(|name| name.strip_prefix("Victim-")?.parse().ok()).unwrap()
}

/// Checks what can only be known once every worker is gone.
pub fn check(setting: Setting, ledger: &Ledger, diaries: &[Diary<'_>]) -> Tally {
    assert_eq!(ledger.run_twice(), 0);
    let mut last_turns = HashMap::new();
    for turn in diaries.iter().flat_map(Diary::orders).filter_map(|order| ledger.turn(order.id)) {
        let last = last_turns.entry(turn.life).or_insert(turn);
        *last = turn.max(*last);
    }
    let mut tally = Tally::default();
    tally.count("starts", ledger.lives() as usize);
    for diary in diaries {
        diary.check_order();
        if setting.callers == 1 {
            diary.check_losses();
        }
        tally.count("faults", diary.faults);
        for order in diary.orders() {
            tally.count("calls", 1);
            let outcome = diary.outcomes.get(&order.id).expect("every call resolves");
            let Some(Err(error)) = outcome else {
                tally.count(if outcome.is_some() { "replies" } else { "dropped" }, 1);
                continue;
            };
            tally.count(&format!("errors {:?}", error.kind()), 1);
            let Some(turn) = ledger.turn(order.id) else { continue };
            assert!(error.may_have_run(), "{order:?} did run: {error}");
            // If another call began after it, its reply was complete. An overrun ends a worker at
            // once, whatever it still gets done.
            let was_answered = last_turns[&turn.life] > turn && error.kind() != ErrorKind::Timeout;
            assert!(
                !was_answered || !error.state_lost() || may_be_news(ledger, *order, error),
                "the reply to {order:?} was lost: {error}"
            );
        }
    }
    assert!(tally.0["replies"] > tally.0["calls"] / 10, "too little got through: {tally}");
    tally
}

#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Tally(BTreeMap<String, usize>);

impl Tally {
    pub fn get(&self, what: &str) -> usize {
        self.0.get(what).copied().unwrap_or(0)
    }

    pub fn count(&mut self, what: &str, count: usize) {
        *self.0.entry(what.into()).or_default() += count;
    }

    pub fn add(&mut self, other: &Self) {
        for (what, &count) in &other.0 {
            self.count(what, count);
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts: Vec<_> = self.0.iter().map(|(what, count)| format!("{what} {count}")).collect();
        f.write_str(&counts.join(", "))
    }
}
