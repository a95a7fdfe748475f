use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    #[worker(timeout = "0s")]
    pub fn step(&self) {}
}

fn main() {}
