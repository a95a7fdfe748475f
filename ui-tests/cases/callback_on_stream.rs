use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn rows(&self, wanted: impl Fn(&u8) -> bool) -> impl Iterator<Item = u8> {
        (0..9).filter(wanted)
    }
}

fn main() {}
