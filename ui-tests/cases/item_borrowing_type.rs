use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn words(&self) -> impl Iterator<Item = std::str::Chars<'_>> {
        std::iter::empty()
    }
}

fn main() {}
