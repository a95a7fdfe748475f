use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn new() -> Self {
        Self
    }
    pub fn step(&self, _action: Option<&str>) {}
}

fn main() -> procworker::Result<()> {
    let env = EnvProxy::new().spawn()?;
    env.step(Some("up"))?;
    Ok(())
}
