use procworker::worker;

#[worker]
pub struct Env {
    #[worker(get)]
    steps: u64,
}

#[worker]
impl Env {
    pub fn steps(&self) -> u64 {
        self.steps
    }
}

fn main() {}
