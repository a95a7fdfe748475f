use procworker::worker;

#[worker]
pub struct Env(#[worker(get)] u64);

#[worker]
impl Env {
    pub fn step(&self) {}
}

fn main() {}
