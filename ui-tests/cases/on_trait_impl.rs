use procworker::worker;

pub struct Env;

#[worker]
impl Drop for Env {
    fn drop(&mut self) {}
}

fn main() {}
