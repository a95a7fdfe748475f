use procworker::worker;

#[worker]
pub struct Sim(u64);

#[worker]
impl Sim {
    pub fn new() -> Self {
        Self(0)
    }
    #[worker(save)]
    pub fn save(&self) -> std::time::Instant {
        std::time::Instant::now()
    }
    #[worker(restore)]
    pub fn restore(&mut self, since: std::time::Instant) {
        self.0 = since.elapsed().as_secs();
    }
}

fn main() -> procworker::Result<()> {
    SimProxy::new().spawn().map(drop)
}
