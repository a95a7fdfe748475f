//! Puts names to the stack of another program, by having that program do it.
//!
//! Only a process that has loaded a file can look its addresses up, and the worker that noted them may be
//! dead. So the program is run once more. Our initializer reads the raw stack, prints it as text, and exits
//! before `main`.

use super::command::{Command, Executable, Stamp};
use super::stack::{Source, Stack};
use super::thread::{self, Role};
use super::{Build, ProcessLocal};
use crate::sync::lock;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{self, Stdio};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

/// The variable that has a program render a stack.
const MARKER: &str = "PROCWORKER_SYMBOLS";
/// Comes before the text, since a script that starts the program may print too.
const START: char = '\0';
/// A program that has not answered by then is killed.
const LONGEST: Duration = Duration::from_secs(30);
const LONGEST_TEXT: u64 = 1 << 20;

/// How to run one version of a program's file.
struct Symbolizer {
    executable: Executable,
    stamp: Option<Stamp>,
    env: Vec<(OsString, OsString)>,
    env_clear: bool,
    current_dir: Option<PathBuf>,
}

/// An error may be asked for its stack at any time, so an entry stays for good.
static KNOWN: ProcessLocal<Mutex<BTreeMap<u64, Arc<Symbolizer>>>> = ProcessLocal::new();

/// Takes note of a program that is about to be run, and gives the key for its [`Build`].
pub(crate) fn register(executable: &Executable, command: &Command<'_>) -> u64 {
    let stamp = Stamp::of(&executable.path).ok();
    let key = BuildHasherDefault::<DefaultHasher>::new().hash_one((&executable.path, stamp));
    let symbolizer = Symbolizer {
        executable: executable.clone(),
        stamp,
        env: command.env.to_vec(),
        env_clear: command.env_clear,
        current_dir: command.current_dir.map(PathBuf::from),
    };
    lock(KNOWN.get()).insert(key, symbolizer.into());
    key
}

/// Whether `file` is the key of some version of the program at `path`.
pub(super) fn is_for(file: u64, path: &Path) -> bool {
    lock(KNOWN.get()).get(&file).is_some_and(|symbolizer| symbolizer.executable.path == path)
}

/// The text for a `raw` stack of the program with this key. `None` if its file has been replaced.
pub(super) fn render(file: u64, raw: &str) -> Option<String> {
    let symbolizer = lock(KNOWN.get()).get(&file)?.clone();
    if Stamp::of(&symbolizer.executable.path).ok() != symbolizer.stamp {
        return None;
    }
    let output = symbolizer.run(raw.into()).ok()?;
    let (_, text) = output.split_once(START)?;
    Some(text.into())
}

impl Symbolizer {
    fn run(&self, raw: String) -> io::Result<String> {
        let mut command = process::Command::new(&self.executable.path);
        if self.env_clear {
            command.env_clear();
        }
        if let Some(dir) = &self.current_dir {
            command.current_dir(dir);
        }
        command.args(&self.executable.args).envs(self.env.iter().cloned()).env(MARKER, "1");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn()?;
        let mut stdin = child.stdin.take().expect("it is piped");
        let stdout = child.stdout.take().expect("it is piped");
        let (sender, receiver) = mpsc::channel();
        // A background thread blocks SIGPIPE, and lets this one give up.
        let exchange = thread::spawn("procworker-stack", Role::Background, move || {
            let _ = stdin.write_all(raw.as_bytes());
            drop(stdin);
            let _ = sender.send(io::read_to_string(stdout.take(LONGEST_TEXT)));
        });
        let output =
            exchange.and_then(|_| receiver.recv_timeout(LONGEST).map_err(io::Error::other)?);
        let _ = child.kill();
        let _ = child.wait();
        output
    }
}

/// In our initializer: if this process was started to render a stack, does that and exits.
pub(super) fn serve_if_asked() {
    if std::env::var_os(MARKER).is_none() {
        return;
    }
    let raw = io::read_to_string(io::stdin()).unwrap_or_default();
    // A script may have started another build than the one that noted the stack.
    let source = Source::of(&raw);
    if source.code_size == Source::own().code_size {
        Build { id: 0, file: source.file }.adopt();
        let _ = write!(io::stdout(), "{START}{}", Stack::Raw(raw).render());
    }
    super::exit_normally()
}
