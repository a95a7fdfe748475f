use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn new() -> Self {
        Self
    }
    pub fn share(&self) -> std::rc::Rc<u8> {
        std::rc::Rc::new(0)
    }
}

fn main() -> procworker::Result<()> {
    let env = EnvProxy::new().spawn()?;
    env.share()?;
    Ok(())
}
