//! Placement, and hosts, clients and links that fail.

use crate::support::*;
use procworker::net::{Host, Network, Parallel, Remote};
use procworker::{ErrorKind, Restart, Supervisor, Task};
use procworker_tests::*;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

/// One worker for each of `hosts`, in their order.
fn one_each(remote: &Remote, hosts: &[ServerProxy; 2]) -> [EnvProxy; 2] {
    let mut envs = [0, 0].map(|n| EnvProxy::new(n).on(remote).spawn().unwrap());
    envs.sort_by_cached_key(|env| env.parent().unwrap() != pid(&hosts[0]));
    assert_eq!(envs.each_ref().map(|env| env.parent().unwrap()), hosts.each_ref().map(pid));
    envs
}

/// A host in a process of its own, and its endpoint.
fn host_with_lease(lease: Duration) -> (Task<()>, String) {
    let (report, endpoint) = procworker::channel().unwrap();
    let host = procworker::spawn((report, lease), |(report, lease)| {
        let network = Network::new().listen(ANY_PORT).lease(lease);
        let host = Host::new(network).offer::<Env>().start().unwrap();
        report.send(host.endpoints().concat()).unwrap();
        host.wait();
    });
    (host.unwrap(), endpoint.recv().unwrap())
}

/// Freezes the first host with much data on its way there, and calls the second all the while.
fn freeze_one_of_two(remote: &Remote, hosts: &[ServerProxy; 2]) {
    let [frozen, healthy] = one_each(remote, hosts);
    freeze(pid(&hosts[0]));
    let large = frozen.send().length(&vec![1; 8 << 20]);
    let behind = frozen.send().step();
    // The link is closed after the calls have failed, and that must not stall anybody either.
    let mut after = 0;
    while after < 100 {
        healthy.send().nap(ms(10)).recv_timeout(LEASE).unwrap();
        after += usize::from(large.is_ready());
    }
    let error = expect(large.recv(), ErrorKind::Unreachable, "Env became unreachable in `length`");
    assert!(error.state_lost());
    expect(behind.recv(), ErrorKind::Unreachable, "");
    hosts[0].handle().kill();
}

#[test]
fn workers_go_to_the_least_loaded_host() {
    let hosts = [host(), host()];
    let first = connect(&hosts[..1]);
    let both = connect(&hosts);
    let _others = Supervisor::spawn(vec![EnvProxy::new(0).on(&first); 2]).unwrap();
    eventually("the load is known", || both.hosts().iter().any(|host| host.workers == 2));
    let envs = Supervisor::spawn(vec![EnvProxy::new(0).on(&both); 4]).unwrap();
    let parents = envs.all().parent().unwrap();
    let count = |host| parents.iter().filter(|&&parent| parent == pid(host)).count();
    assert_eq!(hosts.each_ref().map(count), [1, 3]);
}

#[test]
fn a_restart_after_a_killed_host_lands_on_another() {
    let hosts = [host(), host()];
    let env = EnvProxy::new(0).on(&connect(&hosts)).restart(Restart::on_crash()).spawn().unwrap();
    let worker = env.process().unwrap();
    let parent = env.parent().unwrap();
    let hung = env.send().hang();
    let behind = env.send().step();
    kill(parent);
    assert!(expect(hung.recv(), ErrorKind::Unreachable, "").may_have_run());
    // The host had it, and nobody can tell how far it got.
    assert!(expect(behind.recv(), ErrorKind::Unreachable, "").may_have_run());
    assert_ne!(env.parent().unwrap(), parent);
    assert_eq!(env.step().unwrap(), 1);
    eventually("the first worker ends", || ended(worker));
}

#[test]
fn a_frozen_host_fails_its_own_calls_and_stalls_no_others() {
    let hosts = [host(), host()];
    freeze_one_of_two(&connect(&hosts), &hosts);
}

#[test]
fn hosts_are_reached_through_a_router_and_fail_alone_there_too() {
    let router = ServerProxy::router().spawn().unwrap();
    let behind = || ServerProxy::host(router.endpoint().unwrap(), true).spawn().unwrap();
    let hosts = [behind(), behind()];
    let remote = connect([&router]);
    eventually("both hosts are known", || remote.hosts().len() == 2);
    freeze_one_of_two(&remote, &hosts);

    let env = EnvProxy::new(0).on(&remote).spawn().unwrap();
    assert_eq!(env.zeros(4 << 20).unwrap().len(), 4 << 20);
    router.handle().kill();
    expect(env.step(), ErrorKind::Unreachable, "");
}

#[test]
fn the_callers_own_lease_counts_and_a_long_call_is_no_silence() {
    let (host, endpoint) = host_with_lease(10 * PATIENCE);
    let remote = Remote::connect(network().connect(endpoint)).unwrap();
    let env = EnvProxy::new(0).on(&remote).spawn().unwrap();
    env.nap(LEASE + ms(500)).unwrap();
    freeze(host.pid().unwrap());
    expect(env.send().step().recv_timeout(PATIENCE), ErrorKind::Unreachable, "for 2s");
}

