//! A worker to offer, and hosts and routers in processes of their own.
#![allow(dead_code, reason = "each test file uses a part")]

use procworker::net::{Host, Network, Remote};
use procworker::{Fd, Func, Result, Shared, worker};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;
use zenoh::Wait;

/// Long enough for a loaded machine, and short enough to wait out.
pub const LEASE: Duration = Duration::from_secs(2);

#[worker]
pub struct Env {
    #[worker(get)]
    steps: u64,
    diary: Option<PathBuf>,
}

#[worker]
impl Env {
    pub fn new(steps: u64) -> Self {
        Self { steps, diary: None }
    }

    /// Writes each step, and its own end, to `diary`.
    pub fn with_diary(diary: PathBuf) -> Self {
        Self { steps: 0, diary: Some(diary) }
    }

    pub fn broken() -> Result<Self, String> {
        Err("no licence".into())
    }

    pub fn step(&mut self) -> u64 {
        self.steps += 1;
        self.note("step");
        self.steps
    }

    pub fn echo(&self, floats: Vec<f32>, text: String) -> (Vec<f32>, String) {
        (floats, text)
    }

    pub fn zeros(&self, length: usize) -> Vec<u8> {
        vec![0; length]
    }

    /// Steps, and yields the count with so many bytes, until `last`. Past that it exits.
    #[worker(run_ahead)]
    pub fn walk(&mut self, last: u64, bytes: usize) -> impl Iterator<Item = (u64, Vec<u8>)> {
        std::iter::repeat_with(move || match self.step() {
            step if step > last => std::process::exit(3),
            step => (step, vec![0; bytes]),
        })
    }

    /// Steps for each item that is asked for.
    pub fn stroll(&mut self) -> impl Iterator<Item = u64> {
        std::iter::repeat_with(|| self.step())
    }

    /// Items that are as large as a stream's window, and cannot leave their machine.
    pub fn tied(&self) -> impl Iterator<Item = (Vec<u8>, Shared<u8>)> {
        std::iter::repeat_with(|| (vec![0; 2 << 20], Shared::zeroed(1).unwrap()))
    }

    pub fn befriend(&self, other: EnvProxy) -> u64 {
        other.steps().unwrap()
    }

    pub fn length(&self, bytes: &[u8]) -> usize {
        bytes.len()
    }

    #[worker(flatten)]
    pub fn parse(&self, text: &str) -> Result<u8, std::num::ParseIntError> {
        text.parse()
    }

    pub fn process(&self) -> u32 {
        std::process::id()
    }

    #[cfg(unix)]
    pub fn parent(&self) -> u32 {
        std::os::unix::process::parent_id()
    }

    pub fn nap(&self, time: Duration) {
        std::thread::sleep(time);
    }

    pub fn hang(&self) {
        self.note("hang");
        std::thread::sleep(Duration::from_secs(600));
    }

    pub fn await_cancel(&self) {
        self.note("await");
        procworker_tests::eventually("it is cancelled", procworker::is_cancelled);
    }

    pub fn trip(&self) {
        panic!("tripped");
    }

    pub fn abort(&self) {
        // SAFETY: it ends the process. Rust's own abort gives no stack on Windows.
        unsafe { libc::abort() }
    }

    pub fn exit(&self, code: i32) {
        std::process::exit(code);
    }

    pub fn print(&self, text: &str) {
        std::io::stdout().write_all(text.as_bytes()).unwrap();
        std::io::stdout().flush().unwrap();
    }

    pub fn warn(&self, text: &str) {
        log::warn!(target: "env", "{text}");
    }

    pub fn apply(&self, function: Func<u8, u8>) -> u8 {
        function.call(1)
    }

    pub fn open(&self) -> Fd<File> {
        Fd(File::open(std::env::current_exe().unwrap()).unwrap())
    }

    fn note(&self, word: &str) {
        if let Some(diary) = &self.diary {
            let mut file = File::options().create(true).append(true).open(diary).unwrap();
            file.write_all(format!("{word} ").as_bytes()).unwrap();
        }
    }
}

impl Drop for Env {
    fn drop(&mut self) {
        self.note("drop");
    }
}

/// A worker that saves its state.
#[worker]
pub struct Tab {
    entries: Vec<u8>,
    /// A state that holds this cannot leave its machine.
    buffer: Option<Shared<u8>>,
}

