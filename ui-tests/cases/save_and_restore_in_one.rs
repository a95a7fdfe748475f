use procworker::worker;

#[worker]
pub struct Sim(u64);

#[worker]
impl Sim {
    pub fn new() -> Self {
        Self(0)
    }
    #[worker(save, restore)]
    fn save(&self) -> u64 {
        self.0
    }
}

fn main() -> procworker::Result<()> {
    SimProxy::new().spawn().map(drop)
}
