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
    fn reseed(&mut self) {}
    #[worker(after_fork)]
    fn reconnect(&mut self) {}
}

fn main() -> procworker::Result<()> {
    SimProxy::new().spawn().map(drop)
}
