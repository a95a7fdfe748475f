//! What a worker can and cannot do. The same worker with no sandbox shows that each attempt would succeed.

use crate::probe::*;
use procworker::{Fd, Sandbox, Spec, worker};
use procworker_tests::*;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
use std::process::{self, Command};
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::time::SystemTime;

/// A folder with `secret`, `socket`, `read/note`, `read/link` and `write/`, and a port that listens.
struct Scene {
    aim: Aim,
    _kept: (tempfile::TempDir, TcpListener, UnixListener),
}

impl Scene {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let at = |name| folder.path().join(name);
        fs::create_dir(at("read")).unwrap();
        fs::create_dir(at("write")).unwrap();
        fs::write(at("secret"), "secret").unwrap();
        fs::write(at("read/note"), "note").unwrap();
        symlink(at("secret"), at("read/link")).unwrap();
        let socket = UnixListener::bind(at("socket")).unwrap();
        let port = TcpListener::bind("127.0.0.1:0").unwrap();
        let aim = Aim {
            folder: folder.path().into(),
            port: port.local_addr().unwrap().port(),
            pid: process::id() as i32,
        };
        Self { aim, _kept: (folder, port, socket) }
    }

    /// With all of Landlock, and with each version that has lacked something.
    fn sandboxes(&self) -> Vec<Spec<Probe>> {
        let folder = &self.aim.folder;
        let sandbox = Sandbox::new().read(folder.join("read")).write(folder.join("write"));
        let older = [1, 2, 4].map(|version| sandbox.clone().__landlock_abi(version));
        let all = older.into_iter().chain([sandbox]);
        all.flat_map(|sandbox| both_ways(ProbeProxy::new().sandbox(sandbox))).collect()
    }
}

fn assert_only_the_unconfined_can(deeds: &[(&str, Deed)]) {
    let scene = Scene::new();
    for spec in scene.sandboxes() {
        let probe = spec.spawn().unwrap();
        for (what, deed) in deeds {
            assert!(!probe.can(*deed, &scene.aim), "it can {what}");
        }
    }
    assert_eq!(fs::read_to_string(scene.aim.folder.join("read/note")).unwrap(), "note");
    for (what, deed) in deeds {
        assert!(
            ProbeProxy::new().spawn().unwrap().can(*deed, &Scene::new().aim),
            "nobody can {what}"
        );
    }
}

fn open_with(aim: &Aim, name: &str, flags: i32) -> bool {
    let path = std::ffi::CString::new(aim.folder.join(name).to_str().unwrap()).unwrap();
    // SAFETY: the path ends with a NUL.
    succeeds(unsafe { libc::open(path.as_ptr(), flags) })
}

#[test]
fn it_computes_and_uses_what_it_is_granted() {
    let deeds: [(&str, Deed); 8] = [
        ("allocate", |_| vec![1u8; 64 << 20].iter().all(|byte| *byte == 1)),
        ("start a thread", |_| std::thread::spawn(|| true).join().unwrap()),
        ("read the clock", |_| SystemTime::now() > SystemTime::UNIX_EPOCH),
        ("read random numbers", |_| File::open("/dev/urandom").unwrap().read(&mut [0; 8]).is_ok()),
        ("print", |_| writeln!(std::io::stderr()).is_ok()),
        ("read", |aim| fs::read_to_string(aim.folder.join("read/note")).unwrap() == "note"),
        ("list", |aim| fs::read_dir(aim.folder.join("read")).unwrap().count() == 2),
        ("write", |aim| {
            let folder = aim.folder.join("write/new");
            fs::create_dir(&folder).unwrap();
            fs::write(folder.join("one"), "first").unwrap();
            fs::write(folder.join("one"), "text").unwrap();
            fs::rename(folder.join("one"), folder.join("two")).unwrap();
            fs::read(folder.join("two")).unwrap() == b"text" && fs::remove_dir_all(folder).is_ok()
        }),
    ];
    let scene = Scene::new();
    for spec in scene.sandboxes() {
        let probe = spec.spawn().unwrap();
        for (what, deed) in deeds {
            assert!(probe.can(deed, &scene.aim), "it cannot {what}");
        }
    }
}

