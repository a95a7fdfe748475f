use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn step(&self) {}
}

#[worker]
impl Env {
    pub fn reset(&self) {}
}

fn main() {}
