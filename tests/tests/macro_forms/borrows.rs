//! Borrows inside other types, and arguments that convert.

use procworker::{Result, worker};
use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::path::{Path, PathBuf};

#[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
struct Tag(u8);

struct Tagged(Tag);

impl AsRef<Tag> for Tagged {
    fn as_ref(&self) -> &Tag {
        &self.0
    }
}

#[worker]
struct Index {
    #[worker(get)]
    title: Option<&'static str>,
    names: Vec<String>,
}

#[worker]
impl Index {
    pub fn new<'a>(names: impl IntoIterator<Item = &'a str>, first: Option<&str>) -> Self {
        Self {
            title: Some("index"),
            names: first
                .into_iter()
                .map(Into::into)
                .chain(names.into_iter().map(Into::into))
                .collect(),
        }
    }

    pub fn optional(
        &self,
        a: Option<&str>,
        b: Option<&[u16]>,
        c: Option<&Path>,
        d: Option<&Tag>,
    ) -> String {
        format!("{a:?} {b:?} {c:?} {d:?}")
    }

    pub fn nested(
        &self,
        a: &[&str],
        b: Vec<(&str, Tag)>,
        c: Option<&[&[u8]]>,
        d: [&str; 2],
    ) -> String {
        format!("{a:?} {b:?} {c:?} {d:?}")
    }

    pub fn collections(
        &self,
        a: &HashMap<&str, &Tag>,
        b: BTreeSet<&str>,
        c: VecDeque<Result<Tag, &str>>,
    ) -> String {
        format!("{a:?} {b:?} {c:?}")
    }

    pub fn cows<'a>(&self, mut text: Cow<'a, str>, more: Option<Cow<'_, [u8]>>) -> Cow<'a, str> {
        text.to_mut().push_str(&format!("{more:?}"));
        text
    }

    pub fn converted<'a>(
        &self,
        path: impl AsRef<Path>,
        tag: impl AsRef<Tag>,
        note: impl Into<String> + Send,
        limit: impl Into<Option<&'a str>>,
        sizes: impl IntoIterator<Item = u8>,
    ) -> String {
        let sum: u8 = sizes.into_iter().sum();
        format!("{:?} {:?} {} {:?} {sum}", path.as_ref(), tag.as_ref(), note.into(), limit.into())
    }

    pub fn parameters<P: AsRef<str> + ?Sized, B>(&self, text: &P, bytes: B) -> usize
    where
        B: AsRef<[u8]>,
    {
        text.as_ref().len() + bytes.as_ref().len()
    }

    pub fn as_is<'a>(&self, text: impl Into<&'a str>) -> &'a str {
        text.into()
    }

    pub fn find(&self, start: char) -> Option<&str> {
        self.names.iter().map(String::as_str).find(|name| name.starts_with(start))
    }

    pub fn places(&self) -> BTreeMap<&str, (usize, &[u8])> {
        self.names
            .iter()
            .enumerate()
            .map(|(place, name)| (&**name, (place, name.as_bytes())))
            .collect()
    }

    pub fn longest<'a>(&self, among: &'a [&'a str]) -> Result<&'a str, &'static str> {
        among.iter().copied().max_by_key(|word| word.len()).ok_or("none")
    }

    pub fn each<'a>(
        &'a self,
        ends: &'a [&'a str],
    ) -> impl Iterator<Item = (&'a str, Cow<'a, str>)> {
        self.names.iter().zip(ends).map(|(name, end)| (&**name, Cow::Borrowed(*end)))
    }
}

fn index() -> IndexProxy {
    IndexProxy::new(["b", "c"], Some("a")).spawn().unwrap()
}