#[test]
fn a_slow_host_has_time_to_name_a_stack_and_a_frozen_worker_is_told_apart() {
    let (host, endpoint) = host_with_lease(PATIENCE);
    let host_pid = host.pid().unwrap();
    let network = Network::new().connect(endpoint).lease(PATIENCE);
    let env = EnvProxy::new(0).on(&Remote::connect(network).unwrap()).spawn().unwrap();
    let worker = env.process().unwrap();

    freeze(host_pid);
    std::thread::scope(|scope| {
        let stack = scope.spawn(|| env.handle().stack_trace());
        // This is longer than a local worker has for its stack.
        std::thread::sleep(ms(2500));
        thaw(host_pid);
        assert!(stack.join().unwrap().unwrap().contains("serve"));
    });

    freeze(worker);
    expect(env.handle().stack_trace(), ErrorKind::Timeout, "frozen");
    env.handle().kill();
}

#[test]
fn a_call_is_not_run_again_when_its_host_comes_back() {
    let host = host();
    let scratch = Scratch::new();
    let remote = connect([&host]);
    let env = EnvProxy::with_diary(scratch.diary()).on(&remote).spawn().unwrap();
    let worker = env.process().unwrap();
    freeze(pid(&host));
    assert!(expect(env.step(), ErrorKind::Unreachable, "").may_have_run());
    expect(env.handle().restart(), ErrorKind::Unreachable, "no host");
    thaw(pid(&host));
    eventually("the old worker is stopped", || ended(worker));
    eventually("the host is back", || env.handle().restart().is_ok());
    assert_eq!(env.steps().unwrap(), 0);
    assert!(scratch.read_diary().matches("step").count() <= 1);
}

#[test]
fn a_lost_clients_workers_are_stopped() {
    let host = Host::new(network().listen(ANY_PORT)).offer::<Env>().start().unwrap();
    for loss in [libc::SIGKILL, libc::SIGSTOP] {
        let (report, worker) = procworker::channel().unwrap();
        let client =
            procworker::spawn((host.endpoints().concat(), report), |(endpoint, report)| {
                let remote = Remote::connect(network().connect(endpoint)).unwrap();
                let env = EnvProxy::new(0).on(&remote).spawn().unwrap();
                report.send(env.process().unwrap()).unwrap();
                env.hang().unwrap();
            });
        let worker = worker.recv_timeout(PATIENCE).unwrap();
        assert_eq!(host.workers(), 1);
        signal(client.as_ref().unwrap().pid().unwrap(), loss);
        eventually("its worker is stopped", || ended(worker) && host.workers() == 0);
    }
}

#[test]
fn dropping_a_host_ends_its_workers_and_frees_its_endpoint() {
    let scratch = Scratch::new();
    let endpoint = format!("ipc://{}/host", scratch.0.display());
    let start = || Host::new(network().listen(&endpoint)).offer::<Env>().start();
    let host = start().unwrap();
    expect(start(), ErrorKind::Config, "cannot listen");
    let remote = Remote::connect(network().connect(&endpoint)).unwrap();
    let env = EnvProxy::new(0).on(&remote).spawn().unwrap();
    let worker = env.process().unwrap();
    let hung = env.send().hang();
    drop(host);
    assert!(ended(worker));
    assert_eq!(std::fs::read_dir(&scratch.0).unwrap().count(), 0);
    expect(hung.recv(), ErrorKind::Unreachable, "");

    let _host = start().unwrap();
    eventually("the new host is found", || env.handle().restart().is_ok());
}

#[test]
fn a_host_may_be_the_one_that_dials() {
    let scratch = Scratch::new();
    let endpoint = format!("ipc://{}/remote", scratch.0.display());
    let remote = Remote::connect(network().listen(&endpoint)).unwrap();
    let spec = EnvProxy::new(0).on(&remote);
    expect(spec.spawn(), ErrorKind::Unreachable, "no host has answered");
    let _host = Host::new(network().connect(&endpoint)).offer::<Env>().start().unwrap();
    eventually("the host is known", || remote.hosts().len() == 1);
    assert_eq!(spec.spawn().unwrap().step().unwrap(), 1);
}

#[test]
fn no_connection_lingers_when_it_is_closed() {
    procworker_tests::isolated(|()| {
        let host = Host::new(network().listen(ANY_PORT)).offer::<Env>().start().unwrap();
        let _remote = Remote::connect(network().connect(&host.endpoints()[0])).unwrap();
        let option = |fd, name| {
            let mut value = 0i32;
            let mut size = 4;
            // SAFETY: the kernel writes at most `size` bytes, the option's first field.
            unsafe {
                libc::getsockopt(fd, libc::SOL_SOCKET, name, (&raw mut value).cast(), &mut size)
            };
            value
        };
        let sockets = (0..1024).filter(|&fd| option(fd, libc::SO_PROTOCOL) == libc::IPPROTO_TCP);
        // The listener and the two ends.
        assert_eq!(sockets.map(|fd| option(fd, libc::SO_LINGER)).collect::<Vec<_>>(), [0; 3]);
    });
}

