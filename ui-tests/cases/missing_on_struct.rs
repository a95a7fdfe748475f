use procworker::worker;

pub struct Env;

#[worker]
impl Env {
    pub fn step(&self) {}
}

fn main() {}
