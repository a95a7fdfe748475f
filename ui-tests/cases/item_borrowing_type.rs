use procworker::worker;

#[worker]
pub struct Env;

#[worker]
impl Env {
    pub fn words(&self) -> impl Iterator<Item = std::borrow::Cow<'_, str>> {
        std::iter::empty()
    }
}

fn main() {}
