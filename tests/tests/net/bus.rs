//! Groups of nodes that broadcast to each other.

use crate::support::*;
use procworker::net::{Node, NodeId, Parallel, Protocol, Topology};
use procworker::{ErrorKind, Func, Message, Receiver, Sender, channel};
use procworker_tests::*;
use std::collections::HashMap;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;

const TOPOLOGIES: [Topology; 2] = [Topology::Mesh, Topology::Star];

/// Registers `name`, and gives what is heard under it.
fn listen<P: Message>(node: &Node, name: &str) -> impl Iterator<Item = (NodeId, P)> + use<P> {
    let (heard, inbox) = mpsc::channel();
    node.register(name, move |from, payload| _ = heard.send((from, payload)));
    std::iter::repeat_with(move || inbox.recv_timeout(PATIENCE).unwrap())
}

/// Checks that each of `others` counts to `count` in order.
fn hear_counting(heard: impl Iterator<Item = (NodeId, (u32, Vec<u8>))>, others: usize, count: u32) {
    let mut next = HashMap::new();
    for (from, (n, bytes)) in heard.take(others * count as usize) {
        assert_eq!(next.insert(from, n + 1).unwrap_or(0), n);
        assert!(bytes.last().is_none_or(|&byte| byte == n as u8));
    }
    assert_eq!(next.into_values().collect::<Vec<_>>(), vec![count; others]);
}

fn count(node: &Node, count: u32, size: usize) {
    for n in 0..count {
        node.broadcast("count", &(n, vec![n as u8; size])).unwrap();
    }
}

#[cfg(unix)]
fn directory_of(node: &Node) -> std::path::PathBuf {
    std::path::Path::new(node.endpoint().strip_prefix("ipc://").unwrap())
        .parent()
        .unwrap()
        .to_owned()
}

#[test]
fn large_messages_arrive_whole_and_in_order() {
    for (topology, protocol) in TOPOLOGIES.into_iter().zip([Protocol::Tcp, Protocol::Ipc]) {
        let group = Parallel::new(3).topology(topology).protocol(protocol);
        let indices = group.run((), |node, ()| {
            let heard = listen(&node, "count");
            node.ready().unwrap();
            count(&node, 8, 1 << 20);
            hear_counting(heard, 2, 8);
            node.id().index()
        });
        assert_eq!(indices.unwrap(), [0, 1, 2]);
    }
}

#[test]
fn a_node_that_returns_at_once_is_still_heard_and_a_hub_still_relays() {
    let heard =
        Parallel::new(3).topology(Topology::Star).run((), |node, ()| match node.id().index() {
            0 => 0,
            1 => node.broadcast("last words", &7u8).map(|()| 0).unwrap(),
            _ => {
                let mut heard = listen::<u8>(&node, "last words");
                node.ready().unwrap();
                heard.next().unwrap().1
            }
        });
    assert_eq!(heard.unwrap(), [0, 0, 7]);
}

#[test]
fn handlers_may_broadcast_and_bad_messages_deafen_nobody() {
    let answers = Parallel::new(2).run((), |node, ()| {
        let echo = node.clone();
        let mut pongs = listen::<u32>(&node, "pong");
        node.register("ping", move |_, n: u32| echo.broadcast("pong", &(100 / n)).unwrap());
        node.ready().unwrap();
        expect(node.broadcast("ping", &Func::new(|n: u8| n)), ErrorKind::Codec, "cannot cross");
        node.broadcast("ping", "no number").unwrap();
        node.broadcast("ping", &0).unwrap();
        node.broadcast("no such name", &1).unwrap();
        node.broadcast("ping", &(node.id().index() + 1)).unwrap();
        pongs.next().unwrap().1
    });
    assert_eq!(answers.unwrap(), [100, 50]);
}

