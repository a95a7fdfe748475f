//! Calls through a pool: small ones, alone and in a deep queue, and a deep queue of real jobs.

use std::time::Duration;

use meter::{Result, Turn, check};
use procworker::Spec;

use super::small::{pipelined, small_calls};
use crate::case::{Case, OURS};
use crate::mirror::{Mirror, MirrorProxy};
use crate::program::Program;
use crate::target::Target;

const LONE: &str = "procworker, a lone worker";
const PROCSPAWN: &str = "procspawn's pool";
const LOOP: &str = "a plain loop";
const JOB: Duration = Duration::from_micros(100);
const JOBS: u32 = 1000;

pub fn cases() -> Vec<Case> {
    vec![
        Case::new("pool-small", "Small call through a pool of 2")
            .contender(OURS, || small(MirrorProxy::new().pool(2)))
            .contender(LONE, || small(MirrorProxy::new()))
            .program(PROCSPAWN, Program::peer("procspawn small"))
            .target(Target::within(1.5, LONE))
            .target(Target::record(PROCSPAWN))
            .headline(true)
            .turns(15),
        Case::new("pool-queue", "A small call in a pool's deep queue")
            .contender(OURS, || pipelined(MirrorProxy::new().pool(2)))
            .contender(LONE, || small(MirrorProxy::new()))
            .target(Target::within(2.0, LONE))
            .turns(15),
        Case::new("pool-jobs", format!("{JOBS} queued jobs of 100 µs, pool of 2"))
            .contender(OURS, queued_jobs)
            .contender(LOOP, plain_loop)
            .target(Target::faster(1.6, LOOP)),
    ]
}

fn small(spec: Spec<Mirror>) -> Result<Turn> {
    let mirror = spec.spawn()?;
    small_calls(&mirror)
}

fn queued_jobs() -> Result<Turn> {
    let pool = MirrorProxy::new().pool(2).spawn()?;
    let turn = meter::repeat(|| {
        let done = procworker::recv_all((0..JOBS).map(|number| pool.send().toil(number, JOB)))?;
        check(done.into_iter().eq(0..JOBS))
    })?;
    Ok(turn.per(JOBS as usize))
}

fn plain_loop() -> Result<Turn> {
    let turn = meter::repeat(|| check((0..JOBS).all(|number| Mirror.toil(number, JOB) == number)))?;
    Ok(turn.per(JOBS as usize))
}
