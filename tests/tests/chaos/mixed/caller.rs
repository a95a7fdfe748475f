//! One thread of a round, which does all that its options allow and logs what it is told.

use super::options::Options;
use super::subject::{Form, Order, Receipt, Subject, either};
use crate::ledger::Ledger;
use crate::victim::Act;
use futures_lite::future;
use procworker::{Error, ErrorKind, Pending, Result, TimeoutGuard};
use procworker_tests::*;
use std::ops::Range;

pub struct Caller<'a> {
    options: Options,
    subject: &'a Subject,
    ledger: &'a Ledger,
    /// The calls that are left.
    ids: Range<usize>,
    random: fastrand::Rng,
    log: Log,
}

/// What one caller has seen. All times are by the ledger's clock.
#[derive(Default)]
pub struct Log {
    /// In the order sent.
    pub records: Vec<Record>,
    /// The spans within which it heard of a loss of state, or had a reload under way.
    pub notices: Vec<Range<u64>>,
}

/// One call or stream.
#[derive(Debug)]
pub struct Record {
    pub order: Order,
    pub is_pinned: bool,
    pub was_cancelled: bool,
    /// The reply or the items, each with a time by which the caller had it.
    pub receipts: Vec<(Receipt, u64)>,
    pub end: End,
}

#[derive(Debug)]
pub enum End {
    Whole,
    Failed(Error),
    /// The caller did not wait for the end.
    Dropped,
}

impl<'a> Caller<'a> {
    pub fn new(
        options: Options,
        subject: &'a Subject,
        ledger: &'a Ledger,
        ids: Range<usize>,
        random: fastrand::Rng,
    ) -> Self {
        Self { options, subject, ledger, ids, random, log: Log::default() }
    }

    pub fn run(mut self) -> Log {
        while !self.ids.is_empty() {
            // A hang ends the test, with this thread's stack.
            let _guard = TimeoutGuard::new(PATIENCE);
            match self.random.u8(..12) {
                0 | 1 if self.options.has_pins => self.work_pinned(),
                2 if self.options.has_reloads => self.work_through_a_reload(),
                3 if self.options.has_resizes && self.options.is_pool() => self.resize(),
                _ => self.work(None),
            }
            // Without a pause, a worker that is full or resting would refuse the whole round at once.
            let last_end = self.log.records.last().map(|record| &record.end);
            if matches!(last_end, Some(End::Failed(error)) if !error.may_have_run()) {
                std::thread::sleep(ms(2));
            }
        }
        self.log.records.sort_by_key(|record| record.order.id);
        self.log
    }

    fn work_pinned(&mut self) {
        let subject = self.subject;
        let pinned = match self.take(|| subject.pinned()) {
            Ok(pinned) => pinned,
            Err(error) => {
                let is_refused = error.kind() == ErrorKind::Busy && self.options.may_refuse();
                let is_down = !self.options.is_calm() && !self.options.is_pool();
                return assert!(is_refused || is_down, "a pin failed: {error}");
            }
        };
        self.work(Some(&pinned));
        // No other caller may notice this.
        if self.options.is_pool() && self.random.u8(..4) == 0 {
            either!(&pinned, proxy => proxy.handle().kill());
        }
    }

    fn work_through_a_reload(&mut self) {
        let begun = self.ledger.now();
        let reload = either!(self.subject, proxy => proxy.handle().reload());
        self.work(None);
        match reload.recv() {
            Ok(()) => self.log.notices.push(begun..self.ledger.now()),
            Err(error) => {
                let may_be_pinned = self.options.has_pins && !self.options.is_pool();
                let is_busy = error.kind() == ErrorKind::Busy;
                assert!(is_busy && may_be_pinned, "a reload failed: {error}");
            }
        }
    }

    fn resize(&mut self) {
        let size = self.random.usize(1..=4);
        either!(self.subject, proxy => proxy.handle().resize(size)).unwrap();
    }

    fn work(&mut self, pinned: Option<&Subject>) {
        let subject = pinned.unwrap_or(self.subject);
        let is_pinned = pinned.is_some();
        match self.random.u8(..6) {
            0 => self.call_and_block(subject, is_pinned),
            1 => self.read(subject, Form::StreamOnDemand, is_pinned),
            2 => self.read(subject, Form::StreamAhead, is_pinned),
            _ => self.call_several(subject, is_pinned),
        }
    }