#[test]
fn it_opens_and_lists_no_other_file() {
    assert_only_the_unconfined_can(&[
        ("read", |aim| fs::read(aim.folder.join("secret")).is_ok()),
        ("read on a thread", |aim| {
            std::thread::spawn(move || fs::read(aim.folder.join("secret")).is_ok()).join().unwrap()
        }),
        ("follow a link", |aim| fs::read(aim.folder.join("read/link")).is_ok()),
        ("go up", |aim| fs::read(aim.folder.join("read/../secret")).is_ok()),
        ("list", |aim| fs::read_dir(aim.folder).is_ok()),
        ("open for neither", |aim| open_with(&aim, "secret", 3)),
        ("open a path", |aim| open_with(&aim, "secret", libc::O_PATH)),
        ("link a file in", |aim| {
            fs::hard_link(aim.folder.join("secret"), aim.folder.join("write/in")).is_ok()
        }),
        ("move a file in", |aim| {
            fs::rename(aim.folder.join("secret"), aim.folder.join("write/in")).is_ok()
        }),
    ]);
}

#[test]
fn it_changes_no_file_that_it_may_only_read() {
    fn note(aim: &Aim) -> File {
        File::open(aim.folder.join("read/note")).unwrap()
    }
    assert_only_the_unconfined_can(&[
        ("write", |aim| fs::write(aim.folder.join("read/note"), "changed").is_ok()),
        ("create", |aim| fs::write(aim.folder.join("read/other"), "").is_ok()),
        ("remove", |aim| fs::remove_file(aim.folder.join("read/note")).is_ok()),
        ("truncate as it opens", |aim| {
            open_with(&aim, "read/note", libc::O_RDONLY | libc::O_TRUNC)
        }),
        ("truncate", |aim| {
            let path =
                std::ffi::CString::new(aim.folder.join("read/note").to_str().unwrap()).unwrap();
            // SAFETY: the path ends with a NUL.
            succeeds(unsafe { libc::truncate(path.as_ptr(), 0) })
        }),
        ("open it anew for writing", |aim| {
            let note = note(&aim);
            File::options().write(true).open(format!("/proc/self/fd/{}", note.as_raw_fd())).is_ok()
        }),
        ("change its mode", |aim| {
            note(&aim).set_permissions(fs::Permissions::from_mode(0o666)).is_ok()
        }),
        ("change its time", |aim| note(&aim).set_modified(SystemTime::UNIX_EPOCH).is_ok()),
        ("leave a link", |aim| {
            symlink(aim.folder.join("secret"), aim.folder.join("write/link")).is_ok()
        }),
    ]);
}

#[test]
fn it_reaches_no_network_and_starts_no_process() {
    assert_only_the_unconfined_can(&[
        ("connect", |aim| TcpStream::connect(("127.0.0.1", aim.port)).is_ok()),
        ("bind", |_| UdpSocket::bind("127.0.0.1:0").is_ok()),
        ("connect to a file", |aim| UnixStream::connect(aim.folder.join("socket")).is_ok()),
        ("make sockets for datagrams", |_| UnixDatagram::pair().is_ok()),
        ("make a pair of sockets", |_| UnixStream::pair().is_ok()),
        // SAFETY: the call takes an integer.
        ("make an epoll", |_| succeeds(unsafe { libc::epoll_create1(0) })),
        ("run a program", |_| Command::new("/bin/true").status().is_ok()),
        // SAFETY: the child makes one system call.
        ("fork", |_| unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::_exit(0)
            }
            child > 0
        }),
        ("spawn a worker", |_| ProbeProxy::new().spawn().is_ok()),
    ]);
}