#[test]
fn a_slow_node_slows_the_broadcaster_and_nobody_loses_a_message() {
    let (release, released) = channel().unwrap();
    let (report, sent) = channel().unwrap();
    let run = |node: Node, (released, report): (Receiver<()>, Sender<u32>)| {
        let heard = listen(&node, "count");
        if node.id().index() == 1 {
            node.register("stall", move |_, ()| released.recv().unwrap());
        }
        node.ready().unwrap();
        if node.id().index() > 0 {
            return hear_counting(heard, 1, 20);
        }
        node.broadcast("stall", &()).unwrap();
        for n in 0..20u32 {
            node.broadcast("count", &(n, vec![n as u8; 1 << 20])).unwrap();
            report.send(n).unwrap();
        }
    };
    let group = std::thread::spawn(move || {
        Parallel::new(3).network(network()).run((released, report), run)
    });
    for n in 0..4 {
        assert_eq!(sent.recv_timeout(PATIENCE).unwrap(), n);
    }
    // A slow handler is no silence, however long it takes.
    assert!(sent.recv_timeout(LEASE + ms(500)).is_err());
    release.send(()).unwrap();
    assert_eq!(group.join().unwrap().unwrap().len(), 3);
}

#[test]
fn a_handlers_broadcast_fails_on_a_full_queue() {
    let sent = Parallel::new(2).run(channel().unwrap(), |node, (release, released)| {
        let flooder = node.clone();
        let (report, sent) = mpsc::channel();
        node.register("stall", move |_, ()| released.recv().unwrap());
        node.register("flood", move |_, ()| {
            flooder.broadcast("stall", &()).unwrap();
            let mut outcomes = (0..).map(|n| (n, flooder.broadcast("data", &vec![0u8; 1 << 20])));
            let (n, outcome) = outcomes.find(|(_, outcome)| outcome.is_err()).unwrap();
            expect(outcome, ErrorKind::TooLarge, "could deadlock");
            release.send(()).unwrap();
            report.send(n).unwrap();
        });
        node.ready().unwrap();
        match node.id().index() {
            0 => sent.recv_timeout(PATIENCE).unwrap(),
            _ => node.broadcast("flood", &()).map(|()| 0).unwrap(),
        }
    });
    assert_eq!(sent.unwrap(), [16, 0]);
}

#[test]
fn a_new_group_hears_all_of_a_running_one_and_is_heard() {
    for (first, second) in
        TOPOLOGIES.into_iter().flat_map(|one| TOPOLOGIES.map(|other| (one, other)))
    {
        let (report, endpoint) = channel().unwrap();
        let running = std::thread::spawn(move || {
            Parallel::new(2).topology(first).run(report, |node, report: Sender<String>| {
                let heard = listen(&node, "count");
                let mut go = listen::<()>(&node, "go");
                node.ready().unwrap();
                if node.id().index() == 1 {
                    report.send(node.endpoint().to_owned()).unwrap();
                }
                go.next();
                count(&node, 50, 1);
                hear_counting(heard, 3, 50);
                node.id()
            })
        });
        let group = Parallel::new(2).topology(second).protocol(Protocol::Tcp);
        let attached =
            group.attach_to([endpoint.recv_timeout(PATIENCE).unwrap()]).run((), |node, ()| {
                let heard = listen(&node, "count");
                node.ready().unwrap();
                node.broadcast("go", &()).unwrap();
                count(&node, 50, 1);
                hear_counting(heard, 3, 50);
                node.id()
            });
        let attached = attached.unwrap();
        let running = running.join().unwrap().unwrap();
        assert!(attached.iter().all(|id| !running.contains(id)));
    }
}

/// Passes each connection to `listener` on to `endpoint`, starting with `first`.
fn forward(listener: TcpListener, first: TcpStream, endpoint: String) {
    let copy = |from: &TcpStream, to: &TcpStream| {
        let [mut from, mut to] = [from, to].map(|stream| stream.try_clone().unwrap());
        std::thread::spawn(move || {
            _ = std::io::copy(&mut from, &mut to);
            _ = to.shutdown(Shutdown::Both);
        });
    };
    std::thread::spawn(move || {
        for near in std::iter::once(first).chain(listener.incoming().flatten()) {
            let far = TcpStream::connect(&endpoint["tcp://".len()..]).unwrap();
            copy(&near, &far);
            copy(&far, &near);
        }
    });
}

