use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    fn step(&self) {}
}

fn main() {}
