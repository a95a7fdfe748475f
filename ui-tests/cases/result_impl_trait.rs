use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn cells(&self) -> impl Iterator<Item = u8> {
        0..9
    }
}

fn main() {}
