use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn step(&self, _action: Option<&'static str>) {}
}

fn main() {}
