//! Spaces, their values, and rows that are structs.

use crate::probe::*;
use bytemuck::{Pod, Zeroable};
use procworker::vec_env::{Environment, Fallible, Part, Space, Step, VecEnv};
use procworker::{Error, ErrorKind};
use serde_json::{Value, json};
use std::marker::PhantomData;

/// Has the spaces that it is given.
pub struct Spacious(pub Space, pub Space);

impl Environment for Spacious {
    type Element = u8;
    type Action = ();
    type Info = Value;

    fn observation_space(&self) -> Space {
        self.0.clone()
    }

    fn action_space(&self) -> Space {
        self.1.clone()
    }

    fn reset(&mut self, _: Option<u64>, row: &mut [u8]) -> Fallible<Value> {
        Ok(json!({ "row": row.len() }))
    }

    fn step(&mut self, (): &(), _: &mut [u8]) -> Fallible<Step<Value>> {
        Err("no step".into())
    }
}

#[test]
fn spaces_that_differ_are_refused_within_a_process_and_across_them() {
    for workers in 1..=3 {
        let spawn = |sizes: [(usize, usize); 3]| {
            let build = |index: usize, sizes: [(usize, usize); 3]| {
                Spacious(Space::multi_binary(&[sizes[index].0]), Space::discrete(sizes[index].1))
            };
            VecEnv::new(3, sizes, build).workers(workers).spawn()
        };
        let words = "environment 2 has the observation space MultiBinary([5]), but environment 0";
        assert_refused(spawn([(4, 2), (4, 2), (5, 2)]), words);
        assert_refused(spawn([(4, 2), (4, 3), (4, 2)]), "1 has the action space Discrete(3)");
        assert_eq!(spawn([(0, 2); 3]).unwrap().observations(), [0u8; 0]);
        assert_eq!(spawn([(usize::MAX, 2); 3]).unwrap_err().kind(), ErrorKind::TooLarge);
    }
}

#[test]
fn each_kind_of_space_knows_its_shape_and_its_values() {
    let each = Space::bounded_each(&[2], &[0.0, -1.0], &[1.0, f64::INFINITY]);
    type Case<'a> = (Space, &'a [usize], &'a [f64], [&'a [f64]; 3]);
    let cases: [Case; 4] = [
        (Space::discrete(3), &[], &[2.0], [&[3.0], &[0.5], &[-1.0]]),
        (each, &[2], &[1.0, 9e9], [&[1.1, 0.0], &[0.0, f64::NAN], &[0.0]]),
        (Space::multi_discrete(&[2, 5]), &[2], &[1.0, 4.0], [&[2.0, 4.0], &[0.0; 3], &[]]),
        (Space::multi_binary(&[1, 2]), &[1, 2], &[0.0, 1.0], [&[0.0, 2.0], &[0.5, 0.0], &[1.0]]),
    ];
    for (space, shape, inside, outside) in cases {
        assert!(space.shape() == shape && space.contains(inside), "{space}");
        assert!(!outside.iter().any(|value| space.contains(value)), "{space}");
    }
    let nonsense: [fn() -> Space; 5] = [
        || Space::discrete(0),
        || Space::multi_discrete(&[2, 0]),
        || Space::bounded(&[1], 1, 0),
        || Space::bounded(&[1], f32::NAN, 0.0),
        || Space::bounded_each(&[2], &[0], &[1]),
    ];
    assert!(nonsense.into_iter().all(|make| std::panic::catch_unwind(make).is_err()));
}

#[test]
fn a_space_that_lacks_bounds_contains_nothing() {
    let short = json!({"Box": {"shape": [2], "low": [0.0], "high": []}});
    let space: Space = serde_json::from_value(short).unwrap();
    assert!(!space.contains(&[0.0, 0.0]));
    assert_eq!((space.size(), space.to_string().as_str()), (2, "Box(0, [], [2])"));
}

#[test]
fn an_f32_that_is_clamped_to_a_bound_is_inside_and_the_next_is_not() {
    let space = Space::bounded(&[1], -0.1, 0.1);
    assert!(space.contains(&[0.1f32]) && space.contains(&[-0.1f32]));
    assert!(!space.contains(&[0.1f32.next_up()]) && !space.contains(&[f64::from(0.1f32)]));
}

#[test]
fn integers_are_checked_to_the_last_digit() {
    let huge = Space::discrete((1 << 60) + 1);
    assert!(
        huge.contains_integers(&[1usize << 60]) && !huge.contains_integers(&[(1usize << 60) + 1])
    );
    assert!(!huge.contains_integers(&[-1i64]) && !huge.contains_integers(&[u128::MAX]));
    let pad = Space::multi_discrete(&[2, 5]);
    assert!(
        pad.contains_integers(&[1i64, 4])
            && !pad.contains_integers(&[2i64, 4])
            && !pad.contains_integers(&[1i64])
    );
    let open = Space::bounded(&[1], -1.5, f64::INFINITY);
    assert!(
        open.contains_integers(&[-1])
            && open.contains_integers(&[u64::MAX])
            && !open.contains_integers(&[-2])
    );
}

