//! A worker that hands out handles, as a C library does.

use procworker::{Fd, Result, object, with_object, worker};
use procworker_tests::*;
use std::cell::{Cell, RefCell};
use std::io::{PipeReader, PipeWriter, Write};
use std::rc::Rc;

/// What a library and its documents share. It makes all of them not `Send`.
#[derive(Default)]
struct Shelf {
    open: Cell<usize>,
    diary: RefCell<Option<PipeWriter>>,
}

impl Shelf {
    fn open(self: &Rc<Self>, text: &str) -> DocumentProxy {
        self.open.set(self.open.get() + 1);
        object(Document { text: text.into(), shelf: self.clone() })
    }

    fn note(&self, dropped: &str) {
        if let Some(diary) = &mut *self.diary.borrow_mut() {
            write!(diary, "{dropped};").unwrap();
        }
    }
}

#[worker]
pub struct Document {
    #[worker(get)]
    pub text: String,
    shelf: Rc<Shelf>,
}

#[worker]
impl Document {
    pub fn append(&mut self, text: &str) -> usize {
        self.text += text;
        self.text.len()
    }

    pub async fn shout(&self) -> String {
        futures_lite::future::yield_now().await;
        self.text.to_uppercase()
    }

    pub fn words(&self) -> impl Iterator<Item = &str> {
        self.text.split(' ')
    }

    pub fn take_words(&mut self) -> impl Iterator<Item = DocumentProxy> {
        std::iter::from_fn(|| {
            let (rest, last) = self.text.rsplit_once(' ')?;
            let word = self.shelf.open(last);
            self.text.truncate(rest.len());
            Some(word)
        })
    }

    pub fn visit(&self, mut each: impl FnMut(&str) -> bool) -> usize {
        self.text.split(' ').take_while(|word| each(word)).count()
    }

    pub fn read(&self, into: &mut [u8]) {
        into.copy_from_slice(&self.text.as_bytes()[..into.len()]);
    }

    #[worker(flatten)]
    pub fn join(&mut self, other: &DocumentProxy) -> Result<usize> {
        Ok(self.append(&other.text()?))
    }

    pub fn process(&self) -> u32 {
        std::process::id()
    }

    pub fn trip(&self) {
        panic!("a torn page")
    }

    pub fn hang(&self) {
        forever()
    }
}

impl Drop for Document {
    fn drop(&mut self) {
        self.shelf.open.set(self.shelf.open.get() - 1);
        self.shelf.note(&self.text);
    }
}

#[worker]
pub struct Library {
    shelf: Rc<Shelf>,
    kept: Option<DocumentProxy>,
    unwound: Rc<Cell<usize>>,
}

/// Counts the methods that have unwound.
struct Witness(Rc<Cell<usize>>);

impl Drop for Witness {
    fn drop(&mut self) {
        self.0.set(self.0.get() + usize::from(std::thread::panicking()));
    }
}

#[worker]
impl Library {
    pub fn new() -> Self {
        Self { shelf: Rc::default(), kept: None, unwound: Rc::default() }
    }

    pub fn keep_diary(&self, diary: Fd<PipeWriter>) {
        self.shelf.diary.replace(Some(diary.0));
    }

    pub fn open(&self, text: &str) -> DocumentProxy {
        self.shelf.open(text)
    }

    pub fn open_many(&self, count: usize) -> Vec<DocumentProxy> {
        (0..count).map(|index| self.open(&index.to_string())).collect()
    }

    pub fn open_beside(&self, padding: usize) -> (DocumentProxy, Vec<u8>) {
        (self.open("beside"), vec![7; padding])
    }

    pub fn open_after(&self, gate: Fd<PipeReader>) -> DocumentProxy {
        pass(gate.0);
        self.open("late")
    }

    pub fn open_endlessly(&self) -> impl Iterator<Item = DocumentProxy> {
        std::iter::repeat_with(|| self.open("one of many"))
    }

    /// The texts of documents that must all be this worker's.
    #[worker(flatten)]
    pub fn peek(&self, documents: &[DocumentProxy]) -> Result<Vec<String>> {
        documents
            .iter()
            .map(|proxy| with_object(proxy, |document: &mut Document| document.text.clone()))
            .collect()
    }

    /// The same for those of any worker.
    #[worker(flatten)]
    pub fn ask(&self, documents: &[DocumentProxy]) -> Result<Vec<String>> {
        documents.iter().map(DocumentProxy::text).collect()
    }

    /// Gives the one that it has kept before.
    pub fn keep(&mut self, document: Option<DocumentProxy>) -> Option<DocumentProxy> {
        std::mem::replace(&mut self.kept, document)
    }

    /// Has another thread append to a new document, and say so through `done`.
    pub fn open_for_thread(&self, done: procworker::Sender<usize>) -> DocumentProxy {
        let document = self.open("from");
        let theirs = document.clone();
        std::thread::spawn(move || {
            let words = theirs.append(" afar").and_then(|_| theirs.visit(|_| true));
            drop(theirs);
            done.send(words.unwrap()).unwrap();
        });
        document
    }

    pub fn count(&self) -> usize {
        self.shelf.open.get()
    }

    pub fn process(&self) -> u32 {
        std::process::id()
    }

    pub fn count_to(&self, last: u32, mut each: impl FnMut(u32) -> u32) -> u32 {
        let _witness = Witness(self.unwound.clone());
        (1..=last).map(&mut each).sum()
    }

    pub fn unwound(&self) -> usize {
        self.unwound.get()
    }

    /// Offers a new document, and gives the text of the one that comes back.
    pub fn trade(&self, with: impl FnOnce(DocumentProxy) -> DocumentProxy) -> String {
        with(self.open("offered")).text().unwrap()
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        self.shelf.note("the library");
    }
}

/// Runs `check` for a worker in a process, on a thread, in a pool, on a host and through a passed proxy.
#[track_caller]
pub fn everywhere<W: procworker::Worker<Proxy: procworker::Message>>(
    spec: procworker::Spec<W>,
    check: fn(W::Proxy),
) {
    check(spec.clone().pool(1).spawn().unwrap());
    #[cfg(feature = "net")]
    {
        use procworker::net::{Host, Network, Remote};
        let host =
            Host::new(Network::new().listen("tcp://127.0.0.1:0")).offer::<W>().start().unwrap();
        let remote = Remote::connect(Network::new().connect(&host.endpoints()[0])).unwrap();
        check(spec.clone().on(&remote).spawn().unwrap());
    }
    in_every_way(spec, check);
}
