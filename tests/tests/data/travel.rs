//! Every way that the four can travel, and those they cannot.

use crate::runner;
use procworker::{
    ErrorKind, Fd, Func, Receiver, Sender, Shared, Spec, Supervisor, channel, worker,
};
use procworker_tests::*;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};

/// One of each, at some depth.
#[derive(Serialize, Deserialize)]
struct Kit {
    counter: Option<Shared<u32>>,
    pipes: Vec<Fd<PipeWriter>>,
    step: Box<Func<u32, u32>>,
    report: (Sender<u32>,),
}

/// The other ends of a kit.
#[derive(Serialize, Deserialize)]
struct Probe(Shared<u32>, Fd<PipeReader>, Receiver<u32>);

fn kit() -> (Kit, Probe) {
    let counter = Shared::zeroed(1).unwrap();
    let (reader, writer) = io::pipe().unwrap();
    let (sender, receiver) = channel().unwrap();
    let step = Func::with(Shared::from_slice(&[10]).unwrap(), |by, n| n + by.read(..).unwrap()[0]);
    let pipes = vec![Fd(writer)];
    let kit = Kit { counter: Some(counter.clone()), pipes, step: step.into(), report: (sender,) };
    (kit, Probe(counter, Fd(reader), receiver))
}

impl Kit {
    fn exercise(&self) {
        let mut counter = self.counter.as_ref().unwrap().write(..).unwrap();
        counter[0] = self.step.call(counter[0]);
        (&self.pipes[0].0).write_all(b"x").unwrap();
        self.report.0.send(counter[0]).unwrap();
    }
}

impl Probe {
    /// Also waits until every copy of the kit's pipe and sender is closed.
    #[track_caller]
    fn assert_exercised(mut self, times: u32) {
        let reports: Vec<_> = (0..=times)
            .map(|_| self.2.recv_timeout(PATIENCE).map_err(|error| error.kind()))
            .collect();
        let expected = (1..=times).map(|time| Ok(time * 10)).chain([Err(ErrorKind::Stopped)]);
        assert_eq!(reports, expected.collect::<Vec<_>>());
        assert_eq!(self.1.read_to_end(&mut Vec::new()).unwrap(), times as usize);
        assert_eq!(*self.0.read(..).unwrap(), [times * 10]);
    }
}

#[worker]
struct User(Option<Kit>);

#[worker]
impl User {
    pub fn new(kit: Option<Kit>) -> Self {
        Self(kit)
    }
    pub fn use_own(&self) {
        self.0.as_ref().unwrap().exercise();
    }
    pub fn use_this(&self, kit: &Kit) {
        kit.exercise();
    }
    pub fn make(&self) -> (Kit, Probe) {
        kit()
    }
    pub fn echo(&self, kit: Kit) -> Kit {
        kit
    }
    pub fn fail(&self, _kit: Kit, fatally: bool) {
        if fatally { std::process::exit(1) } else { panic!("as asked") }
    }
    pub fn count(&self, files: Vec<Fd<File>>) -> usize {
        files.len()
    }
    pub fn open(&self, count: usize) -> Vec<Fd<File>> {
        files(count)
    }
}

fn files(count: usize) -> Vec<Fd<File>> {
    (0..count).map(|_| Fd(File::open(std::env::current_exe().unwrap()).unwrap())).collect()
}

fn in_both_modes(spec: Spec<User>) -> [Spec<User>; 2] {
    [spec.clone(), spec.in_thread()]
}

#[test]
fn they_travel_in_arguments_and_results() {
    for spec in in_both_modes(UserProxy::new(None)) {
        let user = spec.spawn().unwrap();
        for (kit, probe) in [kit(), user.make().unwrap()] {
            user.use_this(&kit).unwrap();
            user.echo(kit).unwrap().exercise();
            probe.assert_exercised(2);
        }
    }
}

#[test]
fn they_outlive_the_worker_that_made_them() {
    let user = UserProxy::new(None).spawn().unwrap();
    let (kit, probe) = user.make().unwrap();
    user.handle().kill();
    kit.exercise();
    drop(kit);
    probe.assert_exercised(1);
}

#[test]
fn a_constructor_gets_them_again_at_each_restart() {
    let (kit, probe) = kit();
    for spec in in_both_modes(UserProxy::new(Some(kit))) {
        let user = spec.spawn().unwrap();
        user.use_own().unwrap();
        user.handle().restart().unwrap();
        user.use_own().unwrap();
    }
    probe.assert_exercised(4);
}

