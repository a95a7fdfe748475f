//! The optional methods of an environment, and the limit on an episode's steps.

use procworker::ErrorKind;
use procworker::vec_env::{Autoreset, Builder, Environment, Fallible, Space, Step, Value, VecEnv};
use procworker_tests::expect;

/// Observes its seed and a sum of its `gain`s. It fails for the action `true`.
struct Dial {
    gain: u64,
}

impl Environment for Dial {
    type Element = u64;
    type Action = bool;
    type Info = ();

    fn observation_space(&self) -> Space {
        Space::opaque(2, "a seed and a sum")
    }

    fn action_space(&self) -> Space {
        Space::discrete(2)
    }

    fn reset(&mut self, seed: Option<u64>, row: &mut [u64]) -> Fallible<()> {
        row.copy_from_slice(&[seed.unwrap_or(0), 0]);
        Ok(())
    }

    fn step(&mut self, fails: &bool, row: &mut [u64]) -> Fallible<Step<()>> {
        row[1] += self.gain;
        if *fails { Err("jammed".into()) } else { Ok(Step::default()) }
    }

    fn reset_with_options(
        &mut self,
        seed: Option<u64>,
        start: &Value,
        row: &mut [u64],
    ) -> Fallible<()> {
        row.copy_from_slice(&[seed.unwrap_or(0), start.get()?]);
        Ok(())
    }

    fn set_attr(&mut self, _name: &str, gain: &Value) -> Fallible<()> {
        self.gain = gain.get()?;
        Ok(())
    }
}

fn dials(count: usize) -> Builder<Box<Dial>> {
    VecEnv::new(count, (), |_, ()| Box::new(Dial { gain: 1 }))
}

#[test]
fn a_rebuild_gets_the_last_value_that_was_taken() {
    let mut envs = dials(2).autoreset(Autoreset::SameStep).spawn().unwrap();
    envs.set_attr(&[0, 1], "gain", Value::new(&5).unwrap()).unwrap();
    envs.set_attr(&[1], "gain", Value::new(&7).unwrap()).unwrap();
    let refused = envs.set_attr(&[1], "gain", Value::new(&"loud").unwrap());
    expect(refused, ErrorKind::Failed, "environment 1");
    envs.reset(None).unwrap();
    envs.step(&[true, true]).unwrap();
    envs.step(&[false, false]).unwrap();
    assert_eq!(envs.observations(), [0, 5, 0, 7]);
}

#[test]
fn a_seed_that_came_with_options_is_followed_as_any_other() {
    let [mut plain, mut with_options] = [(); 2].map(|()| dials(1).spawn().unwrap());
    plain.reset(Some(9)).unwrap();
    with_options.reset_with_options(&[0], &[Some(9)], &Value::new(&40).unwrap()).unwrap();
    assert_eq!(with_options.observations(), [9, 40]);
    for envs in [&mut plain, &mut with_options] {
        envs.step(&[true]).unwrap();
        envs.step(&[false]).unwrap();
    }
    assert!(plain.row(0) == with_options.row(0) && ![0, 9].contains(&plain.row(0)[0]));
}

#[test]
fn each_episode_has_its_own_count_of_steps() {
    let mut envs = dials(2).autoreset(Autoreset::SameStep).max_episode_steps(3).spawn().unwrap();
    envs.reset(None).unwrap();
    envs.step(&[false, false]).unwrap();
    envs.reset_some(&[1], None).unwrap();
    let mut cuts = Vec::new();
    for turn in 0..6 {
        let steps = envs.step(&[false, false]).unwrap();
        cuts.extend((0..2).filter(|&id| steps[id].truncated).map(|id| (turn, id)));
    }
    assert_eq!(cuts, [(1, 0), (2, 1), (4, 0), (5, 1)]);
    assert_eq!(envs.final_row(1), Some(&[0, 3][..]));
    expect(dials(1).max_episode_steps(0).spawn(), ErrorKind::Config, "at least one");
}

#[test]
fn by_default_it_has_no_image_and_no_attribute() {
    let mut envs = dials(1).spawn().unwrap();
    assert_eq!(envs.render(&[0]).unwrap(), [None]);
    expect(envs.get_attr(&[0], "gain"), ErrorKind::Failed, "no attribute `gain`");
}