#[test]
fn it_touches_no_other_process_and_stays_in_its_group() {
    assert_only_the_unconfined_can(&[
        // SAFETY: this and the calls below take integers, or fill in a live value. No signal is sent.
        ("signal", |aim| succeeds(unsafe { libc::kill(aim.pid, 0) })),
        ("signal a thread", |aim| {
            // SAFETY: as above.
            succeeds(unsafe { libc::syscall(libc::SYS_tgkill, aim.pid, aim.pid, 0) })
        }),
        ("own a descriptor's signal", |aim| {
            // SAFETY: as above.
            succeeds(unsafe { libc::fcntl(0, libc::F_SETOWN, aim.pid) })
        }),
        // SAFETY: as above.
        ("get a pidfd", |aim| succeeds(unsafe { libc::syscall(libc::SYS_pidfd_open, aim.pid, 0) })),
        // SAFETY: as above.
        ("see to its limits", |aim| unsafe {
            let mut limit = std::mem::zeroed();
            succeeds(libc::prlimit(aim.pid, libc::RLIMIT_NOFILE, std::ptr::null(), &mut limit))
        }),
        // SAFETY: as above.
        ("leave its group", |aim| succeeds(unsafe { libc::setpgid(0, libc::getpgid(aim.pid)) })),
        ("read its variables", |aim| fs::read(format!("/proc/{}/environ", aim.pid)).is_ok()),
        ("find its descriptors", |aim| fs::read_link(format!("/proc/{}/fd/0", aim.pid)).is_ok()),
    ]);
}

#[test]
fn it_has_none_of_the_calls_that_trace_or_go_around_a_filter() {
    let probe = confined().spawn().unwrap();
    let all_are_refused = |_| {
        use libc::*;
        let calls = [
            SYS_ptrace,
            SYS_process_vm_readv,
            SYS_io_uring_setup,
            SYS_unshare,
            SYS_setsid,
            SYS_execve,
        ];
        // SAFETY: with these arguments each of them could only fail.
        calls.into_iter().all(|number| is_refused(unsafe { syscall(number, -1, 0, 0, 0, 0, -1) }))
    };
    assert!(probe.attempt(all_are_refused).unwrap());
    assert!(!ProbeProxy::new().spawn().unwrap().attempt(all_are_refused).unwrap());
}

#[test]
fn a_fork_reaches_neither_its_template_nor_its_siblings() {
    let reaches: Deed = |aim| {
        // SAFETY: the call takes integers, and sends no signal.
        succeeds(unsafe { libc::kill(aim.pid, 0) })
            || fs::read_link(format!("/proc/{}/fd/1", aim.pid)).is_ok()
    };
    for (spec, expected) in [(confined(), false), (ProbeProxy::new(), true)] {
        let pool = spec.template().pool(2).spawn().unwrap();
        let forks = [(); 2].map(|()| pool.handle().pinned().recv().unwrap());
        let sibling = forks[1].handle().pid().unwrap();
        let template = status_field(format!("/proc/{sibling}"), "PPid").parse().unwrap();
        for pid in [sibling as i32, template] {
            assert_eq!(forks[0].can(reaches, &Aim { pid, ..Aim::default() }), expected);
        }
    }
}

#[test]
fn a_template_forks_only_when_it_is_asked_to_and_a_fork_of_its_own_cannot_leave_its_group() {
    let (hearer, teller) = gate();
    let spec = Spec::from_fn(Fd(teller), |teller| {
        static TELLER: AtomicI32 = AtomicI32::new(0);
        /// It runs in the template just before each fork, and uses the second try.
        extern "C" fn fork_another() {
            // SAFETY: the child makes only system calls.
            unsafe {
                if libc::syscall(libc::SYS_clone, libc::SIGCHLD, 0, 0, 0, 0) == 0 {
                    let news = [libc::getpid(), libc::setpgid(0, 0)];
                    libc::write(TELLER.load(SeqCst), news.as_ptr().cast(), size_of_val(&news));
                    libc::sleep(600);
                    libc::_exit(0);
                }
            }
        }
        TELLER.store(teller.0.into_raw_fd(), SeqCst);
        // SAFETY: the refused call has no effect, and the handler is a function for good.
        unsafe {
            assert!(is_refused(libc::fork().into()));
            libc::pthread_atfork(Some(fork_another), None, None);
        }
        Owner
    });
    let owner = spec.sandbox(Sandbox::new()).template().spawn().unwrap();
    let mut news = [0; 2];
    (&hearer).read_exact(bytemuck::bytes_of_mut(&mut news)).unwrap();
    let [stray, has_left]: [i32; 2] = news;
    assert_eq!(has_left, -1);
    drop(owner);
    eventually("it has ended with its template", || ended(stray as u32));
}

