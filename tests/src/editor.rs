//! The trait that `tests/programs` calls, and that the program `plugin-one` serves.
#![allow(
    missing_docs,
    missing_debug_implementations,
    reason = "the tests show what each part does"
)]

use procworker::{Fd, Func, Receiver, Sender, Shared, worker};
use serde::{Deserialize, Serialize};
use std::io::PipeWriter;
use std::path::PathBuf;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Style {
    pub width: u8,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Failure {
    Panic,
    Segfault,
    Hang,
}

#[worker]
pub struct Cursor(pub u32);

#[worker]
impl Cursor {
    pub fn advance(&mut self, by: u32) -> u32 {
        self.0 += by;
        self.0
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Unknown {
    pub word: String,
}

impl std::fmt::Display for Unknown {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "no such word as {}", self.word)
    }
}

/// A worker whose proxy goes from one program to another.
#[worker]
#[derive(Default)]
pub struct Dictionary(Vec<String>);

#[worker]
impl Dictionary {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    pub fn learn(&mut self, word: &str, style: Style) -> Style {
        self.0.push(word.into());
        Style { width: style.width + 1 }
    }

    pub fn words(&self) -> impl Iterator<Item = String> {
        self.0.iter().cloned()
    }

    pub fn measure(&self, widest: &mut Style, mut visit: impl FnMut(Style)) {
        for word in &self.0 {
            widest.width = widest.width.max(word.len() as u8);
            visit(Style { width: word.len() as u8 });
        }
    }

    #[worker(flatten)]
    pub fn find(&self, word: String) -> Result<CursorProxy, Unknown> {
        let place = self.0.iter().position(|known| *known == word).ok_or(Unknown { word })?;
        Ok(procworker::object(Cursor(place as u32)))
    }

    pub fn word_at(&self, cursor: CursorProxy) -> String {
        self.0[cursor.advance(0).unwrap() as usize].clone()
    }

    #[worker(save)]
    fn save(&self) -> Vec<String> {
        self.0.clone()
    }

    #[worker(restore)]
    fn restore(&mut self, words: Vec<String>) {
        self.0 = words;
    }
}

/// Uses each kind of method of a `dictionary` that is empty, and leaves two words in it.
pub fn exercise(dictionary: &DictionaryProxy) {
    assert_eq!(dictionary.learn("ink", Style { width: 1 }).unwrap(), Style { width: 2 });
    dictionary.send().learn("paper", Style { width: 1 }).recv().unwrap();
    dictionary.handle().reload().recv().unwrap();
    let words = dictionary.words().unwrap().collect::<Result<Vec<_>, _>>();
    assert_eq!(words.unwrap(), ["ink", "paper"]);
    let mut widest = Style { width: 0 };
    let mut widths = Vec::new();
    dictionary.measure(&mut widest, |style| widths.push(style.width)).unwrap();
    assert_eq!((widest.width, widths), (5, vec![3, 5]));
    let unknown = dictionary.find("quill".into()).unwrap_err();
    assert_eq!(unknown.downcast_ref(), Some(&Unknown { word: "quill".into() }));
    let cursor = dictionary.find("ink".into()).unwrap();
    assert_eq!(cursor.advance(1).unwrap(), 1);
    assert_eq!(dictionary.word_at(cursor).unwrap(), "paper");
    assert_eq!(dictionary.handle().workers().len(), 1);
    let pinned = dictionary.handle().pinned().recv().unwrap();
    assert_eq!(pinned.words().unwrap().count(), 2);
}

#[worker]
pub trait Editor {
    #[worker(read_only)]
    fn version(&self) -> u8;
    fn add(&mut self, line: &str) -> u32;
    #[worker(read_only)]
    fn indent(&self, style: Style) -> String;
    /// The program's arguments, and the names of its variables.
    fn surroundings(&self) -> (Vec<String>, Vec<String>);
    fn lines(&self) -> Box<dyn Iterator<Item = String> + '_>;
    fn visit(&self, longest: &mut String, visit: &mut dyn FnMut(&str));
    fn cursor(&self) -> CursorProxy;
    fn export(&self, to: Fd<PipeWriter>, sizes: Shared<u32>, lines: Sender<String>);
    fn subscribe(&self, styles: Sender<Style>);
    /// The sum of their widths, once the last sender is gone.
    fn gather(&self, styles: Receiver<Style>) -> u32;
    /// Has a worker of the program's own use it, if `delegates`. Gives it back.
    fn consult(&self, dictionary: DictionaryProxy, delegates: bool) -> DictionaryProxy;
    /// One that the program has spawned.
    fn dictionary(&self) -> DictionaryProxy;
    fn skip(&self, cursor: CursorProxy) -> u32;
    fn apply(&self, function: Func<u8, u8>) -> u8;
    /// Sends a `Func` to a worker of the program's own.
    fn delegate(&self) -> u8;
    /// Whether a thread that `main` has started under `--reader` can open the file.
    fn reader_can_open(&self, path: PathBuf) -> bool;
    fn say(&self, text: &str);
    fn fail(&self, how: Failure);
    #[worker(save)]
    fn save(&self) -> Vec<String>;
    #[worker(restore)]
    fn restore(&mut self, lines: Vec<String>);
}
