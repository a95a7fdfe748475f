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

/// Plays one episode in each environment, each with its own policy, and gives the returns.
fn play(envs: &mut VecEnv<CartPole>, policies: &[Policy], seed: u64) -> Result<Vec<f32>> {
    let (mut returns, mut over) = (vec![0.0; POPULATION], [false; POPULATION]);
    envs.reset(Some(seed))?;
    while over.contains(&false) {
        let actions: [bool; POPULATION] = array::from_fn(|id| {
            envs.row(id).iter().zip(policies[id]).map(|(x, weight)| x * weight).sum::<f32>() > 0.0
        });
        for (id, step) in envs.step(&actions)?.iter().enumerate() {
            returns[id] += if over[id] { 0.0 } else { step.reward };
            over[id] |= step.is_last();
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
    let mut normal = || (0..12).map(|_| random.f32()).sum::<f32>() - 6.0;
    let (mut centre, mut spread): (Policy, Policy) = ([0.0; 4], [1.0; 4]);

    println!("generation  mean return of the population  of its centre");
    for generation in 1..=GENERATIONS {
        let policies: [Policy; POPULATION] =
            array::from_fn(|_| array::from_fn(|i| centre[i] + spread[i] * normal()));
        let returns = play(&mut envs, &policies, generation * 1000)?;

        let mut ranking = Vec::from_iter(0..POPULATION);
        ranking.sort_by(|&a, &b| returns[b].total_cmp(&returns[a]));
        let elite = || ranking[..ELITE].iter().map(|&id| policies[id]);
        centre = array::from_fn(|i| mean(elite().map(|policy| policy[i])));
        spread = array::from_fn(|i| mean(elite().map(|p| (p[i] - centre[i]).powi(2))).sqrt());

        // The centre is judged on episodes that had no part in choosing it.
        let trial = play(&mut envs, &[centre; POPULATION], generation * 1000 + 500)?;
        let [population, score] = [returns, trial].map(|returns| mean(returns.into_iter()));
        println!("{generation:>10}  {population:>29.1}  {score:>13.1}");
        if population.min(score) >= SOLVED {
            println!("solved in {:.2?}, with the weights {centre:.2?}", start.elapsed());
            return Ok(());
        }
    }
    Err(format!("not solved in {GENERATIONS} generations").into())
}
