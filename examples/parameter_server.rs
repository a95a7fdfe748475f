//! A parameter server and three workers talk over TCP. One worker is killed half way through and
//! restarted, and the sum still comes out right, because the server knows where each one stands.

use procworker::{Cluster, Member, Sender};
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

const WORKERS: usize = 3;
const STEPS: u64 = 100;

fn gradient(worker: u64, step: u64) -> u64 {
    (worker + 1) * step
}

/// Each request is a worker, a step and a gradient. Each answer is the step that is due next.
fn serve(listener: &TcpListener) -> io::Result<u64> {
    let mut due = [1; WORKERS];
    let mut sum = 0;
    while due.iter().any(|&step| step <= STEPS) {
        let (mut stream, _) = listener.accept()?;
        let [worker, step, gradient] = read(&mut stream)?;
        let due = &mut due[worker as usize];
        if step == *due {
            *due += 1;
            sum += gradient;
        }
        stream.write_all(&due.to_le_bytes())?;
    }
    Ok(sum)
}

/// Sends the server one gradient, and gives the step that is due next.
fn push(server: &str, worker: u64, step: u64) -> io::Result<u64> {
    let mut stream = TcpStream::connect(server)?;
    let request = [worker, step, gradient(worker, step)];
    stream.write_all(request.map(u64::to_le_bytes).as_flattened())?;
    let [due] = read(&mut stream)?;
    Ok(due)
}

fn read<const N: usize>(stream: &mut TcpStream) -> io::Result<[u64; N]> {
    let mut words = [[0; 8]; N];
    stream.read_exact(words.as_flattened_mut())?;
    Ok(words.map(u64::from_le_bytes))
}

/// Gives the sum in the server, and in a worker the number of steps that this process made.
fn play(member: Member<u64>, half_way: Sender<()>) -> u64 {
    if member.role() == "ps" {
        let listener = TcpListener::bind(member.address()).unwrap();
        member.barrier().unwrap();
        return serve(&listener).unwrap();
    }
    let server = &member.addresses("ps")[0];
    let worker = member.index() as u64;
    // A restarted worker finds the server at work, and nobody else at the barrier.
    if member.restarts() == 0 {
        member.barrier().unwrap();
    }
    // Step 0 is never due, so this only asks where to begin.
    let first = push(server, worker, 0).unwrap();
    println!("begins at step {first}");
    for step in first..=STEPS {
        push(server, worker, step).unwrap();
        if worker == 1 && step == STEPS / 2 {
            half_way.send(()).unwrap();
            std::thread::sleep(Duration::MAX);
        }
    }
    STEPS + 1 - first
}

fn main() -> procworker::Result<()> {
    let (half_way, reached) = procworker::channel()?;
    let cluster = Cluster::new().role("ps", 1).role("worker", WORKERS);
    let run = cluster.timeout(Duration::from_secs(60)).spawn(half_way, play)?;
    println!("the server has {}", run.addresses("ps")[0]);

    reached.recv_timeout(Duration::from_secs(60))?;
    run.kill("worker", 1)?;
    println!("killed worker-1 half way");
    run.restart("worker", 1)?;

    let report = run.join()?;
    for reported in &report.values {
        println!("{}-{} gave {}", reported.role, reported.index, reported.value);
    }
    let of_worker = |worker| (1..=STEPS).map(move |step| gradient(worker, step));
    assert_eq!(report.values[0].value, (0..WORKERS as u64).flat_map(of_worker).sum::<u64>());
    println!("the sum is right");
    Ok(())
}
