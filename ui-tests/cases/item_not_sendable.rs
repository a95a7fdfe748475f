use procworker::worker;

pub struct Cell;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn new() -> Self {
        Self
    }
    pub fn cells(&self) -> impl Iterator<Item = Cell> {
        std::iter::once(Cell)
    }
}

fn main() -> procworker::Result<()> {
    let _cells = EnvProxy::new().spawn()?.cells()?;
    Ok(())
}
