//! All that works for any worker, with one that is in a sandbox.

use crate::probe::{both_ways, confined};
use procworker::{
    ErrorKind, Fd, Func, Output, Recycle, Restart, Sandbox, Sealed, Sender, Shared, Spec,
};
use procworker::{channel, worker};
use procworker_tests::editor::*;
use procworker_tests::*;
use std::fs::File;
use std::sync::Mutex;
use std::time::Duration;

#[worker]
struct Parser;

#[worker]
impl Parser {
    pub fn new() -> Self {
        Self
    }

    pub fn sharing(_buffer: Shared<u8>) -> Self {
        Self
    }

    pub fn double(&self, table: Sealed<u32>) -> Sealed<u32> {
        Sealed::from_slice(&Vec::from_iter(table.iter().map(|number| 2 * number))).unwrap()
    }

    pub fn count(&mut self) -> impl Iterator<Item = Sealed<u32>> {
        (0..).map(|number| Sealed::from_slice(&[number]).unwrap())
    }

    pub fn function(&self) -> Func<(), u32> {
        Func::new(|()| 1)
    }

    pub fn file(&self) -> Fd<File> {
        Fd(File::open("/dev/null").unwrap())
    }

    pub fn buffer(&self) -> Shared<u8> {
        Shared::zeroed(1).unwrap()
    }

    pub fn sender(&self) -> Sender<u8> {
        channel().unwrap().0
    }

    pub fn offer(&self, take: impl FnOnce(Func<(), u32>)) {
        take(self.function());
    }

    pub fn ask(&self, give: impl FnOnce() -> Shared<u8>) -> usize {
        give().len()
    }

    pub fn take(&self, _: Option<Shared<u8>>, _: Option<Sender<u8>>, _: Option<DictionaryProxy>) {}

    pub fn say(&self, text: &str) {
        println!("{text}");
        log::warn!(target: "audit", user = text; "{text}");
    }

    pub fn connect(&self) -> bool {
        std::net::UdpSocket::bind("127.0.0.1:0").is_ok()
    }

    pub fn leak(&self) -> u32 {
        std::mem::forget(std::hint::black_box(vec![1u8; 64 << 20]));
        std::process::id()
    }

    pub fn fail(&self, how: Failure) {
        fail_in_the_sandbox(how);
    }

    pub fn abort_on_a_thread(&self) {
        std::thread::spawn(std::process::abort).join().unwrap();
    }
}

#[worker]
struct Shelf(Option<Sealed<u32>>);

#[worker]
impl Shelf {
    pub fn keep(&mut self, table: Sealed<u32>) -> Option<Sealed<u32>> {
        self.0.replace(table)
    }

    pub fn crash(&self) {
        std::process::abort();
    }

    #[worker(save)]
    fn save(&self) -> Option<Sealed<u32>> {
        self.0.clone()
    }

    #[worker(restore)]
    fn restore(&mut self, table: Option<Sealed<u32>>) {
        self.0 = table;
    }
}

fn shelf() -> Spec<Shelf> {
    Spec::from_fn((), |()| Shelf(None)).restart(Restart::on_crash())
}

#[inline(never)]
fn fail_in_the_sandbox(how: Failure) {
    match how {
        Failure::Panic => panic!("bad \u{1b}[2J input"),
        // SAFETY: nothing is mapped at this address, so the write changes nothing and faults.
        Failure::Segfault => unsafe { std::ptr::without_provenance_mut::<u8>(8).write_volatile(1) },
        Failure::Hang => forever(),
    }
}

fn parser() -> Spec<Parser> {
    ParserProxy::new().sandbox(Sandbox::new())
}

fn sealed(numbers: &[u32]) -> Sealed<u32> {
    Sealed::from_slice(numbers).unwrap()
}

#[test]
fn streams_callbacks_objects_and_saved_state_work_also_in_a_fork_and_through_a_passed_proxy() {
    let spec = DictionaryProxy::new().sandbox(Sandbox::new()).restart(Restart::on_crash());
    exercise(&spec.spawn().unwrap());
    exercise(&spec.clone().template().spawn().unwrap());
    in_a_holder(&spec, |dictionary| exercise(&dictionary));
}

