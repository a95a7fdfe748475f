use procworker::worker;

#[worker]
pub struct Sim(u64);

#[worker]
impl Sim {
    pub fn new() -> Self {
        Self(0)
    }
    #[worker(read_only)]
    pub fn at(steps: u64) -> Self {
        Self(steps)
    }
}

fn main() -> procworker::Result<()> {
    SimProxy::new().spawn().map(drop)
}