#[worker]
struct Owner;

#[worker]
impl Owner {
    pub fn rest(&self) {}

    #[worker(after_fork, owns_resources)]
    fn begin(&mut self) {}
}

#[test]
fn it_has_no_capability_no_terminal_and_no_variable_but_the_specs() {
    for spec in both_ways(confined().env("MODE", "strict")) {
        let probe = spec.spawn().unwrap().handle().pinned().recv().unwrap();
        let process = format!("/proc/{}", probe.handle().pid().unwrap());
        for set in ["CapEff", "CapPrm", "CapAmb"] {
            assert_eq!(status_field(&process, set), "0000000000000000");
        }
        for stream in 1..=2 {
            assert!(
                fs::read_link(format!("{process}/fd/{stream}"))
                    .unwrap()
                    .to_str()
                    .unwrap()
                    .starts_with("pipe:")
            );
        }
        let is_bare = |_| {
            let terminal = File::options().read(true).custom_flags(libc::O_NOCTTY).open("/dev/tty");
            let is_denied =
                terminal.is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied);
            is_denied && Vec::from_iter(std::env::vars()) == [("MODE".into(), "strict".into())]
        };
        assert!(probe.attempt(is_bare).unwrap());
    }
}

#[test]
fn the_constructor_is_confined_and_uses_the_socket_that_it_is_given() {
    let scene = Scene::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let args = (scene.aim.folder.join("secret"), Fd(listener));
    let spec = Spec::from_fn(args, |(secret, listener)| {
        let mut stream = listener.accept().unwrap().0;
        stream.set_nodelay(true).unwrap();
        assert!(UnixStream::pair().is_ok() && UnixDatagram::pair().is_err());
        write!(stream, "{}", fs::read(secret).is_ok()).unwrap();
        Probe
    });
    spec.sandbox(Sandbox::new()).spawn().unwrap();
    assert_eq!(std::io::read_to_string(&mut client).unwrap(), "false");
}

#[test]
fn allow_syscalls_lets_a_call_through() {
    let connects: Deed = |aim| TcpStream::connect(("127.0.0.1", aim.port)).is_ok();
    let sandbox = Sandbox::new().allow_syscalls([libc::SYS_socket, libc::SYS_connect]);
    assert!(ProbeProxy::new().sandbox(sandbox).spawn().unwrap().can(connects, &Scene::new().aim));
}

#[test]
fn it_ends_with_its_parent_although_it_has_closed_its_lifeline() {
    let (sender, pids) = procworker::channel().unwrap();
    let parent = procworker::spawn(sender, |sender| {
        let probes = both_ways(confined())
            .map(|spec| spec.spawn().unwrap().handle().pinned().recv().unwrap());
        let close_pipes = |_| {
            let is_pipe = |fd| {
                fs::read_link(format!("/proc/self/fd/{fd}"))
                    .is_ok_and(|to| to.to_str().unwrap().starts_with("pipe:"))
            };
            let pipes = Vec::from_iter((3..64).filter(|fd| is_pipe(*fd)));
            // SAFETY: nothing reads from the lifeline, or drops it.
            pipes.len() == 1 && unsafe { libc::close(pipes[0]) } == 0
        };
        for probe in &probes {
            assert!(probe.attempt(close_pipes).unwrap());
            let pid = probe.handle().pid().unwrap();
            freeze(pid);
            sender.send(pid).unwrap();
        }
        forever() as ()
    });
    let parent = parent.unwrap();
    let workers = [pids.recv_timeout(PATIENCE).unwrap(), pids.recv_timeout(PATIENCE).unwrap()];
    kill(parent.pid().unwrap());
    eventually("both have ended", || workers.into_iter().all(ended));
}