#[test]
fn sealed_buffers_cross_both_ways_and_outlast_a_crash_in_a_saved_state() {
    let parser = parser().spawn().unwrap();
    let shelf = shelf().sandbox(Sandbox::new()).standby().spawn().unwrap();
    let doubled = parser.double(sealed(&[1, 2])).unwrap();
    assert_eq!(*parser.double(doubled.clone()).unwrap(), [4, 8]);
    assert!(shelf.keep(doubled).unwrap().is_none());
    assert!(!shelf.crash().unwrap_err().state_lost());
    assert_eq!(*shelf.keep(sealed(&[])).unwrap().unwrap(), [2, 4]);
    let items = parser.count().unwrap().take(200).map(|item| item.unwrap()[0]);
    assert!(items.eq(0..200));
}

#[test]
fn no_other_attachment_comes_out_and_no_memory_that_it_could_write_goes_in() {
    // It could make no channel otherwise.
    let sandbox = Sandbox::new().allow_syscalls([libc::SYS_socketpair]);
    for spec in both_ways(ParserProxy::new().sandbox(sandbox)) {
        let parser = spec.spawn().unwrap();
        let forbidden = "no `Func`, `Fd`, `Shared`, channel or proxy";
        expect(parser.function(), ErrorKind::Codec, forbidden);
        expect(parser.file(), ErrorKind::Codec, forbidden);
        expect(parser.buffer(), ErrorKind::Codec, forbidden);
        expect(parser.sender(), ErrorKind::Codec, forbidden);
        expect(parser.offer(|_| unreachable!()), ErrorKind::Codec, forbidden);

        let buffer = || Shared::zeroed(1).unwrap();
        let refused = [
            parser.take(Some(buffer()), None, None),
            parser.take(None, Some(channel().unwrap().0), None),
            parser.take(None, None, Some(DictionaryProxy::new().spawn().unwrap())),
        ];
        for outcome in refused {
            assert!(!expect(outcome, ErrorKind::Codec, "cannot go into a sandbox").may_have_run());
        }
        expect(parser.ask(buffer), ErrorKind::Codec, "cannot go into a sandbox");
        parser.take(None, None, None).unwrap();
    }
    let spec = ParserProxy::sharing(Shared::zeroed(1).unwrap()).sandbox(Sandbox::new());
    expect(spec.spawn(), ErrorKind::Codec, "cannot go into a sandbox");
}

#[test]
fn failures_have_their_causes_and_their_stacks() {
    for spec in both_ways(parser().restart(Restart::on_crash())) {
        let parser = spec.spawn().unwrap();
        let errors = [
            expect(parser.fail(Failure::Panic), ErrorKind::Panicked, r"bad \u{1b}[2J input"),
            expect(parser.fail(Failure::Segfault), ErrorKind::Died, SEGFAULT),
        ];
        for error in errors {
            assert!(error.backtrace().unwrap().contains("fail_in_the_sandbox"), "{error:?}");
        }
        expect(parser.abort_on_a_thread(), ErrorKind::Died, ABORT);
        assert!(
            expect(parser.with_timeout(ms(50)).fail(Failure::Hang), ErrorKind::Timeout, "50ms")
                .may_have_run()
        );

        parser.send().fail(Failure::Hang).detach();
        eventually("it shows where it hangs", || {
            parser.handle().stack_trace().is_ok_and(|stack| stack.contains("fail_in_the_sandbox"))
        });
        parser.handle().kill();
    }
}

