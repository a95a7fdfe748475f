use procworker::worker;

#[worker]
pub struct Env {
    #[worker(get)]
    steps: u64,
}

impl Env {
    pub fn step(&self) {}
}

fn main() {}
