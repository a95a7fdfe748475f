use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn show(&self, _value: &dyn std::fmt::Debug) {}
}

fn main() {}
