use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    #[worker(timeout = 250)]
    pub fn step(&self) {}
}

fn main() {}
