use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    #[worker(skip, timeout = "1s")]
    pub fn step(&self) {}
}

fn main() {}