#[test]
fn everything_works_inside_any_tokio_runtime() {
    use tokio::runtime::Builder;
    for mut builder in [Builder::new_current_thread(), Builder::new_multi_thread()] {
        let runtime = builder.build().unwrap();
        let task = runtime.spawn(async {
            let host = Host::new(network().listen(ANY_PORT)).offer::<Env>().start().unwrap();
            let remote = Remote::connect(network().connect(&host.endpoints()[0])).unwrap();
            let env = EnvProxy::new(0).on(&remote).start().await.unwrap();
            let attached = Parallel::new(1).run((), |node, ()| {
                let group = Parallel::new(1).attach_to([node.endpoint()]);
                node.ready().unwrap();
                group.run((), |node, ()| node.broadcast("any", &1).is_ok()).unwrap()
            });
            (env.step().unwrap(), env.send().step().await.unwrap(), attached.unwrap())
        });
        assert_eq!(runtime.block_on(task).unwrap(), (1, 2, vec![vec![true]]));
    }
}

/// Two network namespaces, joined by a pair of virtual interfaces.
struct Namespaces([String; 2]);

impl Namespaces {
    fn new() -> Option<Self> {
        let names = Self([0, 1].map(|side| format!("procworker-{}-{side}", std::process::id())));
        let add = |name| Command::new("ip").args(["netns", "add", name]).output();
        if !names.0.iter().all(|name| add(name).is_ok_and(|output| output.status.success())) {
            return None;
        }
        names.ip(0, &format!("link add wire type veth peer name wire netns {}", names.0[1]));
        for side in 0..2 {
            names.ip(side, &format!("address add 192.0.2.{}/24 dev wire", side + 1));
            names.ip(side, "link set wire up");
        }
        Some(names)
    }

    fn ip(&self, side: usize, words: &str) {
        run(Path::new("/"), &format!("ip -n {} {words}", self.0[side]));
    }
}

impl Drop for Namespaces {
    fn drop(&mut self) {
        for name in &self.0 {
            _ = Command::new("ip").args(["netns", "delete", name]).output();
        }
    }
}

/// Moves this thread, and those that it starts, into a namespace.
fn enter(name: &str) -> Network {
    let namespace = File::open(format!("/run/netns/{name}")).unwrap();
    // SAFETY: the call only reads an open descriptor.
    assert_eq!(unsafe { libc::setns(namespace.as_raw_fd(), libc::CLONE_NEWNET) }, 0);
    network().password("trainer", "sesame")
}

#[test]
fn a_cut_link_fails_calls_once_and_heals() {
    const ENDPOINT: &str = "tcp://192.0.2.1:7447";
    let Some(namespaces) = Namespaces::new() else {
        assert!(std::env::var_os("PROCWORKER_TEST_NETNS").is_none(), "`ip netns add` failed");
        let note =
            b"SKIPPED a_cut_link_fails_calls_once_and_heals: `ip netns add` is not allowed\n";
        // Unlike `eprintln!`, this gets past the harness.
        return std::io::Write::write_all(&mut std::io::stderr(), note).unwrap();
    };
    let (report, started) = procworker::channel().unwrap();
    let _host = procworker::spawn::<_, ()>((namespaces.0[0].clone(), report), |(name, report)| {
        let host = Host::new(enter(&name).listen(ENDPOINT)).offer::<Env>().start().unwrap();
        report.send(()).unwrap();
        host.wait();
    });
    started.recv_timeout(PATIENCE).unwrap();

    let client = procworker::spawn(namespaces.0.clone(), |[far, near]| {
        let set_link = |state| run(Path::new("/"), &format!("ip -n {far} link set wire {state}"));
        let remote = Remote::connect(enter(&near).connect(ENDPOINT));
        let scratch = Scratch::new();
        let env = EnvProxy::with_diary(scratch.diary()).on(&remote.unwrap()).spawn().unwrap();
        let worker = env.process().unwrap();

        // A cut that is shorter than the lease costs only time.
        set_link("down");
        let delayed = env.send().step();
        set_link("up");
        assert_eq!(delayed.recv().unwrap(), 1);

        set_link("down");
        assert!(expect(env.step(), ErrorKind::Unreachable, "").may_have_run());
        eventually("the host stops the worker", || ended(worker));
        set_link("up");
        eventually("the link heals", || env.handle().restart().is_ok());
        assert_eq!(env.step().unwrap(), 1);
        scratch.read_diary().matches("step").count()
    });
    assert_eq!(client.unwrap().join().unwrap(), 2);
}