    fn plan(&mut self, form: Form, is_pinned: bool) -> Record {
        let id = self.ids.next().unwrap();
        let entries = if form == Form::Call { 1 } else { self.random.usize(..8) };
        let act = match self.random.f64() < self.options.fault_rate {
            false => Act::Echo,
            true if self.options.in_thread || self.random.bool() => Act::Panic,
            true => Act::Exit,
        };
        let order = Order { id, form, entries, act };
        Record { order, is_pinned, was_cancelled: false, receipts: Vec::new(), end: End::Dropped }
    }

    fn call_and_block(&mut self, subject: &Subject, is_pinned: bool) {
        let record = self.plan(Form::Call, is_pinned);
        let outcome = self.take(|| subject.call_and_block(record.order));
        self.finish_call(record, outcome);
    }

    /// Sends some calls, and takes their outcomes in any order.
    fn call_several(&mut self, subject: &Subject, is_pinned: bool) {
        let mut calls = Vec::new();
        for _ in 0..self.random.usize(1..=8).min(self.ids.len()) {
            let record = self.plan(Form::Call, is_pinned);
            calls.push((subject.call(record.order), record));
        }
        self.random.shuffle(&mut calls);
        for (call, record) in calls {
            self.collect(call, record);
        }
    }

    fn collect(&mut self, call: Pending<Receipt>, mut record: Record) {
        record.was_cancelled = self.random.u8(..10) == 0;
        let is_fault = record.order.act != Act::Echo;
        if self.random.u8(..if is_fault { 2 } else { 8 }) == 0 {
            drop(if record.was_cancelled { call.cancel_on_drop() } else { call });
            // The crash gets time to happen unheard, before the next call is sent.
            if is_fault {
                std::thread::sleep(ms(5));
            }
            return self.log.records.push(record);
        }
        if record.was_cancelled {
            call.cancel();
        }
        let outcome = match self.random.bool() {
            true => self.take(|| future::block_on(call)),
            false => self.take(|| call.recv()),
        };
        self.finish_call(record, outcome);
    }

    fn finish_call(&mut self, mut record: Record, outcome: Result<Receipt>) {
        match outcome {
            Ok(receipt) => {
                record.receipts.push((receipt, self.ledger.now()));
                record.end = End::Whole;
            }
            Err(error) => record.end = End::Failed(error),
        }
        self.log.records.push(record);
    }

    fn read(&mut self, subject: &Subject, form: Form, is_pinned: bool) {
        let mut record = self.plan(form, is_pinned);
        record.end = self.read_items(subject, &mut record).unwrap_or_else(End::Failed);
        self.log.records.push(record);
    }

    fn read_items(&mut self, subject: &Subject, record: &mut Record) -> Result<End> {
        let call = subject.stream(record.order);
        record.was_cancelled = self.random.u8(..10) == 0;
        if record.was_cancelled {
            // Half of the cancels come once the stream has opened.
            if self.random.bool() {
                assert!(call.wait(PATIENCE));
            }
            call.cancel();
        }
        let mut items = self.take(|| call.recv())?;
        for _ in 0..self.random.usize(..=3 * record.order.entries + 1) {
            // A reader that is this slow has its stream buffered for the calls behind it.
            if self.random.u16(..1000) == 0 {
                std::thread::sleep(ms(120));
            }
            match self.take(|| items.next().transpose())? {
                Some(receipt) => record.receipts.push((receipt, self.ledger.now())),
                None => return Ok(End::Whole),
            }
        }
        Ok(End::Dropped)
    }

    /// Takes an outcome, and notes when that was if it tells of a loss of state.
    fn take<T>(&mut self, outcome: impl FnOnce() -> Result<T>) -> Result<T> {
        let begun = self.ledger.now();
        let outcome = outcome();
        if outcome.as_ref().is_err_and(Error::state_lost) {
            self.log.notices.push(begun..self.ledger.now());
        }
        outcome
    }
}
