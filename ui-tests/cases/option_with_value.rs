use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    #[worker(skip = true)]
    pub fn step(&self) {}
}

fn main() {}
