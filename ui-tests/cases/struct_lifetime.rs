use procworker::worker;

#[worker]
pub struct Env<'a>(&'a str);

#[worker]
impl<'a> Env<'a> {
    pub fn new(name: &'a str) -> Self {
        Self(name)
    }
    pub fn name(&self) -> &str {
        self.0
    }
}

fn main() -> procworker::Result<()> {
    EnvProxy::new("maze").spawn()?.name()?;
    Ok(())
}
