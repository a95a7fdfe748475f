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
    #[worker(after_fork)]
    fn reseed(&mut self, seed: u64) {
        self.0 = seed;
    }
}

fn main() -> procworker::Result<()> {
    SimProxy::new().spawn().map(drop)
}
