//! An object's methods can do all that a worker's can.

use crate::library::*;
use procworker::{ErrorKind, Result, object, trait_object, with_object, worker};
use procworker_tests::expect;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[test]
fn each_form_of_method_works_on_an_object() {
    everywhere(LibraryProxy::new(), |library| {
        let document = library.open("one").unwrap();
        let other = library.open(" four").unwrap();
        assert_eq!(document.append(" two").unwrap(), 7);
        assert_eq!(document.clone().send().append(" three").recv().unwrap(), 13);
        assert_eq!(document.shout().unwrap(), "ONE TWO THREE");
        assert_eq!(
            document.words().unwrap().collect::<Result<Vec<_>>>().unwrap(),
            ["one", "two", "three"]
        );
        assert_eq!(document.visit(|word| word != "three").unwrap(), 2);
        let mut start = [0; 3];
        document.read(&mut start).unwrap();
        assert_eq!(&start, b"one");
        assert_eq!(document.join(&other).unwrap(), 18);
        let last = document.take_words().unwrap().next().unwrap().unwrap();
        assert_eq!([last.text().unwrap(), document.text().unwrap()], ["four", "one two three"]);
        let request = DocumentRequest::Append { text: "!".into() };
        assert!(matches!(last.handle().request(request).recv(), Ok(DocumentResponse::Append(5))));
    });
}

#[test]
fn calls_to_objects_and_to_their_worker_run_in_the_order_sent() {
    everywhere(LibraryProxy::new(), |library| {
        let document = library.open("").unwrap();
        let send =
            |_| (document.send().append("x"), library.send().peek(std::slice::from_ref(&document)));
        for (index, (length, texts)) in Vec::from_iter((0..200).map(send)).into_iter().enumerate() {
            assert_eq!([length.recv().unwrap(), texts.recv().unwrap()[0].len()], [index + 1; 2]);
        }
    });
}

#[test]
fn a_panic_costs_only_its_call_and_names_the_method() {
    everywhere(LibraryProxy::new(), |library| {
        let document = library.open("whole").unwrap();
        assert_eq!(
            expect(document.trip(), ErrorKind::Panicked, "a torn page").method(),
            Some("trip")
        );
        assert_eq!(document.text().unwrap(), "whole");
    });
}

#[test]
fn an_object_can_lie_beside_a_large_value() {
    everywhere(LibraryProxy::new(), |library| {
        let (document, padding) = library.open_beside(3 << 20).unwrap();
        assert_eq!((document.text().unwrap().as_str(), padding.len()), ("beside", 3 << 20));
        assert_eq!(document.append(&"x".repeat(3 << 20)).unwrap(), 6 + (3 << 20));
    });
}

#[worker]
trait Shape {
    fn area(&self) -> u32;
    fn sides(&self) -> impl Iterator<Item = u32>;
    fn corners(&self) -> Box<dyn Iterator<Item = u8>>;
    fn grow(&mut self, by: impl FnOnce(u32) -> u32);
}

struct Square(u32);

impl Shape for Square {
    fn area(&self) -> u32 {
        self.0 * self.0
    }
    fn sides(&self) -> impl Iterator<Item = u32> {
        [self.0; 4].into_iter()
    }
    fn corners(&self) -> Box<dyn Iterator<Item = u8>> {
        Box::new(0..4)
    }
    fn grow(&mut self, by: impl FnOnce(u32) -> u32) {
        self.0 = by(self.0);
    }
}

#[worker]
struct Note(Value);

#[worker(codec = "self-describing", runtime = "tokio")]
impl Note {
    pub async fn swap(&mut self, value: Value) -> Value {
        tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        std::mem::replace(&mut self.0, value)
    }

    pub async fn swap_with(&mut self, other: NoteProxy) {
        self.0 = other.swap(self.0.take()).unwrap();
    }
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Thing {
    Note(NoteProxy),
    Shape(ShapeProxy),
}

#[worker]
struct Basket;

#[worker(codec = "self-describing")]
impl Basket {
    pub fn things(&self) -> [Thing; 2] {
        [Thing::Shape(trait_object(Square(1))), Thing::Note(object(Note(Value::Null)))]
    }
}

#[worker]
struct Factory;

#[worker]
impl Factory {
    pub fn new() -> Self {
        Self
    }
    pub fn square(&self, side: u32) -> ShapeProxy {
        trait_object(Square(side))
    }
    pub fn area_of(&self, shape: &ShapeProxy) -> u32 {
        with_object::<dyn Shape, _>(shape, |shape| shape.area()).unwrap()
    }
    pub fn note(&self) -> NoteProxy {
        object(Note(json!({ "first": 1 })))
    }
    pub fn mixed(&self) -> BasketProxy {
        object(Basket)
    }
}

fn use_square(square: &ShapeProxy) {
    square.grow(|side| side + 1).unwrap();
    assert_eq!(square.sides().unwrap().sum::<Result<u32>>().unwrap(), 12);
    assert_eq!((square.corners().unwrap().count(), square.area().unwrap()), (4, 9));
}

#[test]
fn an_object_can_be_known_by_its_trait() {
    use_square(&Factory.square(2));
    everywhere(FactoryProxy::new(), |factory| {
        let square = factory.square(2).unwrap();
        use_square(&square);
        assert_eq!(factory.area_of(&square).unwrap(), 9);
    });
}

#[test]
fn an_object_has_its_own_codec_and_runtime() {
    everywhere(FactoryProxy::new(), |factory| {
        let note = factory.note().unwrap();
        let other = factory.note().unwrap();
        assert_eq!(note.swap(json!([2.5])).unwrap(), json!({ "first": 1 }));
        other.swap_with(note).unwrap();
        assert_eq!(other.send().swap(Value::Null).recv().unwrap(), json!([2.5]));
    });
}

#[test]
fn an_untagged_enum_tells_the_types_of_objects_apart() {
    everywhere(FactoryProxy::new(), |factory| {
        let [Thing::Shape(shape), Thing::Note(note)] = factory.mixed().unwrap().things().unwrap()
        else {
            panic!("a proxy has become one of another type")
        };
        assert_eq!((shape.area().unwrap(), note.swap(json!(1)).unwrap()), (1, Value::Null));
    });
}

#[tokio::test]
async fn an_async_method_works_in_a_test_that_has_a_runtime_of_its_own() {
    assert_eq!(Factory.note().swap(Value::Null).unwrap(), json!({ "first": 1 }));
}
