use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn new() -> Self {
        Self
    }
    pub fn log_to(&self, _file: std::fs::File) {}
}

fn main() -> procworker::Result<()> {
    let env = EnvProxy::new().spawn()?;
    env.log_to(std::fs::File::open("log").unwrap())?;
    Ok(())
}
