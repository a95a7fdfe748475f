//! One thread, which makes calls and faults in every way there is, and keeps a diary of them.

use crate::ledger::{Cause, Ledger};
use crate::model::{Diary, Entry, Order};
use crate::victim::{Act, Receipt, Victim, VictimProxy};
use crate::{Setting, WORKERS};
use futures_lite::{StreamExt, future, stream};
use procworker::{Batch, Pending, Supervisor, TimeoutGuard};
use procworker_tests::*;
use std::ops::Range;
use std::time::Duration;

pub struct Caller<'a> {
    setting: Setting,
    group: &'a Supervisor<Victim>,
    ledger: &'a Ledger,
    /// The calls and the number of faults that are left.
    ids: Range<usize>,
    faults: usize,
    random: fastrand::Rng,
    diary: Diary<'a>,
}

/// A fault that comes from outside the worker.
#[derive(Clone, Copy, Debug)]
enum Blow {
    Sigkill,
    Freeze,
    Kill,
    Restart,
    Shutdown,
}

pub const HANG_LIMIT: Duration = ms(3);

impl<'a> Caller<'a> {
    pub fn new(
        setting: Setting,
        group: &'a Supervisor<Victim>,
        ledger: &'a Ledger,
        ids: Range<usize>,
        faults: usize,
        random: fastrand::Rng,
    ) -> Self {
        Self { setting, group, ledger, ids, faults, random, diary: Diary::new(setting, ledger) }
    }

