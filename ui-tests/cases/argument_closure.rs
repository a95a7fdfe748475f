use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn each(&self, _visit: Box<dyn Fn(u8)>) {}
}

fn main() {}
