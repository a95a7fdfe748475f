use procworker::worker;

#[worker]
pub enum Env {
    Idle,
}

#[worker]
impl Env {
    pub fn new() -> Self {
        Self::Idle
    }
    pub fn step(&self) {}
}

fn main() -> procworker::Result<()> {
    EnvProxy::new().spawn()?.step()?;
    Ok(())
}
