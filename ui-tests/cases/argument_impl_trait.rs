use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn new() -> Self {
        Self
    }
    pub fn step(&self, _action: impl Into<String>) {}
}

fn main() -> procworker::Result<()> {
    let env = EnvProxy::new().spawn()?;
    env.step("up")?;
    Ok(())
}
