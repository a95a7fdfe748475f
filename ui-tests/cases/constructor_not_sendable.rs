use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn new(_input: std::io::Stdin) -> Self {
        Self
    }
}

fn main() {}
