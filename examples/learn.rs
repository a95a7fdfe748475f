//! Learns to balance CartPole by cross-entropy search, trying 64 policies at once in a `VecEnv`.

use procworker::Result;
use procworker::vec_env::VecEnv;
use procworker_examples::CartPole;
use std::array;
use std::time::Instant;

const POPULATION: usize = 64;
const ELITE: usize = 10;
const GENERATIONS: u64 = 50;
/// The mean return at which Gymnasium calls `CartPole-v1` solved.
const SOLVED: f32 = 475.0;

/// Pushes right if the weighted sum of the observation is positive.
type Policy = [f32; 4];

fn pushes_right(policy: &Policy, observation: &[f32]) -> bool {
    let sum: f32 = observation.iter().zip(policy).map(|(value, weight)| value * weight).sum();
    sum > 0.0
}

/// Plays one episode in each environment, each with its own policy, and gives the returns.
fn play(envs: &mut VecEnv<CartPole>, policies: &[Policy], seed: u64) -> Result<Vec<f32>> {
    let mut returns = vec![0.0; POPULATION];
    let mut is_over = [false; POPULATION];
    envs.reset(Some(seed))?;
    while is_over.contains(&false) {
        let actions: [bool; POPULATION] =
            array::from_fn(|id| pushes_right(&policies[id], envs.row(id)));
        for (id, step) in envs.step(&actions)?.iter().enumerate() {
            // An environment begins a new episode by itself, and only the first one counts.
            if !is_over[id] {
                returns[id] += step.reward;
                is_over[id] = step.is_last();
            }
        }
    }
    Ok(returns)
}

fn mean(values: impl ExactSizeIterator<Item = f32>) -> f32 {
    let count = values.len() as f32;
    values.sum::<f32>() / count
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let start = Instant::now();
    let mut envs = VecEnv::new(POPULATION, (), |_, ()| CartPole::new(0)).spawn()?;
    let mut random = fastrand::Rng::with_seed(1);
    // The sum of twelve uniform numbers is close to a normal one.
    let mut normal = || (0..12).map(|_| random.f32()).sum::<f32>() - 6.0;
    let mut centre: Policy = [0.0; 4];
    let mut spread: Policy = [1.0; 4];

    println!("generation  mean return of the population  of its centre");
    for generation in 1..=GENERATIONS {
        let policies: [Policy; POPULATION] =
            array::from_fn(|_| array::from_fn(|i| centre[i] + spread[i] * normal()));
        let returns = play(&mut envs, &policies, generation * 1000)?;

        // The next generation is drawn from around the best policies of this one.
        let mut ranking = Vec::from_iter(0..POPULATION);
        ranking.sort_by(|&a, &b| returns[b].total_cmp(&returns[a]));
        for i in 0..centre.len() {
            let weights = ranking[..ELITE].iter().map(|&id| policies[id][i]);
            centre[i] = mean(weights.clone());
            spread[i] = mean(weights.map(|weight| (weight - centre[i]).powi(2))).sqrt();
        }

        // The centre is judged on episodes that had no part in choosing it.
        let trial = play(&mut envs, &[centre; POPULATION], generation * 1000 + 500)?;
        let population = mean(returns.into_iter());
        let score = mean(trial.into_iter());
        println!("{generation:>10}  {population:>29.1}  {score:>13.1}");
        if population.min(score) >= SOLVED {
            println!("solved in {:.2?}, with the weights {centre:.2?}", start.elapsed());
            return Ok(());
        }
    }
    Err(format!("not solved in {GENERATIONS} generations").into())
}
