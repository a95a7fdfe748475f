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
    #[worker(owns_resources)]
    pub fn reconnect(&mut self) {}
}

fn main() -> procworker::Result<()> {
    SimProxy::new().spawn().map(drop)
}
