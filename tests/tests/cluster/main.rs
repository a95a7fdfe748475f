//! Clusters: who the members are, how they meet, and how a run ends.

mod barrier;
mod config;
mod endings;
mod failures;
mod limits;
mod members;

use procworker::{Cluster, Member, Output, Report};
use procworker_tests::*;
use std::fmt::Display;

fn cluster() -> Cluster {
    Cluster::new().role("chief", 1).role("worker", 2).output(Output::Collect).timeout(PATIENCE)
}

fn values<T: Display>(report: &Report<T>) -> Vec<String> {
    report
        .values
        .iter()
        .map(|reported| format!("{}-{} {}", reported.role, reported.index, reported.value))
        .collect()
}

fn idle(_: Member<u8>, (): ()) -> u8 {
    forever()
}
