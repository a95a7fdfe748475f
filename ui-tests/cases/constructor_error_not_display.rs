use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn new() -> Result<Self, ()> {
        Err(())
    }
}

fn main() {}
