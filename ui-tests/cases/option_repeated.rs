use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    #[worker(timeout = "1s", timeout = "2s")]
    pub fn step(&self) {}
}

fn main() {}
