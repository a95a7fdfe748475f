use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn new() -> Self {
        Self
    }
    pub fn step<A>(&self, _action: A) {}
}

fn main() -> procworker::Result<()> {
    let env = EnvProxy::new().spawn()?;
    env.step(1)?;
    Ok(())
}
