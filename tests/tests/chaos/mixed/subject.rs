//! The two workers of these rounds. They do the same, but only one of them saves its journal.

use crate::ledger::{Ledger, Turn};
use crate::victim::{Act, EXIT_CODE};
use procworker::{Fd, Items, Pending, Result, worker};
use procworker_tests::*;
use serde::{Deserialize, Serialize};
use std::fs::File;

/// The proxy of either worker.
#[derive(Serialize, Deserialize)]
pub enum Subject {
    Forgetful(ForgetfulProxy),
    Saving(SavingProxy),
}

/// Evaluates `$body` with the proxy of a [`Subject`], whichever type that has.
macro_rules! either {
    ($subject:expr, $proxy:ident => $body:expr) => {
        match $subject {
            Subject::Forgetful($proxy) => $body,
            Subject::Saving($proxy) => $body,
        }
    };
}
pub(super) use either;

/// What a call is to do.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Order {
    pub id: usize,
    pub form: Form,
    /// How many entries it writes in the journal. A stream writes one for each item.
    pub entries: usize,
    /// What it does after those.
    pub act: Act,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Form {
    Call,
    StreamOnDemand,
    StreamAhead,
}

/// A reply, or an item.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Receipt {
    pub id: usize,
    /// Which of its call's entries this is.
    pub index: usize,
    /// Where in the journal that entry is.
    pub position: usize,
    pub life: u64,
    /// By the ledger's clock.
    pub written_at: u64,
}

impl Subject {
    pub fn call(&self, order: Order) -> Pending<Receipt> {
        either!(self, proxy => proxy.send().call(order))
    }

    pub fn call_and_block(&self, order: Order) -> Result<Receipt> {
        either!(self, proxy => proxy.call(order))
    }

    pub fn stream(&self, order: Order) -> Pending<Items<Receipt>> {
        match order.form {
            Form::StreamAhead => either!(self, proxy => proxy.send().stream_ahead(order)),
            _ => either!(self, proxy => proxy.send().stream_on_demand(order)),
        }
    }

    pub fn pinned(&self) -> Result<Self> {
        match self {
            Self::Forgetful(proxy) => proxy.handle().pinned().recv().map(Self::Forgetful),
            Self::Saving(proxy) => proxy.handle().pinned().recv().map(Self::Saving),
        }
    }

    /// The saved journal, after all calls that have been sent.
    pub fn journal(&self) -> Option<Vec<usize>> {
        let Self::Saving(proxy) = self else { return None };
        let mut journal = None;
        eventually("it is neither busy nor resting", || {
            let outcome = proxy.journal();
            assert!(!outcome.as_ref().is_err_and(|error| error.state_lost()), "{outcome:?}");
            journal = outcome.ok();
            journal.is_some()
        });
        journal
    }
}

/// What both workers are made of.
struct Scribe {
    ledger: Ledger,
    turn: Turn,
    /// The id of the call that wrote each entry.
    journal: Vec<usize>,
}

impl Scribe {
    fn new(ledger: &File) -> Self {
        let ledger = Ledger::open(ledger);
        let turn = Turn { life: ledger.begin_life(), number: 0 };
        Self { ledger, turn, journal: Vec::new() }
    }

    /// Writes an entry for each item that it gives, and acts when it is asked for one more.
    fn run(&mut self, order: Order) -> impl Iterator<Item = Receipt> {
        self.turn.number += 1;
        self.ledger.note_run(order.id, self.turn);
        (0..).map_while(move |index| {
            if index < order.entries {
                return Some(self.write(order.id, index));
            }
            match order.act {
                Act::Echo => None,
                Act::Panic => panic!("call {} says so", order.id),
                _ => std::process::exit(EXIT_CODE),
            }
        })
    }

    fn write(&mut self, id: usize, index: usize) -> Receipt {
        let position = self.journal.len();
        self.journal.push(id);
        self.ledger.note_item(id);
        Receipt { id, index, position, life: self.turn.life, written_at: self.ledger.now() }
    }
}

#[worker]
pub struct Forgetful(Scribe);

#[worker]
impl Forgetful {
    pub fn new(ledger: Fd<File>) -> Self {
        Self(Scribe::new(&ledger.0))
    }

    pub fn call(&mut self, order: Order) -> Receipt {
        self.0.run(order).last().unwrap()
    }

    pub fn stream_on_demand(&mut self, order: Order) -> impl Iterator<Item = Receipt> {
        self.0.run(order)
    }

    #[worker(run_ahead)]
    pub fn stream_ahead(&mut self, order: Order) -> impl Iterator<Item = Receipt> {
        self.0.run(order)
    }
}

#[worker]
pub struct Saving(Scribe);

#[worker]
impl Saving {
    pub fn new(ledger: Fd<File>) -> Self {
        Self(Scribe::new(&ledger.0))
    }

    pub fn call(&mut self, order: Order) -> Receipt {
        self.0.run(order).last().unwrap()
    }

    pub fn stream_on_demand(&mut self, order: Order) -> impl Iterator<Item = Receipt> {
        self.0.run(order)
    }

    #[worker(run_ahead)]
    pub fn stream_ahead(&mut self, order: Order) -> impl Iterator<Item = Receipt> {
        self.0.run(order)
    }

    #[worker(save)]
    pub fn journal(&self) -> Vec<usize> {
        self.0.journal.clone()
    }

    #[worker(restore)]
    fn restore(&mut self, journal: Vec<usize>) {
        self.0.journal = journal;
    }
}
