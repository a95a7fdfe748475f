use procworker::worker;

#[worker]
pub struct Sim(u64);

#[worker]
impl Sim {
    pub fn new() -> Self {
        Self(0)
    }
    #[worker(save)]
    fn save(&self) -> u64 {
        self.0
    }
    #[worker(restore)]
    fn restore(&mut self, steps: &str) {
        self.0 = steps.len() as u64;
    }
}

fn main() -> procworker::Result<()> {
    SimProxy::new().spawn().map(drop)
}
