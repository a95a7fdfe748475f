use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn finish(self: Box<Self>) {}
}

fn main() {}
