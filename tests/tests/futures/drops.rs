//! What is dropped on the monitor's thread, as a waker's last owner, holds up no time limit.

use procworker::vec_env::{Environment, Fallible, Space, Step, VecEnv};
use procworker::{Cluster, ErrorKind, Fd, Member, worker};
use procworker_tests::*;
use std::io::PipeReader;
use std::pin::pin;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

#[worker]
struct Idler;

#[worker]
impl Idler {
    pub fn new() -> Self {
        Self
    }

    pub fn hold(&self, gate: Fd<PipeReader>) {
        pass(gate.0);
    }

    pub fn hang(&self) {
        forever();
    }

    pub fn process(&self) -> u32 {
        std::process::id()
    }
}

impl Environment for Idler {
    type Element = u8;
    type Action = u8;
    type Info = ();

    fn observation_space(&self) -> Space {
        Space::bounded(&[1], 0.0, 1.0)
    }

    fn action_space(&self) -> Space {
        Space::discrete(1)
    }

    fn reset(&mut self, _: Option<u64>, _: &mut [u8]) -> Fallible<()> {
        Ok(())
    }

    fn step(&mut self, _: &u8, _: &mut [u8]) -> Fallible<Step<()>> {
        forever()
    }
}

/// Drops its value when it is woken, and then sends the name of the thread.
struct Dropper<T>(Mutex<Option<T>>, mpsc::Sender<Option<String>>);

impl<T> Wake for Dropper<T> {
    fn wake(self: Arc<Self>) {
        drop(self.0.lock().unwrap().take());
        _ = self.1.send(std::thread::current().name().map(Into::into));
    }
}

/// Less than the 30 s for which a host waits for its workers.
const SOON: Duration = Duration::from_secs(25);

/// Drops `value` on the monitor, which must go on to enforce a limit and to reap `process`.
fn drop_on_the_monitor<T: Send + 'static>(value: T, process: u32) {
    let idler = IdlerProxy::new().spawn().unwrap();
    let (held, release) = gate();
    let (sender, dropped) = mpsc::channel();
    let waker = Waker::from(Arc::new(Dropper(Mutex::new(Some(value)), sender)));
    let mut call = pin!(idler.send().hold(Fd(held)));
    assert!(call.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    drop(release);
    assert_eq!(dropped.recv_timeout(SOON).unwrap().as_deref(), Some("procworker"));
    assert_eq!(idler.with_timeout(ms(10)).hang().unwrap_err().kind(), ErrorKind::Timeout);
    eventually("its process is gone", || reaped(process));
}

#[test]
fn a_clusters_run_may_be_dropped_on_the_monitor() {
    let run = Cluster::new().role("chief", 1).spawn((), |_: Member<()>, ()| forever()).unwrap();
    let member = run.pid("chief", 0).unwrap();
    drop_on_the_monitor::<procworker::Run<()>>(run, member);
}

#[test]
fn busy_environments_may_be_dropped_on_the_monitor() {
    let mut envs = VecEnv::new(2, (), |_, ()| Idler).spawn().unwrap();
    envs.reset(None).unwrap();
    envs.send(&[0], &[0]).unwrap();
    let process = envs.pid(0).unwrap();
    drop_on_the_monitor(envs, process);
}

#[cfg(feature = "net")]
mod net {
    use super::*;
    use procworker::net::{Host, HostHandle, Network, Remote};

    fn host_with_a_worker() -> (HostHandle, Remote, IdlerProxy) {
        let host = Host::new(Network::new().listen("tcp://127.0.0.1:0")).offer::<Idler>();
        let host = host.start().unwrap();
        let remote = Remote::connect(Network::new().connect(&host.endpoints()[0])).unwrap();
        let idler = IdlerProxy::new().on(&remote).spawn().unwrap();
        (host, remote, idler)
    }

    #[test]
    fn a_host_may_be_dropped_on_the_monitor() {
        let (host, _remote, idler) = host_with_a_worker();
        drop_on_the_monitor(host, idler.process().unwrap());
        idler.process().unwrap_err();
    }

    #[test]
    fn a_remote_and_its_worker_may_be_dropped_on_the_monitor() {
        let (_host, remote, idler) = host_with_a_worker();
        let process = idler.process().unwrap();
        drop_on_the_monitor((remote, idler), process);
    }

    #[test]
    fn elsewhere_a_hosts_drop_returns_once_its_workers_are_gone() {
        let (host, _remote, idler) = host_with_a_worker();
        let process = idler.process().unwrap();
        drop(host);
        assert!(ended(process));
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn a_fork_may_drop_a_host_and_a_remote_which_go_on_serving() {
        isolated(|()| {
            let (host, remote, idler) = host_with_a_worker();
            // SAFETY: the fork only drops what it has inherited, and never returns.
            let fork = unsafe { libc::fork() };
            if fork == 0 {
                let dropping = std::panic::AssertUnwindSafe(|| drop((host, remote)));
                // SAFETY: both calls take an integer.
                unsafe {
                    libc::alarm(SOON.as_secs() as u32);
                    libc::_exit(std::panic::catch_unwind(dropping).is_err().into());
                }
            }
            let mut status = 0;
            // SAFETY: the status is writable.
            assert_eq!((unsafe { libc::waitpid(fork, &mut status, 0) }, status), (fork, 0));
            idler.process().unwrap();
        });
    }
}
