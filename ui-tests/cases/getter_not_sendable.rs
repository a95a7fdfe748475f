use procworker::worker;

#[worker]
pub struct Env {
    #[worker(get)]
    log: std::fs::File,
}

#[worker]
impl Env {
    pub fn step(&self) {}
}

fn main() {}
