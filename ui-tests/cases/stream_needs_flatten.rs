use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn cells(&self) -> Result<impl Iterator<Item = u8>, String> {
        Ok(0..9)
    }
}

fn main() {}
