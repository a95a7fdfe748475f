//! The worker, which notes each call in the ledger before it does what the call says.

use crate::ledger::{Cause, Ledger, Turn};
use crate::streams::Series;
use procworker::{Fd, worker};
use procworker_tests::ms;
use serde::{Deserialize, Serialize};
use std::fs::File;

pub const EXIT_CODE: i32 = 42;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Act {
    Echo,
    Panic,
    Hang,
    Exit,
    Segfault,
    Abort,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Receipt {
    pub id: usize,
    pub worker: usize,
    pub turn: Turn,
    pub payload: Vec<u8>,
}

#[worker]
pub struct Victim {
    index: usize,
    ledger: Ledger,
    turn: Turn,
}

#[worker]
impl Victim {
    pub fn new(index: usize, ledger: Fd<File>) -> Self {
        let ledger = Ledger::open(&ledger.0);
        Self { index, turn: Turn { life: ledger.begin_life(), number: 0 }, ledger }
    }

    pub fn work(&mut self, id: usize, act: Act, payload: Vec<u8>) -> Receipt {
        self.begin(id);
        self.perform(id, act);
        Receipt { id, worker: self.index, turn: self.turn, payload }
    }

    /// One call for a whole group, which is another entry of the ledger for each worker.
    pub fn work_together(&mut self, first_id: usize) -> Receipt {
        self.work(first_id + self.index, Act::Echo, Vec::new())
    }

    /// Gives the items of `series`, and then does what the call says.
    #[worker(run_ahead)]
    pub fn stream(&mut self, id: usize, act: Act, series: Series) -> impl Iterator<Item = Vec<u8>> {
        self.begin(id);
        let end = std::iter::from_fn(move || {
            self.perform(id, act);
            None
        });
        (0..series.len).map(move |index| series.item(id, index)).chain(end)
    }

    /// A stream that has no end, and no entry in the ledger.
    pub fn flood(&self) -> impl Iterator<Item = Vec<u8>> {
        std::iter::repeat(vec![0; 100_000])
    }

    fn begin(&mut self, id: usize) {
        self.turn.number += 1;
        self.ledger.note_run(id, self.turn);
    }

    fn perform(&self, id: usize, act: Act) {
        let confess = |cause| self.ledger.confess(self.index, cause, self.turn.life);
        match act {
            Act::Echo => {}
            Act::Panic => {
                confess(Cause::Panic);
                panic!("call {id} says so");
            }
            Act::Hang => {
                while !self.ledger.is_released(id) {
                    std::thread::sleep(ms(5));
                }
            }
            Act::Exit => {
                confess(Cause::Exit);
                std::process::exit(EXIT_CODE);
            }
            Act::Segfault => {
                confess(Cause::Segfault);
                // SAFETY: nothing is mapped at this address, so the write changes nothing and faults.
                unsafe { std::ptr::without_provenance_mut::<u8>(8).write_volatile(1) };
            }
            Act::Abort => {
                confess(Cause::Abort);
                std::process::abort();
            }
        }
    }
}
