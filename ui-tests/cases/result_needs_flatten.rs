use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn new() -> Self {
        Self
    }
    pub fn read(&self) -> std::io::Result<String> {
        std::fs::read_to_string("level")
    }
}

fn main() -> procworker::Result<()> {
    let env = EnvProxy::new().spawn()?;
    env.read()?.unwrap();
    Ok(())
}
