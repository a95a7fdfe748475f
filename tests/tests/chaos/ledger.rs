//! What really happened, in memory that the workers write and that outlasts them.

use crate::WORKERS;
use memmap2::MmapRaw;
use std::fs::File;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

pub struct Ledger {
    start: usize,
    len: usize,
    _mapping: MmapRaw,
}

#[repr(C)]
struct Header {
    /// How many constructors have run. Each takes the next number for its life.
    lives: AtomicU64,
    run_twice: AtomicU64,
    clock: AtomicU64,
    evidence: [[Evidence; 7]; WORKERS],
}

/// What is known of one call.
#[repr(C)]
struct Entry {
    /// Its packed [`Turn`], or zero if it has not run.
    turn: AtomicU64,
    is_released: AtomicU64,
    pid: AtomicU64,
    /// How many items it has made.
    items: AtomicU64,
}

/// That a worker was given a cause to fail.
#[repr(C)]
struct Evidence {
    under_way: AtomicU64,
    /// The newest life that it can have struck.
    up_to: AtomicU64,
}

#[derive(Clone, Copy, Debug)]
pub enum Cause {
    Panic,
    Exit,
    Segfault,
    Abort,
    Sigkill,
    Overrun,
    Request,
}

/// When a call ran: in which life, and as which of that life's calls, from 1.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub struct Turn {
    pub life: u64,
    pub number: u64,
}

/// A cause that stays under way until this is dropped.
pub struct UnderWay<'a>(&'a Header, &'a Evidence);

impl Ledger {
    pub fn create(calls: usize) -> (Self, File) {
        let file = tempfile::tempfile().unwrap();
        file.set_len((size_of::<Header>() + calls * size_of::<Entry>()) as u64).unwrap();
        (Self::open(&file), file)
    }

    pub fn open(file: &File) -> Self {
        let mapping = MmapRaw::map_raw(file).unwrap();
        Self {
            start: mapping.as_mut_ptr().expose_provenance(),
            len: mapping.len(),
            _mapping: mapping,
        }
    }

    fn header(&self) -> &Header {
        // SAFETY: the mapping begins with a header, which is made of atomics.
        unsafe { &*std::ptr::with_exposed_provenance(self.start) }
    }

    fn entry(&self, id: usize) -> &Entry {
        let offset = size_of::<Header>() + id * size_of::<Entry>();
        assert!(offset < self.len);
        // SAFETY: the entry lies in the mapping, aligned.
        unsafe { &*std::ptr::with_exposed_provenance(self.start + offset) }
    }

    pub fn begin_life(&self) -> u64 {
        self.header().lives.fetch_add(1, SeqCst) + 1
    }

    pub fn lives(&self) -> u64 {
        self.header().lives.load(SeqCst)
    }

    pub fn note_run(&self, id: usize, turn: Turn) {
        self.entry(id).pid.store(std::process::id().into(), SeqCst);
        if self.entry(id).turn.swap(turn.life << 32 | turn.number, SeqCst) != 0 {
            self.header().run_twice.fetch_add(1, SeqCst);
        }
    }

    pub fn turn(&self, id: usize) -> Option<Turn> {
        let word = self.entry(id).turn.load(SeqCst);
        (word != 0).then_some(Turn { life: word >> 32, number: word & 0xffff_ffff })
    }

    /// Whether `error` can be the news of an earlier crash, in place of the reply to the call `id`.
    pub fn may_be_news(&self, id: usize, error: &procworker::Error) -> bool {
        // Windows may give the next life the id of the process that has just crashed.
        let is_withheld = error.to_string().contains("its reply is withheld");
        error.state_lost() && (is_withheld || !self.ran_in(id, error.pid()))
    }

    /// Whether the call ran in the process `pid`.
    fn ran_in(&self, id: usize, pid: Option<u32>) -> bool {
        pid.map(u64::from) == Some(self.entry(id).pid.load(SeqCst))
    }

    pub fn note_item(&self, id: usize) {
        self.entry(id).items.fetch_add(1, SeqCst);
    }

    pub fn items(&self, id: usize) -> usize {
        self.entry(id).items.load(SeqCst) as usize
    }

    /// A number that is larger than any which a process has been given before.
    pub fn now(&self) -> u64 {
        self.header().clock.fetch_add(1, SeqCst)
    }

    pub fn run_twice(&self) -> u64 {
        self.header().run_twice.load(SeqCst)
    }

    /// Lets a call that hangs return, so that its abandoned thread ends.
    pub fn release(&self, id: usize) {
        self.entry(id).is_released.store(1, SeqCst);
    }

    pub fn is_released(&self, id: usize) -> bool {
        self.entry(id).is_released.load(SeqCst) == 1
    }

    pub fn inflict(&self, worker: usize, cause: Cause) -> UnderWay<'_> {
        let evidence = &self.header().evidence[worker][cause as usize];
        evidence.under_way.fetch_add(1, SeqCst);
        UnderWay(self.header(), evidence)
    }

    /// For a worker that is about to do it to itself.
    pub fn confess(&self, worker: usize, cause: Cause, life: u64) {
        self.header().evidence[worker][cause as usize].up_to.fetch_max(life, SeqCst);
    }

    /// Whether `cause` can have struck `worker` in the life `since` or a later one.
    pub fn shows(&self, worker: usize, cause: Cause, since: u64) -> bool {
        let evidence = &self.header().evidence[worker][cause as usize];
        evidence.under_way.load(SeqCst) > 0 || evidence.up_to.load(SeqCst) >= since.max(1)
    }
}

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.1.up_to.fetch_max(self.0.lives.load(SeqCst), SeqCst);
        self.1.under_way.fetch_sub(1, SeqCst);
    }
}