    pub fn run(mut self) -> Diary<'a> {
        while !self.ids.is_empty() {
            // A hang ends the test, with this thread's stack.
            let _guard = TimeoutGuard::new(PATIENCE);
            self.round();
            self.look_after_group();
        }
        self.diary
    }

    fn round(&mut self) {
        let style = self.random.u8(..9);
        let longest = 1 << self.random.u8(..7);
        if style == 0 && self.ids.len() >= WORKERS + self.faults {
            return self.call_all();
        }
        let count = self.random.usize(1..=longest).min(self.ids.len());
        let plan: Vec<_> = (0..count).map(|_| self.plan_call()).collect();
        let orders: Vec<_> = plan.iter().map(|(order, _)| *order).collect();
        let hangs = || orders.iter().filter(|order| order.act == Act::Hang);
        // A pool may give the call to any worker.
        let ledger = self.ledger;
        let overruns = |_| (0..WORKERS).map(|worker| ledger.inflict(worker, Cause::Overrun));
        let _overruns: Vec<_> = hangs().flat_map(overruns).collect();
        if style == 1 {
            self.call_as_pool(&plan);
        } else {
            let send = |&(order, blow): &(Order, Option<Blow>)| {
                let call = send(&self.group[order.worker], order);
                self.diary.sent(order);
                if let Some(blow) = blow {
                    self.strike(blow);
                }
                call
            };
            let calls = plan.iter().map(send).collect();
            self.collect(&orders, calls);
        }
        for order in hangs() {
            self.ledger.release(order.id);
        }
    }

    fn plan_call(&mut self) -> (Order, Option<Blow>) {
        use {Act::*, Blow::*};
        const FAULTS: [(Act, Option<Blow>); 10] = [
            (Panic, None),
            (Hang, None),
            (Echo, Some(Kill)),
            (Echo, Some(Restart)),
            (Echo, Some(Shutdown)),
            // The rest need a process.
            (Exit, None),
            (Segfault, None),
            (Abort, None),
            (Echo, Some(Sigkill)),
            (Echo, Some(Freeze)),
        ];
        let mut act = Echo;
        let mut blow = None;
        if self.random.usize(..self.ids.len()) < self.faults {
            (act, blow) = FAULTS[self.random.usize(..if self.setting.in_thread { 5 } else { 10 })];
            self.faults -= 1;
            self.diary.faults += 1;
        }
        // Now and then a message is larger than the ring.
        let size = if self.random.u8(..) == 0 { 600_000 } else { 100 };
        let id = self.ids.next().unwrap();
        let worker = self.random.usize(..WORKERS);
        (self.diary.order(id, worker, act, self.random.usize(..size)), blow)
    }

    fn collect(&mut self, orders: &[Order], calls: Vec<Pending<Receipt>>) {
        let diary = &mut self.diary;
        match self.random.u8(..6) {
            0 => {
                let mut batch = Batch::from_iter(calls);
                while let Some(reply) = batch.recv_any() {
                    assert_eq!(reply.worker, orders[reply.slot].worker);
                    diary.resolve(orders[reply.slot], reply.result);
                }
            }
            1 => {
                let outcomes = Batch::from_iter(calls).recv_each();
                diary.resolve_together(orders, outcomes);
            }
            2 => {
                let replies = stream::block_on(Batch::from_iter(calls).fuse());
                for reply in replies {
                    diary.resolve(orders[reply.slot], reply.result);
                }
            }
            _ => {
                let mut calls: Vec<_> = orders.iter().copied().zip(calls).collect();
                self.random.shuffle(&mut calls);
                for (order, call) in calls {
                    self.collect_one(order, call);
                }
            }
        }
    }

    fn collect_one(&mut self, order: Order, call: Pending<Receipt>) {
        let brief = Duration::from_micros(self.random.u64(..100));
        match self.random.u8(..8) {
            0 if order.act != Act::Hang => self.diary.abandon(order),
            1 if order.act != Act::Hang => match call.recv_timeout(brief) {
                Err(error) if error.to_string().contains("not cancelled") => {
                    self.diary.abandon(order)
                }
                outcome => self.diary.resolve(order, outcome),
            },
            2 | 3 => self.diary.resolve(order, future::block_on(call)),
            _ => self.diary.resolve(order, call.recv()),
        }
    }

    fn call_all(&mut self) {
        let first = self.ids.start;
        let order = |(worker, id)| self.diary.order(id, worker, Act::Echo, 0);
        let orders: Vec<_> = self.ids.by_ref().take(WORKERS).enumerate().map(order).collect();
        for &order in &orders {
            self.diary.sent(order);
        }
        let outcomes = self.group.send_all().work_together(first).recv_each();
        self.diary.resolve_together(&orders, outcomes);
    }

    fn call_as_pool(&mut self, plan: &[(Order, Option<Blow>)]) {
        let orders = plan.iter().map(|&(order, _)| Order { pooled: true, ..order });
        let outcomes: Box<dyn Iterator<Item = _>> = match self.random.bool() {
            true => Box::new(self.group.map(orders.clone(), send).enumerate()),
            false => Box::new(self.group.map_unordered(orders.clone(), send)),
        };
        for order in orders.clone() {
            self.diary.sent(order);
        }
        for (index, outcome) in outcomes {
            self.diary.resolve(orders.clone().nth(index).unwrap(), outcome);
            if let (_, Some(blow)) = plan[index] {
                self.strike(blow);
            }
        }
        // A pool replaces workers without telling, as it says it will.
        for worker in 0..WORKERS {
            self.diary.entries.push(Entry::Told { worker });
        }
    }

    fn strike(&mut self, blow: Blow) {
        let worker = self.random.usize(..WORKERS);
        let choice = self.random.u8(..3);
        let proxy = &self.group[worker];
        let pause = ms(self.random.u64(..3));
        match blow {
            Blow::Sigkill | Blow::Freeze => {
                let Some(process) = process_of(proxy) else { return };
                if let Blow::Freeze = blow {
                    process.freeze();
                    std::thread::sleep(pause);
                    match choice {
                        0 => {}
                        1 if self.setting.limit.is_some() => return,
                        _ => return process.thaw(),
                    }
                }
                let _evidence = self.ledger.inflict(worker, Cause::Sigkill);
                process.kill();
            }
            Blow::Kill => self.restart_after(worker, || proxy.handle().kill()),
            Blow::Shutdown => self.restart_after(worker, || _ = proxy.handle().shutdown(pause)),
            Blow::Restart => self.restart_after(worker, || {}),
        }
    }

    fn restart_after(&mut self, worker: usize, first: impl FnOnce()) {
        let _evidence = self.ledger.inflict(worker, Cause::Request);
        first();
        self.diary.entries.push(Entry::Told { worker });
        // Another thread may end the new worker before it is ready.
        if let Err(error) = self.group[worker].handle().restart() {
            self.diary.hear(&error, 0);
        }
    }

    fn look_after_group(&mut self) {
        for (worker, proxy) in self.group.iter().enumerate() {
            if self.random.u8(..4) == 0
                && let Err(error) = proxy.handle().watch()
            {
                self.diary.hear(&error, 0);
            }
            // A lone caller leaves it to the policy, or no state would ever be lost unasked.
            if self.setting.callers > 1 && !proxy.handle().is_alive() {
                self.restart_after(worker, || {});
            }
        }
    }
}

fn send(proxy: &VictimProxy, order: Order) -> Pending<Receipt> {
    let Order { id, act, size, .. } = order;
    let proxy = if act == Act::Hang { &proxy.with_timeout(HANG_LIMIT) } else { proxy };
    proxy.send().work(id, act, vec![id as u8; size])
}

/// A worker's number may be another process's by the time that it is struck, so this holds on to it.
fn process_of(proxy: &VictimProxy) -> Option<Target> {
    let pid = proxy.handle().pid()?;
    Target::open(pid).filter(|_| proxy.handle().pid() == Some(pid))
}
