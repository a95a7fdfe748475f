//! Workers from a template and from another program, each beside its floor.

use std::hint::black_box;

use meter::work::{self, Small};
use meter::{Result, Turn, check};
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, fork};
use procworker::{Recycle, Spec, worker};

use crate::case::{Case, OURS};
use crate::target::Target;
use crate::units::MIB;

const BARE: &str = "a bare `fork`, exit and `wait`";
const ONE: &str = "procworker, one fork";
const POOL_OF_ONE: &str = "procworker, a pool of 1";
const ORDINARY: &str = "procworker, an ordinary worker";
const LARGE: usize = 500 * MIB;

/// The argument that has the harness serve as a program.
pub const SERVE_FLAG: &str = "--serve";

#[worker]
struct Model(Vec<u8>);

#[worker]
impl Model {
    pub fn load(size: usize) -> Self {
        Self(vec![1; size])
    }
    pub fn small(&self, message: Small) -> Small {
        message
    }
    pub fn weight(&self, index: usize) -> u8 {
        self.0[index]
    }
}

pub fn serve() -> ! {
    procworker::serve(ModelProxy::load)
}

pub fn cases() -> Vec<Case> {
    vec![
        fresh("fresh-fork", "A call in a fresh fork, through a pool of 2", 1, 3.0)
            .contender(POOL_OF_ONE, || fresh_calls(1, 1))
            .turns(15),
        fresh("fresh-fork-large", "The same, with 500 MiB in the template", LARGE, 0.1).turns(5),
        Case::new("fork-memory", "16 forks of a template of 500 MiB")
            .contender(OURS, || memory(16))
            .contender(ONE, || memory(1))
            .target(Target::ratio(
                "≤ 1.1× the memory of one",
                [OURS, ONE],
                |figures| figures.held,
                1.1,
            ))
            .turns(3),
        small("fork-call", "Small call to a fork", 1.1, || Ok(ModelProxy::load(1).template())),
        small("program-call", "Small call to another program", 1.5, || {
            Ok(Spec::program(std::env::current_exe()?, 1usize).arg(SERVE_FLAG))
        }),
    ]
}

fn fresh(name: &str, title: &str, size: usize, times: f64) -> Case {
    Case::new(name, title)
        .contender(OURS, move || fresh_calls(size, 2))
        .contender(BARE, move || bare_forks(size))
        .target(Target::within(times, BARE))
        .headline(true)
}

fn fresh_calls(size: usize, workers: usize) -> Result<Turn> {
    let spec = ModelProxy::load(size).template().pool(workers);
    let pool = spec.recycle(Recycle::new().after_calls(1)).spawn()?;
    meter::repeat(|| check(pool.weight(size / 2)? == 1))
}

fn bare_forks(size: usize) -> Result<Turn> {
    let heap = black_box(vec![1u8; size]);
    // SAFETY: the child makes one system call.
    let turn = meter::repeat(|| match unsafe { fork() }? {
        // SAFETY: the call takes an integer.
        ForkResult::Child => unsafe { nix::libc::_exit(0) },
        ForkResult::Parent { child } => Ok(waitpid(child, None).map(drop)?),
    });
    black_box(heap);
    turn
}

fn memory(forks: usize) -> Result<Turn> {
    meter::once(|| {
        let pool = ModelProxy::load(LARGE).template().pool(forks).spawn()?;
        let pins = (0..forks).map(|_| pool.handle().pinned().recv());
        for fork in pins.collect::<procworker::Result<Vec<_>>>()? {
            check(fork.weight(LARGE / 2)? == 1)?;
        }
        Ok(pool)
    })
}

fn small(name: &str, title: &str, times: f64, spec: fn() -> Result<Spec<Model>>) -> Case {
    Case::new(name, title)
        .contender(OURS, move || small_calls(&spec()?))
        .contender(ORDINARY, || small_calls(&ModelProxy::load(1)))
        .target(Target::within(times, ORDINARY))
        .turns(31)
}

fn small_calls(spec: &Spec<Model>) -> Result<Turn> {
    let model = spec.spawn()?;
    meter::repeat(work::small(|message| Ok(model.small(message)?)))
}