/// A group of one on TCP and its endpoint. It runs until the sender is dropped.
fn idle_group() -> (String, Sender<()>) {
    let (report, endpoint) = channel().unwrap();
    let (stop, stopped) = channel().unwrap();
    let idle = |node: Node, (report, stopped): (Sender<String>, Receiver<()>)| {
        node.register("hello", |_, ()| ());
        node.ready().unwrap();
        report.send(node.endpoint().to_owned()).unwrap();
        _ = stopped.recv();
    };
    std::thread::spawn(move || {
        Parallel::new(1).protocol(Protocol::Tcp).run((report, stopped), idle)
    });
    (endpoint.recv_timeout(PATIENCE).unwrap(), stop)
}

#[test]
fn two_groups_that_attach_at_once_hear_each_other() {
    for topology in TOPOLOGIES {
        let (common, _runs) = idle_group();
        let (aside, _runs_too) = idle_group();
        let group = Parallel::new(2).topology(topology).attach_to([common]);
        // The slow group looks at the common one, and is then held up at a second endpoint.
        let door = TcpListener::bind("127.0.0.1:0").unwrap();
        let slow = group.clone().attach_to([format!("tcp://{}", door.local_addr().unwrap())]);
        let slow = slow.network(network().lease(PATIENCE));
        let slow = std::thread::spawn(move || {
            slow.run((), |node, ()| {
                let heard = listen::<()>(&node, "welcome");
                node.ready().unwrap();
                node.broadcast("hello", &()).unwrap();
                heard.take(2).count()
            })
        });
        let (held_up, _) = door.accept().unwrap();

        let (report, running) = channel().unwrap();
        let quick = std::thread::spawn(move || {
            group.run(report, |node, report: Sender<()>| {
                let heard = listen::<()>(&node, "hello");
                node.ready().unwrap();
                report.send(()).unwrap();
                let count = heard.take(2).count();
                node.broadcast("welcome", &()).unwrap();
                count
            })
        });
        running.recv_timeout(PATIENCE).unwrap();
        forward(door, held_up, aside);
        assert_eq!([slow, quick].map(|group| group.join().unwrap().unwrap()), [[2, 2], [2, 2]]);
    }
}

#[test]
fn a_frozen_attached_node_costs_the_others_no_message() {
    let heard = Parallel::new(3).topology(Topology::Star).network(network()).run((), |node, ()| {
        let heard = listen(&node, "count");
        let mut guests = listen::<u32>(&node, "guest");
        node.ready().unwrap();
        let _guest = (node.id().index() == 0).then(|| {
            let guest = procworker::spawn(node.endpoint().to_owned(), |endpoint| {
                let visit = |node: Node, ()| {
                    node.broadcast("guest", &std::process::id()).unwrap();
                    std::thread::sleep(10 * PATIENCE);
                };
                Parallel::new(1).attach_to([endpoint]).run((), visit).is_ok()
            });
            guest.unwrap()
        });
        if node.id().index() > 0 {
            freeze(guests.next().unwrap().1);
        }
        count(&node, 60, 100_000);
        hear_counting(heard, 2, 60);
    });
    assert_eq!(heard.unwrap().len(), 3);
}

