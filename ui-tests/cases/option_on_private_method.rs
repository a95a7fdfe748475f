use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    #[worker(timeout = "1s")]
    fn step(&self) {}
}

fn main() {}
