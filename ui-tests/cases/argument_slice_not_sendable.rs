use procworker::worker;

pub struct Action;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn new() -> Self {
        Self
    }
    pub fn step(&self, _actions: &[Action]) {}
}

fn main() -> procworker::Result<()> {
    let env = EnvProxy::new().spawn()?;
    env.send().step(&[Action]).recv()?;
    Ok(())
}
