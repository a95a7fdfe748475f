//! What a member has while it runs: its reports, its port and its output.

use crate::values;
use procworker::{Cluster, Member, Output, channel};
use procworker_tests::*;
use std::collections::HashSet;
use std::net::{TcpListener, TcpStream};

#[test]
fn values_come_by_role_then_index_with_reports_before_the_return() {
    let cluster = Cluster::new().role("z", 2).role("none", 0).role("a", 1);
    let run = cluster.spawn(1000, |member: Member<usize>, count| {
        assert_eq!((member.addresses("none").len(), member.addresses("other").len()), (0, 0));
        for number in 0..count {
            member.report(number).unwrap();
        }
        count
    });
    let expected = ["z-0", "z-1", "a-0"].map(|name| (0..=1000).map(move |n| format!("{name} {n}")));
    assert!(values(&run.unwrap().join().unwrap()).into_iter().eq(expected.into_iter().flatten()));
}

#[test]
fn reserved_ports_are_given_to_nobody_else_and_serve_again_after_a_restart() {
    let (sender, listening) = channel().unwrap();
    let run = Cluster::new().role("server", 1).role("idle", 15).spawn(
        sender,
        |member: Member<()>, sender| {
            if member.role() == "server" {
                let listener = TcpListener::bind(member.address()).unwrap();
                sender.send(()).unwrap();
                for connection in listener.incoming() {
                    drop(connection);
                }
            }
        },
    );
    let run = run.unwrap();
    // Without a reservation, about ten of these would be hits.
    let reserved: HashSet<_> = run.addresses("idle").iter().cloned().collect();
    let free = || TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    assert!(reserved.len() == 15 && !(0..10_000).any(|_| reserved.contains(&free())));
    for _ in 0..2 {
        listening.recv_timeout(PATIENCE).unwrap();
        std::io::read_to_string(TcpStream::connect(&run.addresses("server")[0]).unwrap()).unwrap();
        run.restart("server", 0).unwrap();
    }
}

#[test]
fn output_is_prefixed_by_default() {
    let parent = procworker::Task::new((), |()| {
        let run = Cluster::new().role("ps", 1).spawn((), |_: Member<()>, ()| print!("up"));
        run.unwrap().join().unwrap().output
    });
    let parent = parent.output(Output::Collect).spawn().unwrap();
    assert!(parent.wait(PATIENCE));
    assert_eq!(parent.output()[0].text, "[ps-0]: up");
    assert_eq!(parent.join().unwrap(), []);
}