#[worker]
impl Tab {
    pub fn new() -> Self {
        Self { entries: Vec::new(), buffer: None }
    }

    pub fn add(&mut self, entries: usize) -> usize {
        self.entries.resize(self.entries.len() + entries, 1);
        self.entries.len()
    }

    pub fn add_and_panic(&mut self) {
        self.add(100);
        panic!("tripped");
    }

    pub fn add_and_hang(&mut self) {
        self.add(100);
        procworker_tests::forever()
    }

    pub fn tie(&mut self) {
        self.buffer = Shared::zeroed(1).ok();
    }

    #[cfg(unix)]
    #[worker(read_only)]
    pub fn parent(&self) -> u32 {
        std::os::unix::process::parent_id()
    }

    #[worker(save)]
    fn save(&self) -> (Vec<u8>, Option<Shared<u8>>) {
        (self.entries.clone(), self.buffer.clone())
    }

    #[worker(restore)]
    fn restore(&mut self, state: (Vec<u8>, Option<Shared<u8>>)) {
        (self.entries, self.buffer) = state;
    }
}

/// A host or a router, as a worker.
#[worker]
pub struct Server {
    #[worker(get)]
    endpoint: String,
    _keep: Box<dyn std::any::Any>,
}

#[worker]
impl Server {
    /// Listens on `endpoint`, or connects to it if a router is there.
    pub fn host(endpoint: String, is_router: bool) -> Self {
        let network =
            if is_router { network().connect(endpoint) } else { network().listen(endpoint) };
        let host = Host::new(network).offer::<Env>().offer::<Tab>().start().unwrap();
        Self { endpoint: host.endpoints().concat(), _keep: Box::new(host) }
    }

    /// A router with Zenoh's own defaults, except that it stays on loopback.
    pub fn router() -> Self {
        Self::router_with("tcp/127.0.0.1:0".into(), "{}".into())
    }

    /// A router with these options for Zenoh's `transport`.
    pub fn router_with(endpoint: String, transport: String) -> Self {
        let session = open_zenoh(&format!(
            r#"mode: "router", listen: {{ endpoints: ["{endpoint}"] }}, transport: {transport}"#
        ));
        Self { endpoint: session.info().locators().wait()[0].to_string(), _keep: Box::new(session) }
    }
}

/// A bare Zenoh session with these options, which looks for no others.
pub fn open_zenoh(options: &str) -> zenoh::Session {
    let scouting = "multicast: { enabled: false }, gossip: { autoconnect: [] }, delay: 0";
    let config = format!("{{ {options}, scouting: {{ {scouting} }} }}");
    zenoh::open(zenoh::Config::from_json5(&config).unwrap()).wait().unwrap()
}

pub const ANY_PORT: &str = "tcp://127.0.0.1:0";

pub fn network() -> Network {
    Network::new().lease(LEASE)
}

/// A host in a process of its own.
pub fn host() -> ServerProxy {
    ServerProxy::host(ANY_PORT.into(), false).spawn().unwrap()
}

pub fn connect<'a>(servers: impl IntoIterator<Item = &'a ServerProxy>) -> Remote {
    let endpoints = servers.into_iter().map(|server| server.endpoint().unwrap());
    Remote::connect(endpoints.fold(network(), Network::connect)).unwrap()
}

pub fn pid(server: &ServerProxy) -> u32 {
    server.handle().pid().unwrap()
}

/// Runs a command line whose words hold no spaces, and gives what it prints.
#[track_caller]
pub fn run(directory: &Path, line: &str) -> String {
    run_words(directory, line.split_whitespace())
}

#[track_caller]
pub fn run_words<'a>(directory: &Path, words: impl Iterator<Item = &'a str>) -> String {
    let words: Vec<_> = words.collect();
    let output = Command::new(words[0]).args(&words[1..]).current_dir(directory).output().unwrap();
    assert!(output.status.success(), "{words:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A directory that is removed when the test ends.
pub struct Scratch(pub PathBuf);

impl Scratch {
    pub fn new() -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("net-test-{}-{}", std::process::id(), COUNT.fetch_add(1, Relaxed));
        let path = std::env::temp_dir().join(name);
        fs::create_dir(&path).unwrap();
        Self(path)
    }

    pub fn diary(&self) -> PathBuf {
        self.0.join("diary")
    }

    pub fn read_diary(&self) -> String {
        fs::read_to_string(self.diary()).unwrap_or_default()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.0);
    }
}
