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

    #[worker(read_only)]
    pub async fn history(&self) -> impl Iterator<Item = u64> {
        0..self.steps
    }

    #[worker(save)]
    fn save(&self) -> u64 {
        self.steps
    }

    #[worker(restore)]
    fn restore(&mut self, steps: u64) {
        self.steps = steps;
    }
}