#[test]
fn all_gives_them_to_every_worker() {
    let specs = in_both_modes(UserProxy::new(None)).into_iter().cycle().take(4);
    let users = Supervisor::spawn(specs).unwrap();
    let (kit, probe) = kit();
    users.all().use_this(&kit).unwrap();
    drop(kit);
    probe.assert_exercised(4);
}

#[test]
fn they_travel_in_tagged_enums_flattened_fields_and_channels() {
    #[derive(Serialize, Deserialize)]
    #[serde(untagged)]
    enum Either {
        Pair { kit: Kit, other: u8 },
        Lone { kit: Kit },
    }
    #[derive(Serialize, Deserialize)]
    struct Flat {
        #[serde(flatten)]
        either: Either,
    }
    let (kit, probe) = kit();
    let (sender, receiver) = procworker::self_describing_channel().unwrap();
    sender.send(Flat { either: Either::Lone { kit } }).unwrap();
    let job = Func::with(receiver, |receiver, ()| match receiver.recv().unwrap().either {
        Either::Lone { kit } => kit.exercise(),
        Either::Pair { .. } => panic!("the wrong variant"),
    });
    runner().run(job).unwrap();
    probe.assert_exercised(1);
}

#[test]
fn a_dropped_or_failed_call_keeps_nothing_open() {
    let user = UserProxy::new(None).spawn().unwrap();
    let ways: [fn(&UserProxy, Kit); 4] = [
        |user, kit| drop(user.send().echo(kit)),
        |user, kit| assert_eq!(user.fail(kit, false).unwrap_err().kind(), ErrorKind::Panicked),
        |user, kit| {
            let _ = (
                user.send().fail(self::kit().0, true),
                user.send().echo(kit).recv().err().unwrap(),
            );
        },
        |user, kit| assert_eq!(user.echo(kit).err().unwrap().kind(), ErrorKind::Died),
    ];
    for way in ways {
        let (kit, probe) = kit();
        way(&user, kit);
        probe.assert_exercised(0);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn nothing_stays_open_or_mapped_once_its_handles_are_gone() {
    fn in_use() -> (usize, usize) {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        (count("fd"), maps.matches("procworker-").count())
    }
    isolated(|()| {
        let user = UserProxy::new(None).spawn().unwrap();
        let before = in_use();
        let (kit, probe) = user.make().unwrap();
        assert!(in_use().0 > before.0 && in_use().1 > before.1);
        user.echo(kit).unwrap().exercise();
        probe.assert_exercised(1);
        user.count(files(251)).unwrap_err();
        assert_eq!(in_use(), before);
    });
}

#[test]
fn too_many_descriptors_fail_only_that_call() {
    isolated(|()| {
        let user = UserProxy::new(None).spawn().unwrap();
        for error in [user.count(files(251)).unwrap_err(), user.open(251).unwrap_err()] {
            assert_eq!(error.kind(), ErrorKind::Codec);
            assert!(error.to_string().contains("more than 250 descriptors"), "{error}");
        }
        assert_eq!(user.count(user.open(250).unwrap()).unwrap(), 250);
    });
}

#[test]
fn no_other_serializer_takes_them() {
    let (kit, probe) = kit();
    let errors = [
        serde_json::to_string(&kit.counter).unwrap_err(),
        serde_json::to_string(&kit.pipes).unwrap_err(),
        serde_json::to_string(&kit.step).unwrap_err(),
        serde_json::to_string(&kit.report).unwrap_err(),
        serde_json::to_string(&probe.2).unwrap_err(),
        serde_json::from_str::<Shared<u8>>("0").unwrap_err(),
        serde_json::from_str::<Func<(), ()>>(r#"{"Plain": 0}"#).unwrap_err(),
    ];
    for error in errors {
        assert!(error.to_string().contains("can only travel in a message"), "{error}");
    }
}

#[test]
fn one_cannot_be_read_as_another_type() {
    /// Written as a `W`, and read as an `R`.
    #[derive(Serialize, Deserialize)]
    #[serde(untagged)]
    enum Pun<W, R> {
        #[serde(skip_deserializing)]
        Written(W),
        Read(R),
    }
    fn is_read<W: procworker::Message, R: procworker::Message>(value: W) -> bool {
        let (sender, receiver) = procworker::self_describing_channel::<Pun<W, R>>().unwrap();
        sender.send(Pun::Written(value)).unwrap();
        receiver.recv().is_ok()
    }
    let bytes = || Shared::<u8>::zeroed(3).unwrap();
    let function = || Func::new(|n: u64| n);
    assert!(is_read::<_, Shared<u8>>(bytes()) && is_read::<_, Func<u64, u64>>(function()));
    assert!(!is_read::<_, Shared<u64>>(bytes()));
    assert!(!is_read::<_, Fd<File>>(bytes()));
    assert!(!is_read::<_, Shared<u8>>(files(1).remove(0)));
    assert!(!is_read::<_, Func<u64, Box<u8>>>(function()));
    assert!(!is_read::<_, Fd<File>>(0));
}

#[test]
fn a_functions_value_may_be_large_self_describing_or_another_function() {
    let inner = Func::with(vec![0.5f32; 100_000], |halves, ()| halves.iter().sum::<f32>());
    let job = Func::with((inner, serde_json::json!({"sum": 50_000.0})), |(inner, json), ()| {
        assert_eq!(json["sum"], inner.call(()));
    });
    runner().run(job).unwrap();
}

#[test]
fn an_untagged_enum_tells_them_from_plain_data_in_either_order() {
    #[derive(Serialize, Deserialize)]
    #[serde(untagged)]
    enum Either<L, R> {
        Left(L),
        Right(R),
    }
    /// The two travel together, so that the plain value has an attachment to be taken for.
    fn assert_told_apart<L: procworker::Message, R: procworker::Message>(left: L, right: R) {
        let (sender, receiver) = procworker::self_describing_channel().unwrap();
        sender.send([Either::Left(left), Either::Right(right)]).unwrap();
        assert!(matches!(receiver.recv().unwrap(), [Either::Left(_), Either::Right(_)]));
    }
    fn in_either_order(plain: impl procworker::Message + Clone) {
        let shared = Shared::<u8>::zeroed(1).unwrap();
        assert_told_apart(plain.clone(), shared.clone());
        assert_told_apart(shared, plain);
    }
    in_either_order(0u64);
    in_either_order((0u32,));
    in_either_order(std::collections::BTreeMap::from([(0u8, 0u8)]));
}

#[test]
fn functions_in_functions_share_one_bound_on_nesting() {
    #[derive(Serialize, Deserialize)]
    enum Nest {
        Deeper(Box<Nest>),
        Last(Func<(), u32>),
    }
    fn depth(nest: &Nest, (): ()) -> u32 {
        match nest {
            Nest::Deeper(nest) => depth(nest, ()),
            Nest::Last(function) => function.call(()) + 1,
        }
    }
    let mut chain = vec![Func::new(|()| 0)];
    for inner in 0..120 {
        let nest = Nest::Last(chain[inner].clone());
        let levels = if inner < 10 { 0 } else { 170 };
        chain.push(Func::with((0..levels).fold(nest, |nest, _| Nest::Deeper(nest.into())), depth));
    }
    let (sender, receiver) = channel().unwrap();
    let error = sender.send(chain[120].clone()).unwrap_err();
    assert!(error.kind() == ErrorKind::Codec && error.to_string().contains("nesting"), "{error}");
    sender.send(chain[10].clone()).unwrap();
    assert_eq!(receiver.recv().unwrap().call(()), 10);
    // From the outside in, so that no drop recurses through them all.
    for link in chain.into_iter().rev() {
        drop(link);
    }
}

#[test]
fn sockets_travel_and_close_with_their_last_copy() {
    use std::net::{TcpListener, TcpStream};
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let worker = runner();
    let (sender, accepted) = channel().unwrap();
    let accept = Func::with((Fd(listener), sender), |(listener, sender), ()| {
        let mut stream = listener.accept().unwrap().0;
        stream.write_all(b"from the worker, ").unwrap();
        sender.send(Fd(stream)).unwrap();
    });
    worker.run(accept).unwrap();
    worker.handle().kill();
    accepted.recv().unwrap().write_all(b"and from its caller").unwrap();
    assert_eq!(io::read_to_string(client).unwrap(), "from the worker, and from its caller");
}

#[test]
fn what_an_unreceived_value_holds_is_closed_with_the_channel() {
    let (kit, probe) = kit();
    let (sender, receiver) = channel().unwrap();
    sender.send(kit).unwrap();
    drop(receiver);
    probe.assert_exercised(0);
}
