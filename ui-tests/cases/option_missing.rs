use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    #[worker]
    pub fn step(&self) {}
}

fn main() {}