#[test]
fn an_argument_can_borrow_anywhere_in_the_containers_of_std() {
    let index = index();
    let optional = index.optional(Some("a"), Some(&[1]), None, Some(&Tag(2)));
    assert_eq!(optional.unwrap(), r#"Some("a") Some([1]) None Some(Tag(2))"#);
    let nested = index.nested(&["a"], vec![("b", Tag(1))], Some(&[b"c", b""]), ["d", "e"]);
    assert_eq!(nested.unwrap(), r#"["a"] [("b", Tag(1))] Some([[99], []]) ["d", "e"]"#);
    let collections =
        index.collections(&[("a", &Tag(1))].into(), ["b"].into(), [Ok(Tag(2)), Err("c")].into());
    assert_eq!(collections.unwrap(), r#"{"a": Tag(1)} {"b"} [Ok(Tag(2)), Err("c")]"#);
    assert_eq!(
        index.send().cows("a".into(), Some(Cow::Borrowed(&[1]))).recv().unwrap(),
        "aSome([1])"
    );
}

#[test]
fn an_argument_that_converts_is_converted_by_the_caller() {
    let index = index();
    let converted = index.converted(PathBuf::from("dir"), Tagged(Tag(1)), 'c', "some", 1..=3);
    assert_eq!(converted.unwrap(), r#""dir" Tag(1) c Some("some") 6"#);
    assert_eq!(index.as_is("text").unwrap(), "text");
    assert_eq!(index.send().parameters("ab", [1, 2, 3]).recv().unwrap(), 5);
}

#[test]
fn a_result_or_an_item_that_borrows_arrives_owned() {
    let index = index();
    assert_eq!(
        (index.find('c').unwrap(), index.title().unwrap()),
        (Some("c".into()), Some("index".into()))
    );
    assert_eq!(index.places().unwrap()["b"], (1, b"b".to_vec()));
    assert_eq!(
        [index.longest(&["a", "bb"]).unwrap(), index.longest(&[]).unwrap()],
        [Ok("bb".into()), Err("none".into())]
    );
    assert_eq!(
        index.each(&["!"]).unwrap().collect::<Result<Vec<_>>>().unwrap(),
        [("a".into(), "!".into())]
    );
}

#[test]
fn a_request_holds_the_owned_forms() {
    let request = IndexRequest::Longest { among: vec!["only".into()] };
    let response = index().handle().request(request).recv().unwrap();
    assert!(matches!(response, IndexResponse::Longest(Ok(word)) if word == "only"));
}

#[worker]
struct Bag<T>(Vec<T>);

#[worker]
impl<T: Clone + PartialEq> Bag<T> {
    pub fn new(items: impl IntoIterator<Item = T>) -> Self {
        Self(Vec::from_iter(items))
    }

    pub fn after(&self, item: Option<&T>) -> Option<&T> {
        self.0.iter().skip_while(|other| Some(*other) != item).nth(1)
    }

    pub fn choose(&self, into: &mut Vec<T>, wanted: impl Fn(&T) -> bool) {
        into.extend(self.0.iter().filter(|item| wanted(item)).cloned());
    }
}

#[test]
fn a_parameter_of_the_worker_can_be_in_each_of_these() {
    let bag = BagProxy::new("abc".chars()).spawn().unwrap();
    let mut chosen = Vec::new();
    bag.choose(&mut chosen, |letter| *letter != 'b').unwrap();
    assert_eq!((bag.after(Some(&'a')).unwrap(), chosen), (Some('b'), vec!['a', 'c']));
}

#[worker]
trait Greeter {
    fn greet(&self, name: impl AsRef<str>, title: Option<&str>) -> String;
    fn spell<F: FnMut(char)>(&self, each: F);
    fn fill(&self, into: &mut String, with: &dyn Fn() -> char);
}

struct Polite;

impl Greeter for Polite {
    fn greet(&self, name: impl AsRef<str>, title: Option<&str>) -> String {
        format!("{} {}", title.unwrap_or("dear"), name.as_ref())
    }

    fn spell<F: FnMut(char)>(&self, each: F) {
        "hi".chars().for_each(each);
    }

    fn fill(&self, into: &mut String, with: &dyn Fn() -> char) {
        into.push(with());
    }
}

#[test]
fn a_trait_takes_the_same_forms() {
    let greeter = GreeterProxy::from_fn((), |()| Polite).spawn().unwrap();
    let mut text = String::new();
    greeter.spell(|letter| text.push(letter)).unwrap();
    greeter.fill(&mut text, &|| '!').unwrap();
    assert_eq!(greeter.greet(text, None).unwrap(), "dear hi!");
}
