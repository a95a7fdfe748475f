use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    #[worker(flatten)]
    pub fn step(&self) -> Option<u8> {
        None
    }
}

fn main() {}
