use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn rows(&self, _seen: &mut u32) -> impl Iterator<Item = u8> + use<> {
        0..1
    }
}

fn main() {}
