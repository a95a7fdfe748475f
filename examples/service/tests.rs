//! Drives the service, in a process of its own, over HTTP.

use super::{MAX_QUEUE, WORKERS, serve};
use procworker::{Output, Task};
use std::io::Write;
use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant};

const CRASH: &str = "return string.find(('a'):rep(1e6), ('a?'):rep(1e6))";
const HANG: &str = "while true do end";
/// A limit, in milliseconds, that only a hang exceeds.
const AMPLE: u32 = 60_000;

struct Service {
    task: Task<()>,
    address: String,
}

impl Service {
    fn start() -> Self {
        let task = Task::new((), |()| serve("127.0.0.1:0").unwrap());
        let task = task.output(Output::Collect).spawn().unwrap();
        wait_until("it listens", || !task.output().is_empty());
        let address = task.output()[0].text.strip_prefix("listening on ").unwrap().into();
        Self { task, address }
    }

    fn send(&self, line: &str, body: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        let len = body.len();
        let request = format!("{line} HTTP/1.0\r\nContent-Length: {len}\r\n\r\n{body}");
        stream.write_all(request.as_bytes()).unwrap();
        stream
    }

    fn run(&self, limit: u32, script: &str) -> TcpStream {
        self.send(&format!("POST /run/{limit}"), script)
    }

    fn wait_for_stats(&self, part: &str) {
        wait_until(part, || response(self.send("GET /stats", "")).1.contains(part));
    }

    fn lines_with(&self, part: &str) -> usize {
        self.task.output().iter().filter(|line| line.text.contains(part)).count()
    }
}

fn response(stream: TcpStream) -> (u16, String) {
    let text = std::io::read_to_string(stream).unwrap();
    let (head, body) = text.split_once("\r\n\r\n").unwrap();
    (head.split(' ').nth(1).unwrap().parse().unwrap(), body.trim_end().into())
}

fn wait_until(what: &str, holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed().as_millis() < AMPLE.into(), "never happened: {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn good_requests_succeed_among_crashes_hangs_and_mistakes() {
    let service = &Service::start();
    let client = |client: u32| {
        for n in 0..60 {
            match (n + client) % 60 {
                7 | 37 => assert_eq!(response(service.run(AMPLE, CRASH)).0, 500),
                20 => assert_eq!(response(service.run(50, HANG)).0, 504),
                30 => assert_eq!(response(service.run(AMPLE, "return nil + 1")).0, 400),
                _ => {
                    let reply = response(service.run(AMPLE, &format!("return {client} * {n}")));
                    assert_eq!(reply, (200, (client * n).to_string()));
                }
            }
        }
    };
    std::thread::scope(|scope| {
        for number in 0..8 {
            scope.spawn(move || client(number));
        }
    });
    wait_until("each crash has its line", || {
        (service.lines_with("stack overflow"), service.lines_with("overran")) == (16, 8)
    });
}

#[test]
fn a_full_queue_gives_503_and_clients_that_hang_up_free_it() {
    let service = Service::start();
    let stuck = Vec::from_iter((0..WORKERS + MAX_QUEUE).map(|_| service.run(AMPLE, HANG)));
    service.wait_for_stats(&format!("busy: {WORKERS}, queued: {MAX_QUEUE},"));
    assert_eq!(response(service.run(AMPLE, "return 1")).0, 503);
    drop(stuck);
    service.wait_for_stats("busy: 0, queued: 0,");
    service.wait_for_stats("crashes: 0");
    assert_eq!(response(service.run(AMPLE, "return 1")), (200, "1".into()));
}

#[test]
fn sigterm_lets_the_open_requests_finish() {
    let service = Service::start();
    let stuck = Vec::from_iter((0..WORKERS).map(|_| service.run(AMPLE, HANG)));
    service.wait_for_stats(&format!("busy: {WORKERS},"));
    let waiting = service.run(AMPLE, "return 'served'");
    service.wait_for_stats("queued: 1,");
    let terminate = format!("kill {}", service.task.pid().unwrap());
    assert!(Command::new("sh").args(["-c", &terminate]).status().unwrap().success());
    wait_until("it takes no more", || TcpStream::connect(&service.address).is_err());
    drop(stuck);
    assert_eq!(response(waiting), (200, "served".into()));
    service.task.join().unwrap();
}

#[test]
fn a_script_opens_no_file_and_runs_no_program() {
    let service = Service::start();
    let secret = tempfile::NamedTempFile::new().unwrap();
    let opens = format!("return tostring(io.open({:?}) ~= nil)", secret.path());
    for script in [&opens, "return tostring(os.execute('true') == 0)"] {
        assert_eq!(response(service.run(AMPLE, script)), (200, "false".into()));
    }
}
