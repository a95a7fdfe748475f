use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    #[cfg_attr(unix, worker(skip))]
    pub fn step(&self) {}
}

fn main() {}
