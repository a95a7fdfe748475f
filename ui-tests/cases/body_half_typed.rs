use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn new() -> Self {
        Self
    }
    pub fn step(&self) -> u8 {
        let steps = ;
        steps
    }
}

fn main() -> procworker::Result<()> {
    let env = EnvProxy::new().spawn()?;
    env.step()?;
    Ok(())
}
