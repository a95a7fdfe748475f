//! Generic structs, `where` clauses and traits.

use procworker::{Spec, Supervisor, worker};
use serde::{Deserialize, Serialize};
use std::fmt::Display;
use std::rc::Rc;

#[worker]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Window<T, const N: usize = 2>
where
    T: Clone,
{
    #[worker(get)]
    items: Vec<T>,
}

#[worker]
impl<T, const N: usize> Window<T, N>
where
    T: Clone + Display,
    Self: Clone,
{
    pub fn new(items: &[T]) -> Window<T, N> {
        Self { items: items.to_vec() }
    }
    pub fn push(&mut self, item: &T) -> Option<T> {
        self.items.push(item.clone());
        (self.items.len() > N).then(|| self.items.remove(0))
    }
    pub fn joined(&self) -> String {
        self.items.iter().map(T::to_string).collect()
    }
    pub fn snapshot(&self) -> Self {
        self.clone()
    }
}

#[test]
fn each_instance_of_a_generic_struct_is_a_worker() {
    let numbers: WindowProxy<u8> = WindowProxy::new(&[1, 2]).spawn().unwrap();
    let words = WindowProxy::<String, 3>::new(&["a".into(), "b".into()]).spawn().unwrap();
    assert_eq!(numbers.push(&3).unwrap(), Some(1));
    assert_eq!(words.push(&"c".into()).unwrap(), None);
    assert_eq!(words.joined().unwrap(), "abc");
    assert_eq!(numbers.send().items().recv().unwrap(), [2, 3]);
    assert_eq!(numbers.snapshot().unwrap(), Window { items: vec![2, 3] });
    let response = numbers.handle().request(WindowRequest::Push { item: 4 }).recv().unwrap();
    assert_eq!(format!("{response:?}"), "Push(Some(2))");
}

#[worker]
struct Holder<S>(S);

#[worker]
impl<S: Default + AsRef<[u8]>> Holder<S> {
    pub fn new() -> Self {
        Self(S::default())
    }
    pub fn size(&self) -> usize {
        self.0.as_ref().len()
    }
}

#[test]
fn a_parameter_that_is_never_sent_need_not_be_a_message() {
    let holder = HolderProxy::<Rc<[u8]>>::new().spawn().unwrap();
    let HolderResponse::Size(size) = holder.handle().request(HolderRequest::Size).recv().unwrap();
    assert_eq!(size, 0);
}

#[worker]
struct Feed<I>(I);

#[worker]
impl<I: Iterator> Feed<I> {
    pub fn pull(&mut self) -> Option<I::Item> {
        self.0.next()
    }
}

#[test]
fn a_result_can_be_an_associated_type() {
    let feed = Spec::from_fn(5u8, |start| Feed(start..)).spawn().unwrap();
    assert_eq!([feed.pull().unwrap(), feed.pull().unwrap()], [Some(5), Some(6)]);
}

#[worker]
struct Cell<T>(T);

#[worker]
impl Cell<u8> {
    pub fn new() -> Self {
        Self(8)
    }
    pub fn get(&self) -> u8 {
        self.0
    }
}

#[test]
fn the_impl_can_be_for_one_instance() {
    assert_eq!(CellProxy::new().spawn().unwrap().get().unwrap(), 8);
}

#[worker(codec = "self-describing")]
trait Policy<A> {
    fn act(&mut self, observation: &[f32]) -> A;

    fn echo(&self, value: serde_json::Value) -> serde_json::Value {
        value
    }

    #[worker(flatten)]
    fn save(&self) -> std::fmt::Result {
        Err(std::fmt::Error)
    }

    #[worker(skip)]
    fn local(&self) -> Rc<u8> {
        Rc::new(1)
    }

    fn build<T: Into<u8>>(seed: T) -> Self
    where
        Self: Sized;
}

struct Constant(u8);
struct Counting(Rc<u8>);

impl Policy<usize> for Constant {
    fn act(&mut self, _: &[f32]) -> usize {
        usize::from(self.0 + *self.local())
    }
    fn build<T: Into<u8>>(seed: T) -> Self {
        Self(seed.into())
    }
}

impl Policy<usize> for Counting {
    fn act(&mut self, observation: &[f32]) -> usize {
        observation.len() + usize::from(*self.0)
    }
    fn build<T: Into<u8>>(seed: T) -> Self {
        Self(Rc::new(seed.into()))
    }
}

#[test]
fn a_generic_trait_has_one_proxy_for_all_its_types() {
    let specs =
        [PolicyProxy::from_fn(6u8, Constant::build), PolicyProxy::from_fn(0u8, Counting::build)];
    let policies = specs.map(|spec| spec.spawn().unwrap());
    assert_eq!(policies.each_ref().map(|policy| policy.act(&[0.5; 3]).unwrap()), [7, 3]);
    let value = serde_json::json!({"reward": [1.5, null]});
    assert_eq!(policies[0].echo(value.clone()).unwrap(), value);
    assert!(policies[1].save().unwrap_err().to_string().starts_with("Policy failed in `save`"));
}

#[test]
fn a_supervisor_has_the_methods_and_getters_of_generic_structs_and_traits() {
    let windows = Supervisor::spawn([[1u8], [2]].map(|items| WindowProxy::<u8>::new(&items)));
    let windows = windows.unwrap();
    assert_eq!(windows.all().push(&9).unwrap(), [None, None]);
    assert_eq!(windows.send_all().items().recv_all().unwrap(), [[1, 9], [2, 9]]);

    let specs =
        [PolicyProxy::from_fn(1u8, Constant::build), PolicyProxy::from_fn(4u8, Counting::build)];
    assert_eq!(Supervisor::spawn(specs).unwrap().all().act(&[0.0]).unwrap(), [2, 5]);
}
