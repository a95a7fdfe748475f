//! What a fork gets of all that its origin holds.

use crate::model::*;
use procworker::{ErrorKind, Fd, Sender, Shared, Spec, channel, worker};
use procworker_tests::*;
use std::any::Any;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

/// Keeps whatever it is built with.
#[worker]
struct Holder(Box<dyn Any>);

#[worker]
impl Holder {
    pub fn read(&mut self) -> String {
        let mut text = String::new();
        self.0.downcast_mut::<File>().unwrap().take(2).read_to_string(&mut text).unwrap();
        text
    }

    pub fn write(&mut self, text: &str) {
        self.0.downcast_mut::<File>().unwrap().write_all(text.as_bytes()).unwrap();
    }

    pub fn descriptors(&self) -> usize {
        count("fd")
    }

    pub fn fork_handlers_run(&self) -> u32 {
        FORK_HANDLERS_RUN.load(SeqCst)
    }
}

static FORK_HANDLERS_RUN: AtomicU32 = AtomicU32::new(0);

fn holding(value: impl Any) -> Holder {
    Holder(Box::new(value))
}

#[test]
fn each_fork_reads_on_from_where_its_origin_was_even_in_a_file_that_is_gone() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "aabbccdd").unwrap();
    let spec = Spec::from_fn(file.path().to_owned(), |path| {
        let mut holder = holding(File::open(path).unwrap());
        holder.read();
        holder
    });
    let pool = fresh(spec.clone().template(), 2).spawn().unwrap();
    let origin = spec.spawn().unwrap();
    drop(file);
    assert!((0..5).all(|_| pool.read().unwrap() == "bb"));

    let branch = origin.handle().fork();
    assert_eq!([origin.read().unwrap(), origin.read().unwrap()], ["bb", "cc"]);
    assert_eq!(branch.recv().unwrap().read().unwrap(), "bb");
}

#[test]
fn forks_append_to_one_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let open = |path| holding(File::options().append(true).open::<PathBuf>(path).unwrap());
    let pool = fresh(Spec::from_fn(file.path().to_owned(), open).template(), 1).spawn().unwrap();
    for text in ["a", "b", "c"] {
        pool.write(text).unwrap();
    }
    assert_eq!(fs::read_to_string(&file).unwrap(), "abc");
}

#[test]
fn what_is_harmless_or_has_ended_is_no_obstacle() {
    let builders: [fn(()) -> Holder; 6] = [
        |()| {
            drop(procworker::TimeoutGuard::new(PATIENCE));
            holding(0)
        },
        |()| holding(Shared::<u8>::zeroed(1).unwrap()),
        |()| holding(File::open("/dev/urandom").unwrap()),
        |()| holding(fs::read_dir("/").unwrap()),
        |()| holding(std::thread::scope(|scope| scope.spawn(|| 0).thread().id())),
        |()| holding(procworker::spawn(1, |n: u8| n).unwrap().join().unwrap()),
    ];
    for build in builders {
        let holder = Spec::from_fn((), build).template().spawn().unwrap();
        holder.handle().fork().recv().unwrap().descriptors().unwrap();
    }
}

