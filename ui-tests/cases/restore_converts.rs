use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn step(&self) {}
    #[worker(save)]
    fn save(&self) -> u64 {
        0
    }
    #[worker(restore)]
    fn restore(&mut self, _steps: impl Into<u64>) {}
}

fn main() {}
