use procworker::worker;

#[worker]
pub struct Sim(u64);

#[worker]
impl Sim {
    pub fn new() -> Self {
        Self(0)
    }
    pub fn step(&mut self) -> u64 {
        self.0
    }
    #[worker(save, run_ahead)]
    fn save(&self) -> u64 {
        self.0
    }
    #[worker(restore)]
    fn restore(&mut self, steps: u64) {
        self.0 = steps;
    }
}

fn main() -> procworker::Result<()> {
    SimProxy::new().spawn()?.step().map(drop)
}
