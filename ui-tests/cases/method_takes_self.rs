use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn finish(self) {}
}

fn main() {}