#[test]
fn a_call_that_it_was_sent_may_have_run_and_is_not_sent_again() {
    for (spec, is_resent) in [(shelf(), true), (shelf().sandbox(Sandbox::new()), false)] {
        let shelf = spec.spawn().unwrap();
        let pid = shelf.handle().pid().unwrap();
        freeze(pid);
        let table = sealed(&[]);
        let calls = [(); 2].map(|()| shelf.send().keep(table.clone()));
        let cancelled = shelf.send().keep(table);
        cancelled.cancel();
        assert_eq!(expect(cancelled.recv(), ErrorKind::Cancelled, "").may_have_run(), !is_resent);
        kill(pid);
        for outcome in calls.map(|call| call.recv()) {
            assert!(outcome.map_or_else(|error| !is_resent && error.may_have_run(), |_| is_resent));
        }
    }
}

#[test]
fn a_call_behind_its_callers_own_stream_is_refused_at_once() {
    let parser = parser().spawn().unwrap();
    let mut items = parser.count().unwrap();
    items.next().unwrap().unwrap();
    expect(parser.connect(), ErrorKind::Busy, "its own caller reads");
    assert_eq!(*items.next().unwrap().unwrap(), [1]);
    drop(items);
    assert!(!parser.connect().unwrap());
}

#[test]
fn its_lines_have_come_by_the_time_of_each_reply_and_stay_text() {
    for spec in both_ways(parser().output(Output::Collect)) {
        let parser = spec.spawn().unwrap();
        for count in 1..=100 {
            parser.take(None, None, None).unwrap();
            parser.say("\u{1b}[2Jclear").unwrap();
            assert_eq!(parser.handle().output().len(), count);
        }
        assert_eq!(parser.handle().output()[0].text, r"\u{1b}[2Jclear");
    }
}

#[test]
fn its_lines_and_records_are_marked_and_a_refused_call_is_logged_once() {
    struct Logger;
    static RECORDS: Mutex<Vec<String>> = Mutex::new(Vec::new());
    impl log::Log for Logger {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }
        fn log(&self, record: &log::Record<'_>) {
            let user = record.key_values().get("user".into()).map(|user| format!(" user={user}"));
            let line = format!("{} {}{}", record.target(), record.args(), user.unwrap_or_default());
            RECORDS.lock().unwrap().push(line);
        }
        fn flush(&self) {}
    }
    let task = procworker::Task::new((), |()| {
        log::set_logger(&Logger).unwrap();
        log::set_max_level(log::LevelFilter::Warn);
        for (spec, name) in both_ways(parser()).into_iter().zip(["Parser", "Parser-0"]) {
            let parser = spec.spawn().unwrap();
            parser.say("one\nERROR two").unwrap();
            assert!((0..3).all(|_| !parser.connect().unwrap()));
            let expected = [
                format!(r"sandboxed::audit [{name}]: one\nERROR two user=one\nERROR two"),
                format!(
                    "procworker [{name}]: its sandbox has refused the system call `socket`; see `allow_syscalls`"
                ),
            ];
            assert_eq!(std::mem::take(&mut *RECORDS.lock().unwrap()), expected);
        }
    });
    let task = task.forward_logs(false).output(Output::Collect).spawn().unwrap();
    eventually("it has printed", || task.output().len() >= 4 || task.wait(ms(0)));
    let lines = Vec::from_iter(task.output().into_iter().map(|line| line.text));
    task.join().unwrap();
    assert_eq!(
        lines,
        ["[Parser]: one", "[Parser]: ERROR two", "[Parser-0]: one", "[Parser-0]: ERROR two"]
    );
}

#[test]
fn its_parent_measures_it_for_recycling() {
    let spec = parser().pool(1).recycle(Recycle::new().above_memory(32 << 20));
    for spec in [spec.clone(), spec.template()] {
        let pool = spec.spawn().unwrap();
        let first = pool.leak().unwrap();
        eventually("it is replaced", || pool.leak().unwrap() != first);
    }
}

#[worker]
struct Library;

#[worker]
impl Library {
    pub fn open(&self) -> ParserProxy {
        procworker::object(Parser).with_timeout(Duration::MAX)
    }
}

