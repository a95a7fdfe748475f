use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn new() -> Self {
        Self
    }
    pub fn step_2(&self) {}
    pub fn step2(&self) {}
}

fn main() -> procworker::Result<()> {
    let env = EnvProxy::new().spawn()?;
    env.step_2()?;
    env.step2()?;
    Ok(())
}
