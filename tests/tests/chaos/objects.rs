//! Objects and callbacks from several threads, while workers are killed and recycled.
//!
//! A proxy reaches its own object or none, no call of it is lost or doubled, and no object is left over.

use crate::model::Tally;
use procworker::{
    Error, ErrorKind, Recycle, Restart, Result, Spec, TimeoutGuard, object, with_object, worker,
};
use procworker_tests::*;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;
use std::time::Duration;

#[worker]
struct Ingot {
    stamp: u64,
    strikes: u32,
    /// Its forge counts the references.
    _forge: Rc<()>,
}

#[worker]
impl Ingot {
    pub fn strike(&mut self) -> (u64, u32) {
        self.strikes += 1;
        (self.stamp, self.strikes)
    }

    pub fn temper(&self, rounds: u32, mut heat: impl FnMut(u64) -> u32) -> u32 {
        (0..rounds).map(|_| heat(self.stamp)).sum()
    }

    pub fn shatter(&self) {
        kill(std::process::id());
    }
}

#[worker]
struct Forge(Rc<()>);

#[worker]
impl Forge {
    pub fn new() -> Self {
        Self(Rc::default())
    }

    fn make(&self, stamp: u64) -> IngotProxy {
        object(Ingot { stamp, strikes: 0, _forge: self.0.clone() })
    }

    pub fn cast(&self, stamp: u64) -> IngotProxy {
        self.make(stamp)
    }

    pub fn pour(&self, stamp: u64) -> impl Iterator<Item = IngotProxy> {
        (0..40).map(move |_| self.make(stamp))
    }

    pub fn assay(&self, ingot: IngotProxy) -> u64 {
        with_object(&ingot, |ingot: &mut Ingot| ingot.stamp).unwrap()
    }

    pub fn stock(&self) -> usize {
        Rc::strong_count(&self.0) - 1
    }
}

#[derive(Clone, Copy)]
pub struct Setting {
    workers: usize,
    is_passed: bool,
}

pub const SETTINGS: [(&str, Setting); 3] = [
    ("objects", Setting { workers: 1, is_passed: false }),
    ("objects, in a pool", Setting { workers: 2, is_passed: false }),
    ("objects, through a passed pool", Setting { workers: 2, is_passed: true }),
];

const CALLERS: usize = 3;

impl Setting {
    fn spec(self) -> Spec<Forge> {
        let policy =
            Restart::on_crash().limit(u32::MAX, Duration::ZERO).backoff(Duration::ZERO, ms(1));
        let spec = ForgeProxy::new().restart(policy);
        if self.workers == 1 {
            spec
        } else {
            spec.pool(self.workers).recycle(Recycle::new().after_calls(400))
        }
    }
}

/// Makes about so many `calls`, of which about so many are `faults`.
pub fn run(setting: Setting, calls: usize, faults: usize, random: &mut fastrand::Rng) -> Tally {
    let forge = setting.spec().spawn().unwrap();
    let round = (forge.clone(), calls / CALLERS, faults as f64 / calls as f64, random.u64(..));
    let tally = if setting.is_passed {
        procworker::spawn(round, play).unwrap().join().unwrap()
    } else {
        play(round)
    };
    assert!(tally.get("replies") > tally.get("calls") / 2, "too little got through: {tally}");

    eventually("no worker stays for an object", || {
        forge.handle().workers().len() <= setting.workers
    });
    eventually("no object is left", || {
        let pins: Result<Vec<_>> =
            (0..setting.workers).map(|_| forge.handle().pinned().recv()).collect();
        pins.is_ok_and(|pins| pins.iter().all(|pin| pin.stock().is_ok_and(|stock| stock == 0)))
    });
    tally
}

fn play((forge, calls, fault_rate, seed): (ForgeProxy, usize, f64, u64)) -> Tally {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut total = Tally::default();
    std::thread::scope(|scope| {
        let threads = [(); CALLERS].map(|()| {
            let smith = Smith {
                forge: &forge,
                held: Vec::new(),
                random: random.fork(),
                tally: Tally::default(),
            };
            scope.spawn(move || smith.run(calls, fault_rate))
        });
        for thread in threads {
            total.add(&thread.join().unwrap());
        }
    });
    total
}