#[cfg(unix)]
#[test]
fn a_nodes_failure_stops_the_group_and_is_named() {
    for (topology, culprit, fault, kind) in [
        (Topology::Mesh, 1, None, ErrorKind::Panicked),
        (Topology::Star, 0, Some(libc::SIGKILL), ErrorKind::Died),
        (Topology::Mesh, 2, Some(libc::SIGSTOP), ErrorKind::Unreachable),
        (Topology::Star, 0, Some(libc::SIGSTOP), ErrorKind::Unreachable),
    ] {
        let (report, pids) = channel().unwrap();
        let group = Parallel::new(3).topology(topology).network(network());
        let outcome = group.run((culprit, fault, report), |node, (culprit, fault, report)| {
            report.send(std::process::id()).unwrap();
            node.ready().unwrap();
            if node.id().index() == culprit {
                signal(std::process::id(), fault.expect("a node's own bug"));
            }
            std::thread::sleep(10 * PATIENCE);
        });
        assert_eq!(expect(outcome, kind, "").worker().unwrap(), format!("node-{culprit}"));
        assert!((0..3).all(|_| ended(pids.recv().unwrap())));
    }
}

#[test]
fn nodes_listen_on_the_chosen_ports() {
    let taken = [(); 2].map(|()| TcpListener::bind("127.0.0.7:0").unwrap());
    let ports = taken.each_ref().map(|listener| listener.local_addr().unwrap().port());
    let group = Parallel::new(2).protocol(Protocol::Tcp).address("127.0.0.7").ports(ports);
    let run = || group.run((), |node, ()| node.endpoint().to_owned());
    expect(run(), ErrorKind::Config, "node-0 failed: cannot listen");
    drop(taken);
    assert_eq!(run().unwrap(), ports.map(|port| format!("tcp://127.0.0.7:{port}")));
}

#[cfg(unix)]
#[test]
fn options_that_make_no_sense_are_refused() {
    let tcp = || Parallel::new(2).protocol(Protocol::Tcp);
    for (group, words) in [
        (Parallel::new(0), "1 to 256 nodes"),
        (tcp().ports([0]), "2 nodes need 2 ports"),
        (Parallel::new(1).ports([0]), "Protocol::Tcp"),
        (tcp().address("0.0.0.0"), "cannot dial"),
        (tcp().address("192.0.2.1"), ".insecure()"),
        (tcp().network(network().listen(ANY_PORT)), "names no endpoints"),
        (tcp().attach_to(["somewhere"]), "no endpoint"),
    ] {
        expect(group.run((), |_, ()| ()), ErrorKind::Config, words);
    }
    let scratch = Scratch::new();
    let nowhere = tcp().attach_to([format!("ipc://{}/none", scratch.0.display())]);
    expect(nowhere.run((), |_, ()| ()), ErrorKind::Unreachable, "cannot connect");
}

#[test]
fn a_node_that_is_kept_past_its_run_says_so() {
    static KEPT: std::sync::OnceLock<Node> = std::sync::OnceLock::new();
    Parallel::new(1).run((), |node, ()| KEPT.set(node).unwrap()).unwrap();
    expect(KEPT.get().unwrap().broadcast("late", &()), ErrorKind::Stopped, "over");
}

#[cfg(unix)]
#[test]
fn socket_files_are_private_and_removed_even_after_a_kill() {
    use std::os::unix::fs::PermissionsExt;
    use std::path::PathBuf;
    let seen = Parallel::new(2).run((), |node, ()| {
        (directory_of(&node), directory_of(&node).metadata().unwrap().permissions().mode() & 0o777)
    });
    assert!(seen.unwrap().iter().all(|(directory, mode)| *mode == 0o700 && !directory.exists()));

    let (report, directory) = channel().unwrap();
    let parent = procworker::spawn(report, |report| {
        let stay = |node: Node, report: Sender<PathBuf>| {
            report.send(directory_of(&node)).unwrap();
            std::thread::sleep(10 * PATIENCE);
        };
        Parallel::new(2).run(report, stay).is_ok()
    });
    let directory = directory.recv_timeout(PATIENCE).unwrap();
    assert!(directory.exists());
    kill(parent.as_ref().unwrap().pid().unwrap());
    eventually("the directory is removed", || !directory.exists());
}
