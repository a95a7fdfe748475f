#[worker]
pub trait Sim {
    fn step(&mut self, force: f32) -> f32;
}
