//! A program that serves the trait of `tests/programs` as that has it.

use procworker::{Fd, Func, Receiver, Sender, Shared};
use procworker_tests::editor::*;
use std::io::{PipeWriter, Write};
use std::path::PathBuf;
use std::sync::{OnceLock, mpsc};
use std::{env, fs, process, thread};

/// Leads to the thread of `--reader`.
static READER: OnceLock<mpsc::Sender<(PathBuf, mpsc::Sender<bool>)>> = OnceLock::new();

struct Plain(Vec<String>);

impl Editor for Plain {
    fn version(&self) -> u8 {
        1
    }

    fn add(&mut self, line: &str) -> u32 {
        self.0.push(line.into());
        self.0.len() as u32
    }

    fn indent(&self, style: Style) -> String {
        " ".repeat(style.width as usize)
    }

    fn surroundings(&self) -> (Vec<String>, Vec<String>) {
        (env::args().skip(1).collect(), env::vars().map(|(name, _)| name).collect())
    }

    fn lines(&self) -> Box<dyn Iterator<Item = String> + '_> {
        Box::new(self.0.iter().cloned())
    }

    fn visit(&self, longest: &mut String, visit: &mut dyn FnMut(&str)) {
        for line in &self.0 {
            visit(line);
            if line.len() > longest.len() {
                longest.clone_from(line);
            }
        }
    }

    fn cursor(&self) -> CursorProxy {
        procworker::object(Cursor(0))
    }

    fn export(&self, mut to: Fd<PipeWriter>, sizes: Shared<u32>, lines: Sender<String>) {
        for (index, line) in self.0.iter().enumerate() {
            to.0.write_all(line.as_bytes()).unwrap();
            sizes.write(..).unwrap()[index] = line.len() as u32;
            lines.send(line.clone()).unwrap();
        }
    }

    fn subscribe(&self, styles: Sender<Style>) {
        styles.send(Style { width: 2 }).unwrap();
    }

    fn gather(&self, styles: Receiver<Style>) -> u32 {
        styles.iter().map(|style| u32::from(style.width)).sum()
    }

    fn consult(&self, dictionary: DictionaryProxy, delegates: bool) -> DictionaryProxy {
        if delegates {
            let job = procworker::spawn(dictionary.clone(), |dictionary| exercise(&dictionary));
            job.unwrap().join().unwrap();
        } else {
            exercise(&dictionary);
        }
        dictionary
    }

    fn dictionary(&self) -> DictionaryProxy {
        DictionaryProxy::new().spawn().unwrap()
    }

    fn skip(&self, cursor: CursorProxy) -> u32 {
        cursor.advance(10).unwrap()
    }

    fn apply(&self, function: Func<u8, u8>) -> u8 {
        function.call(1)
    }

    fn delegate(&self) -> u8 {
        procworker::spawn(Func::new(|n: u8| n + 1), |function| function.call(1))
            .unwrap()
            .join()
            .unwrap()
    }

    fn reader_can_open(&self, path: PathBuf) -> bool {
        let (sender, answer) = mpsc::channel();
        READER.get().unwrap().send((path, sender)).unwrap();
        answer.recv().unwrap()
    }

    fn say(&self, text: &str) {
        println!("{text}");
    }

    fn fail(&self, how: Failure) {
        fail_in_the_plugin(how);
    }

    fn save(&self) -> Vec<String> {
        self.0.clone()
    }

    fn restore(&mut self, lines: Vec<String>) {
        self.0 = lines;
    }
}

#[inline(never)]
fn fail_in_the_plugin(how: Failure) {
    match how {
        Failure::Panic => panic!("out of ink"),
        // SAFETY: nothing is mapped at this address, so the write changes nothing and faults.
        Failure::Segfault => unsafe { std::ptr::without_provenance_mut::<u8>(8).write_volatile(1) },
        Failure::Hang => procworker_tests::forever(),
    }
}

fn start_reader() {
    let (sender, requests) = mpsc::channel();
    READER.set(sender).unwrap();
    thread::spawn(move || {
        for (path, answer) in requests {
            answer.send(fs::File::open(path).is_ok()).unwrap();
        }
    });
}

/// Returns once there is a thread that blocks all signals.
#[cfg(unix)]
fn start_deaf_thread() {
    let (sender, has_blocked) = mpsc::channel();
    let block = move || {
        // SAFETY: the calls fill in and read a set that is live.
        unsafe {
            let mut all = std::mem::zeroed();
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_BLOCK, &all, std::ptr::null_mut());
        }
        sender.send(()).unwrap();
        procworker_tests::forever()
    };
    thread::Builder::new().name("deaf".into()).spawn(block).unwrap();
    has_blocked.recv().unwrap();
}

fn main() {
    match env::args().nth(1).as_deref() {
        Some("--never-serve") => procworker_tests::forever(),
        Some("--bad-usage") => process::exit(64),
        Some("--crash-in-main") => fail_in_the_plugin(Failure::Segfault),
        Some("--reader") => start_reader(),
        #[cfg(unix)]
        Some("--deaf-thread") => start_deaf_thread(),
        _ => {}
    }
    procworker::serve(|first: String| EditorProxy::from_fn(vec![first], Plain))
}