#[test]
fn it_cannot_lift_the_limit_of_its_objects() {
    let library = Spec::from_fn((), |()| Library).sandbox(Sandbox::new()).timeout(ms(50));
    let library = library.spawn().unwrap();
    let parser = library.with_timeout(PATIENCE).open().unwrap();
    expect(parser.send().fail(Failure::Hang).recv_timeout(PATIENCE), ErrorKind::Timeout, "overran");
}

#[test]
fn it_cannot_be_branched() {
    expect(confined().spawn().unwrap().handle().fork().recv(), ErrorKind::Config, "in a sandbox");
}

#[test]
fn a_template_with_a_thread_is_refused_as_ever() {
    let threaded = Spec::from_fn((), |()| {
        std::thread::spawn(forever);
        Parser
    });
    expect(
        threaded.sandbox(Sandbox::new()).template().spawn(),
        ErrorKind::Config,
        "a second thread",
    );
}

#[worker]
struct Client;

#[worker(runtime = "tokio")]
impl Client {
    pub async fn task_can_read(&self, path: String) -> bool {
        tokio::time::sleep(ms(1)).await;
        tokio::spawn(async { std::fs::read(path).is_ok() }).await.unwrap()
    }
}

#[test]
fn the_tasks_of_a_tokio_runtime_are_confined_too() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().to_str().unwrap();
    let spec = Spec::from_fn((), |()| Client);
    assert!(spec.spawn().unwrap().task_can_read(path.into()).unwrap());
    for spec in both_ways(spec.sandbox(Sandbox::new())) {
        assert!(!spec.spawn().unwrap().task_can_read(path.into()).unwrap());
    }
}

fn plugin() -> Spec<dyn Editor> {
    Spec::program(locate(env!("CARGO_BIN_EXE_plugin-one")), "first".to_owned())
}

#[test]
fn a_program_is_confined_with_the_threads_of_its_main_and_keeps_its_stacks() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let spec = plugin().arg("--reader");
    assert!(spec.spawn().unwrap().reader_can_open(file.path().into()).unwrap());
    let editor = spec.sandbox(Sandbox::new()).spawn().unwrap();
    assert!(!editor.reader_can_open(file.path().into()).unwrap());
    for thread in
        std::fs::read_dir(format!("/proc/{}/task", editor.handle().pid().unwrap())).unwrap()
    {
        let thread = thread.unwrap().path();
        assert_eq!(
            [status_field(&thread, "CapEff"), status_field(&thread, "Seccomp")],
            ["0000000000000000", "2"]
        );
    }
    let spec = plugin().sandbox(Sandbox::new());
    for spec in [spec.clone(), spec.template()] {
        let error = spec.spawn().unwrap().fail(Failure::Segfault).unwrap_err();
        assert!(error.backtrace().unwrap().contains("fail_in_the_plugin"), "{error:?}");
    }
}

#[test]
fn a_program_with_a_thread_that_cannot_be_confined_does_not_run() {
    let spec = plugin().arg("--deaf-thread").sandbox(Sandbox::new());
    expect(spec.spawn(), ErrorKind::Config, "named `deaf` blocks signals");
}

#[cfg(feature = "net")]
#[test]
fn a_host_confines_it() {
    use procworker::net::{Host, Network, Remote};
    let network = Network::new().listen("tcp://127.0.0.1:0");
    let host = Host::new(network).offer::<Parser>().offer::<Dictionary>().start().unwrap();
    let remote = Remote::connect(Network::new().connect(&host.endpoints()[0])).unwrap();
    assert!(ParserProxy::new().on(&remote).spawn().unwrap().connect().unwrap());
    for spec in both_ways(parser().on(&remote)) {
        let parser = spec.spawn().unwrap();
        assert!(!parser.connect().unwrap());
        let error = parser.fail(Failure::Segfault).unwrap_err();
        assert!(error.backtrace().unwrap().contains("fail_in_the_sandbox"), "{error:?}");
    }
    exercise(&DictionaryProxy::new().sandbox(Sandbox::new()).on(&remote).spawn().unwrap());
}