#[test]
fn samples_lie_inside_follow_their_seed_and_reach_every_value() {
    let inf = f64::INFINITY;
    let most = f64::MAX;
    let edges = Space::bounded_each(
        &[6],
        &[-0.1, 2.0, -inf, -inf, 0.0, -most],
        &[0.1, inf, -2.0, inf, 0.0, most],
    );
    let spaces =
        [edges, Space::discrete(3), Space::multi_discrete(&[2, 9]), Space::multi_binary(&[2, 2])];
    for (space, seed) in spaces.iter().flat_map(|space| (0..200).map(move |seed| (space, seed))) {
        let doubles = space.sample::<f64>(seed).unwrap();
        assert!(space.contains(&doubles) && doubles.iter().all(|x| x.is_finite()), "{doubles:?}");
        assert_eq!(space.sample::<f64>(seed).unwrap(), doubles);
        assert!(space.contains(&space.sample::<f32>(seed).unwrap()));
        assert!(space.contains_integers(&space.sample::<i8>(seed).unwrap()));
    }
    let mut counts = [0; 4];
    let space = Space::bounded(&[], -1.5, 2.0);
    for seed in 0..4000 {
        counts[(space.sample::<i64>(seed).unwrap()[0] + 1) as usize] += 1;
    }
    assert!(counts.iter().all(|count| (900..1100).contains(count)), "{counts:?}");
}

#[test]
fn an_element_without_bounds_is_normal() {
    let all = Space::bounded(&[10_000], f64::NEG_INFINITY, f64::INFINITY).sample::<f64>(1).unwrap();
    let moment = |power| all.iter().map(|x| x.powi(power)).sum::<f64>() / 1e4;
    assert!(moment(1).abs() < 0.05 && (moment(2) - 1.0).abs() < 0.05);
}

#[test]
fn a_sample_is_refused_a_type_that_cannot_hold_it() {
    assert_refused(Space::discrete(300).sample::<u8>(0), "do not fit `u8`");
    assert_refused(Space::discrete((1 << 24) + 2).sample::<f32>(0), "do not fit `f32`");
    assert!(Space::discrete((1 << 24) + 1).sample::<f32>(0).is_ok());
    assert_refused(Space::bounded(&[1], 0.2, 0.8).sample::<i32>(0), "do not fit `i32`");
    assert_refused(Space::discrete(2).sample::<[u8; 2]>(0), "is no number");
    assert_refused(Space::multi_binary(&[usize::MAX]).sample::<u8>(0), "no memory");
    assert_refused(Space::dict([speed(&[2])]).sample::<f32>(0), "but a row is a `f32`");
}

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct View {
    image: [[u8; 3]; 2],
    mask: [u8; 2],
    speed: [f32; 2],
}

fn speed(shape: &[usize]) -> Part {
    Part::new("speed", Space::bounded(shape, 5, 6), |view: &View| &view.speed)
}

/// Observes a sample of its space.
struct Viewer<T>(Space, PhantomData<T>);

impl<T: Pod> Environment for Viewer<T> {
    type Element = T;
    type Action = ();
    type Info = ();

    fn observation_space(&self) -> Space {
        self.0.clone()
    }

    fn action_space(&self) -> Space {
        Space::discrete(1)
    }

    fn reset(&mut self, seed: Option<u64>, row: &mut [T]) -> Fallible<()> {
        row.copy_from_slice(&self.0.sample(seed.unwrap_or(0))?);
        Ok(())
    }

    fn step(&mut self, (): &(), _: &mut [T]) -> Fallible<Step<()>> {
        Ok(Step::default())
    }
}

fn viewers<T: Pod>(parts: &[Part]) -> Result<VecEnv<Viewer<T>>, Error> {
    VecEnv::new(2, Space::dict(parts.to_vec()), |_, space| Viewer(space, PhantomData)).spawn()
}

#[test]
fn a_row_of_a_dict_is_one_struct() {
    let image =
        Part::new("image", Space::bounded(&[2, 3], 1, 9), |view: &View| view.image.as_flattened());
    let mut envs = viewers::<View>(&[speed(&[2]), image]).unwrap();
    envs.reset(Some(3)).unwrap();
    let space = envs.observation_space();
    let view = envs.row(1)[0];
    assert_eq!(
        space.to_string(),
        "Dict(speed: Box(5, 6, [2]) of f32, image: Box(1, 9, [2, 3]) of u8)"
    );
    assert_eq!((envs.observations().len(), view), (2, space.sample(4).unwrap()[0]));
    assert!(view.speed.iter().all(|x| (5.0..=6.0).contains(x)) && view.mask == [0; 2]);
    assert!(view.image.as_flattened().iter().all(|x| (1..=9).contains(x)));
}

#[test]
fn a_dict_that_does_not_fit_the_row_is_refused_at_the_spawn() {
    assert_refused(viewers::<[f32; 4]>(&[speed(&[2])]), "but a row is a `[f32; 4]`");
    assert_refused(
        viewers::<View>(&[speed(&[3])]),
        "`speed` has 2 number(s), but its space Box(5, 6, [3]) has 3",
    );
    let again = Part::new("last", Space::discrete(2), |view: &View| &view.speed[1..]);
    assert_refused(viewers::<View>(&[again, speed(&[2])]), "`speed` and `last` overlap");
    let nested = Part::new("inner", Space::dict([speed(&[2])]), |view: &View| &view.mask);
    assert_refused(viewers::<View>(&[nested]), "is a dict too");
    let mut moved = serde_json::to_value(speed(&[2])).unwrap();
    moved["offset"] = usize::MAX.into();
    let moved = serde_json::from_value(moved).unwrap();
    assert_refused(viewers::<View>(&[moved]), "lies outside");

    let nonsense: [fn(); 4] = [
        || _ = Space::dict([]),
        || _ = Space::dict([speed(&[2]), speed(&[2])]),
        || _ = Part::new("rows", Space::discrete(1), |view: &View| &view.image),
        || _ = Part::new("constant", Space::discrete(1), |_: &View| &[0u8]),
    ];
    assert!(nonsense.into_iter().all(|make| std::panic::catch_unwind(make).is_err()));
}
