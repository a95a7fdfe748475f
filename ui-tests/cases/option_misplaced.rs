use procworker::worker;

#[worker]
pub struct Env;

#[worker(timeout = "1s")]
impl Env {
    pub fn step(&self) {}
}

fn main() {}
