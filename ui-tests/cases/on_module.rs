use procworker::worker;

#[worker]
mod env {}

fn main() {}
