use procworker::worker;

#[worker]
fn step() {}

fn main() {}