/// One calling thread.
struct Smith<'a> {
    forge: &'a ForgeProxy,
    held: Vec<Held>,
    random: fastrand::Rng,
    tally: Tally,
}

/// An object, and what it must say of itself.
struct Held {
    ingot: IngotProxy,
    stamp: u64,
    strikes: u32,
}

impl Smith<'_> {
    fn run(mut self, calls: usize, fault_rate: f64) -> Tally {
        for _ in 0..calls {
            let _guard = TimeoutGuard::new(PATIENCE);
            self.tally.count("calls", 1);
            let outcome = match self.held.len() {
                0..3 => self.acquire(),
                len => {
                    let held = self.held.swap_remove(self.random.usize(..len));
                    self.handle(held, fault_rate)
                }
            };
            match outcome {
                Ok(()) => self.tally.count("replies", 1),
                Err(error) => assert!(is_of_a_death(&error), "{error:?}"),
            }
        }
        self.tally
    }

    /// Gets an object, or has some made that nobody takes.
    fn acquire(&mut self) -> Result<()> {
        let stamp = self.random.u64(..);
        let ingot = match self.random.u8(..8) {
            way @ (0 | 1) => {
                let pending = self.forge.send().cast(stamp);
                drop(if way == 0 { pending } else { pending.cancel_on_drop() });
                return Ok(());
            }
            2 => self.forge.pour(stamp)?.next().expect("it has items")?,
            _ => self.forge.cast(stamp)?,
        };
        self.held.push(Held { ingot, stamp, strikes: 0 });
        Ok(())
    }

    /// Uses an object, and keeps it or lets it go.
    fn handle(&mut self, mut held: Held, fault_rate: f64) -> Result<()> {
        if self.random.f64() < fault_rate {
            self.tally.count("faults", 1);
            assert!(held.ingot.shatter().is_err());
        }
        let outcome = match self.random.u8(..8) {
            0 => {
                let assay = self.forge.send().assay(held.ingot);
                return assay.recv().map(|stamp| assert_eq!(stamp, held.stamp));
            }
            1 => self.temper(&held),
            2 => self.panic_in_callback(&held),
            _ => {
                held.ingot.send().strike().detach();
                held.strikes += 2;
                held.ingot.strike().map(|answer| assert_eq!(answer, (held.stamp, held.strikes)))
            }
        };
        match &outcome {
            Ok(()) => self.held.push(held),
            // The news of another life's loss can take the place of a reply, so this one may live on.
            Err(_) => {
                assert!(held.ingot.strike().ok().is_none_or(|(stamp, _)| stamp == held.stamp))
            }
        }
        outcome
    }

    /// Runs callbacks, which call the same forge.
    fn temper(&mut self, held: &Held) -> Result<()> {
        let rounds = self.random.u32(..4);
        let heat = |stamp| {
            assert_eq!(stamp, held.stamp);
            self.tally.count("callbacks", 1);
            if let Err(error) = self.forge.stock() {
                assert!(error.kind() == ErrorKind::Config || is_of_a_death(&error), "{error:?}");
            }
            7
        };
        held.ingot.temper(rounds, heat).map(|sum| assert_eq!(sum, 7 * rounds))
    }

    fn panic_in_callback(&self, held: &Held) -> Result<()> {
        let runs = Cell::new(0);
        let heat = |_| resume_unwind(Box::new(runs.replace(runs.get() + 1)));
        let outcome = catch_unwind(AssertUnwindSafe(|| held.ingot.temper(2, heat)));
        assert_eq!(runs.get(), u8::from(outcome.is_err()));
        outcome.map_or(Ok(()), |outcome| Err(outcome.unwrap_err()))
    }
}

fn is_of_a_death(error: &Error) -> bool {
    error.kind() == ErrorKind::Died
}
