use procworker::worker;

#[worker]
pub struct Env;

#[worker(codec = "json")]
impl Env {
    pub fn step(&self) {}
}

fn main() {}
