use procworker::worker;

#[worker]
pub struct Sim(u64);

#[worker]
impl Sim {
    pub fn new() -> Self {
        Self(0)
    }
    #[worker(save)]
    fn save(&self) -> Option<&u64> {
        Some(&self.0)
    }
    #[worker(restore)]
    fn restore(&mut self, steps: Option<u64>) {
        self.0 = steps.unwrap();
    }
}

fn main() -> procworker::Result<()> {
    SimProxy::new().spawn().map(drop)
}
