use procworker::worker;

#[worker]
pub struct Env;

#[worker(crate = "procworker")]
impl Env {
    pub fn step(&self) {}
}

fn main() {}
