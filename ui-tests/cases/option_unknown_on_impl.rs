use procworker::worker;

#[worker]
pub struct Env;

#[worker(fast)]
impl Env {
    pub fn step(&self) {}
}

fn main() {}
