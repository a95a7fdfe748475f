use procworker::worker;

#[worker]
pub struct Sim(u64);

#[worker]
impl Sim {
    #[worker(run_ahead)]
    pub fn new() -> Self {
        Self(0)
    }
    pub fn step(&mut self) -> u64 {
        self.0
    }
}

fn main() -> procworker::Result<()> {
    SimProxy::new().spawn()?.step().map(drop)
}
