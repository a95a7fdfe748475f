use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn new() -> Self {
        Self
    }
    pub fn fill(&self, _buffer: &mut [u8]) {}
}

fn main() -> procworker::Result<()> {
    let env = EnvProxy::new().spawn()?;
    env.fill(&mut [0; 4])?;
    env.send().fill(&mut [0; 4]).recv()
}
