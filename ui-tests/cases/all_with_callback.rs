use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn new() -> Self {
        Self
    }
    pub fn each(&self, _visit: impl Fn(u8)) {}
}

fn main() -> procworker::Result<()> {
    let envs = procworker::Supervisor::spawn([EnvProxy::new()])?;
    envs.all().each(|_| ()).map(drop)
}
