//! A later build of `plugin-one`, from a trait that has changed.

use procworker::{ErrorKind, Receiver, Sender, Shared, worker};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Style {
    width: i64,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    tabs: bool,
}

#[worker]
struct Dictionary;

#[worker]
impl Dictionary {
    pub fn forget(&mut self) {}

    pub fn learn(&mut self, _word: String, style: Style) -> Style {
        style
    }
}

#[worker]
trait Editor {
    fn undo(&mut self);
    #[worker(restore)]
    fn load(&mut self, lines: Vec<String>);
    #[worker(save)]
    fn store(&self) -> Vec<String>;
    #[worker(read_only)]
    fn indent(&self, style: Style) -> String;
    fn add(&mut self, line: String) -> i64;
    #[worker(read_only)]
    fn version(&self) -> u64;
    fn say(&self, text: u32);
    fn subscribe(&self, styles: Sender<Style>);
    fn gather(&self, styles: Receiver<Style>) -> i64;
    fn consult(&self, dictionary: DictionaryProxy, delegates: bool) -> DictionaryProxy;
    fn export(
        &self,
        to: procworker::Fd<std::io::PipeWriter>,
        sizes: Shared<f32>,
        lines: Sender<String>,
    );
}

struct Fancy(Vec<String>);

impl Editor for Fancy {
    fn undo(&mut self) {
        self.0.pop();
    }

    fn load(&mut self, lines: Vec<String>) {
        self.0 = lines;
    }

    fn store(&self) -> Vec<String> {
        self.0.clone()
    }

    fn indent(&self, style: Style) -> String {
        if style.tabs { "\t" } else { "." }.repeat(style.width as usize)
    }

    fn add(&mut self, line: String) -> i64 {
        self.0.push(line);
        self.0.len() as i64
    }

    fn version(&self) -> u64 {
        2
    }

    fn say(&self, _: u32) {}

    fn subscribe(&self, styles: Sender<Style>) {
        for (width, tabs) in [(300, false), (1, true), (7, false)] {
            styles.send(Style { width, tabs }).unwrap();
        }
    }

    fn gather(&self, styles: Receiver<Style>) -> i64 {
        styles.iter().map(|style| style.width).sum()
    }

    fn consult(&self, dictionary: DictionaryProxy, _: bool) -> DictionaryProxy {
        let learn = |width, tabs| dictionary.learn("ink".into(), Style { width, tabs });
        let errors = [dictionary.forget().err(), learn(300, false).err(), learn(1, true).err()];
        let errors = errors.map(|error| error.unwrap());
        assert!(errors.iter().all(|error| !error.may_have_run()));
        assert!(errors[0].to_string().contains("it has no `forget`"));
        let kinds = errors.map(|error| error.kind());
        assert_eq!(kinds, [ErrorKind::Protocol, ErrorKind::Codec, ErrorKind::Codec]);
        assert_eq!(learn(1, false).unwrap().width, 2);
        dictionary
    }

    fn export(&self, _: procworker::Fd<std::io::PipeWriter>, _: Shared<f32>, _: Sender<String>) {}
}

fn main() {
    procworker::serve(|first: String| EditorProxy::from_fn(vec![first], Fancy))
}
