use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn each(&self, _visit: impl Fn(&std::fs::File)) {}
}

fn main() {}