#[test]
fn what_a_fork_would_break_is_named_by_a_template_and_by_a_worker() {
    let file = tempfile::NamedTempFile::with_prefix("being-written").unwrap();
    let path = file.path().to_owned();
    let named = |()| holding(std::thread::Builder::new().name("poller".into()).spawn(forever));
    let mapped = |()| {
        let file = tempfile::tempfile().unwrap();
        file.set_len(4096).unwrap();
        // SAFETY: no other process has the file.
        holding(unsafe { memmap2::MmapMut::map_mut(&file) }.unwrap())
    };
    let lent = ModelProxy::load(Counts::new()).spawn().unwrap();
    let cases = [
        (Spec::from_fn((), named), "thread, named `poller`"),
        (Spec::from_fn(path, |path| holding(File::create(path).unwrap())), "being-written"),
        (Spec::from_fn((), |()| holding(UnixStream::pair().unwrap())), "socket:"),
        (Spec::from_fn((), mapped), "a shared mapping of /"),
        (Spec::from_fn(Fd(gate().0), holding), "pipe:"),
        (Spec::from_fn(channel::<u8>().unwrap().0, holding), "a channel's end"),
        (Spec::from_fn(lent, holding), "a proxy that was passed to it"),
        (
            Spec::from_fn((), |()| holding(ModelProxy::load(Counts::new()).spawn().unwrap())),
            "the proxy of a worker",
        ),
    ];
    for (spec, words) in cases {
        expect(spec.clone().template().spawn(), ErrorKind::Config, words);
        let origin = spec.spawn().unwrap();
        expect(origin.handle().fork().recv(), ErrorKind::Config, words);
        origin.descriptors().unwrap();
    }
}

#[test]
fn a_fork_has_no_descriptor_of_its_origin_or_of_its_siblings() {
    let spec = Spec::from_fn((), holding);
    let ordinary = spec.spawn().unwrap();
    let expected = ordinary.descriptors().unwrap();
    let pool = spec.template().pool(4).spawn().unwrap();
    let pins = [(); 4].map(|()| pool.handle().pinned().recv().unwrap());
    let branch = ordinary.handle().fork().recv().unwrap().handle().fork().recv().unwrap();
    for fork in pins.iter().chain([&branch, &ordinary]) {
        assert_eq!(fork.descriptors().unwrap(), expected);
        let maps =
            fs::read_to_string(format!("/proc/{}/maps", fork.handle().pid().unwrap())).unwrap();
        assert_eq!(maps.matches("memfd:procworker").count(), 1);
    }
}

#[test]
fn the_fork_handlers_of_c_libraries_run() {
    extern "C" fn note() {
        FORK_HANDLERS_RUN.fetch_add(1, SeqCst);
    }
    // SAFETY: the handler only adds to an atomic.
    let spec =
        Spec::from_fn((), |()| holding(unsafe { libc::pthread_atfork(None, None, Some(note)) }));
    assert_eq!(spec.clone().template().spawn().unwrap().fork_handlers_run().unwrap(), 1);
    let branch = spec.spawn().unwrap().handle().fork().recv().unwrap();
    assert!(branch.fork_handlers_run().unwrap() > 0);
}

#[worker]
struct Connection {
    socket: UnixStream,
    drops: Sender<u32>,
    fails: bool,
}

#[worker]
impl Connection {
    pub fn open(drops: Sender<u32>, fails: bool) -> Self {
        Self { socket: UnixStream::pair().unwrap().0, drops, fails }
    }

    #[worker(after_fork, owns_resources)]
    fn reconnect(&mut self) -> std::io::Result<()> {
        if self.fails {
            return Err(std::io::Error::other("refused"));
        }
        self.socket = UnixStream::pair()?.0;
        Ok(())
    }

    pub fn process(&self) -> u32 {
        std::process::id()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.drops.send(std::process::id()).unwrap();
    }
}

#[test]
fn forks_that_own_their_resources_are_not_checked_and_run_drop_before_their_template() {
    let (sender, drops) = channel().unwrap();
    let connection = ConnectionProxy::open(sender, false).template().spawn().unwrap();
    let fork = connection.process().unwrap();
    drop(connection);
    let drops = Vec::from_iter(drops.try_iter());
    assert!(drops.len() == 2 && drops[0] == fork, "{drops:?}");
}

#[test]
fn a_fork_whose_hook_fails_runs_no_drop() {
    let (sender, drops) = channel().unwrap();
    let spec = ConnectionProxy::open(sender, true).template();
    let error = expect(spec.spawn(), ErrorKind::Failed, "in `after_fork`: refused");
    let drops = Vec::from_iter(drops.try_iter());
    assert!(drops.len() == 1 && Some(drops[0]) != error.pid(), "{drops:?}");
}
