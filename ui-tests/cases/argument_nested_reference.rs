use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn step(&self, _action: std::ops::Range<&str>) {}
}

fn main() {}
