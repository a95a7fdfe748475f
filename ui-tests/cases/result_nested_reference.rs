use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn name(&self) -> Option<&str> {
        None
    }
}

fn main() {}
