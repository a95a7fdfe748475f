use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    #[worker(timeout = "1s")]
    pub fn new() -> Self {
        Self
    }
}

fn main() {}
