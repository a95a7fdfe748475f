#[worker]
pub struct Env {
    #[worker(get)]
    steps: u64,
}

#[worker]
impl Env {
    pub fn new(steps: u64) -> Self {
        Self { steps }
    }

    /// Takes one step.
    pub fn step(&mut self, action: &str) -> u64 {
        self.steps += action.len() as u64;
        self.steps
    }

    pub async fn history(&self) -> impl Iterator<Item = u64> {
        0..self.steps
    }
}
