//! Has a real worker in a real sandbox play any script, and checks what its caller gets.

use crate::serve::replies_of_this_process;
use crate::transport::rogue::{Act, Rogue, STAMP};
use crate::{Error, ErrorKind, Items, Output, Pending, Sandbox, Sealed, Spec, worker};
use std::time::Duration;

/// Each method plays a script before it answers, if the script lets it.
#[worker]
pub(super) struct Puppet;

#[worker]
impl Puppet {
    pub(super) fn value(&self, script: Vec<Act>) -> [u64; 2] {
        play(&script);
        [0, 0]
    }

    pub(super) fn items(&self, script: Vec<Act>) -> impl Iterator<Item = u8> {
        std::iter::once(0).chain(std::iter::once_with(move || {
            play(&script);
            1
        }))
    }

    /// It plays before its stream has opened.
    pub(super) fn opening(&self, script: Vec<Act>) -> impl Iterator<Item = u8> {
        play(&script);
        std::iter::empty()
    }

    pub(super) fn callback(&self, script: Vec<Act>, mut ask: impl FnMut(u8) -> u8) -> u8 {
        play(&script);
        ask(1)
    }

    pub(super) fn buffer(&self, script: Vec<Act>, given: Sealed<u8>) -> Sealed<u8> {
        play(&script);
        given
    }

    pub(super) fn echo(&self, numbers: [u64; 2]) -> [u64; 2] {
        numbers
    }
}

fn play(script: &[Act]) {
    let replies = replies_of_this_process().expect("it is a worker");
    if Rogue::new(replies).play(script) {
        // The script has answered a call, so the loop's answers would go to the wrong calls from here on.
        crate::sys::fork::exit(0);
    }
}

pub(super) const MAX_MESSAGE: usize = 64 << 10;
/// No call takes this long, unless its caller hangs.
pub(super) const PATIENCE: Duration = Duration::from_secs(60);

pub(super) fn puppet() -> Spec<Puppet> {
    let spec = Spec::from_fn((), |()| Puppet).sandbox(Sandbox::new());
    spec.max_message(MAX_MESSAGE).output(Output::Collect).timeout(Duration::from_millis(30))
}

/// A pool whose workers play scripts, and one that nothing may disturb.
pub(crate) struct Stage {
    pool: PuppetProxy,
    bystander: PuppetProxy,
}

impl Stage {
    pub(crate) fn new() -> Self {
        let pool = puppet().template().pool(1).spawn().expect("the sandbox can be had");
        let bystander = puppet().timeout(PATIENCE).spawn().expect("the sandbox can be had");
        Self { pool, bystander }
    }

    /// The first byte chooses the kind of call, and the others are a row of acts.
    #[cfg(fuzzing)]
    pub(crate) fn replay(&self, input: &[u8]) {
        let Some((&call, mut rest)) = input.split_first() else { return };
        let mut script = Vec::new();
        while let Ok((act, after)) = postcard::take_from_bytes(rest) {
            script.push(act);
            rest = after;
        }
        self.play(call, script);
    }

    pub(super) fn play(&self, call: u8, script: Vec<Act>) {
        let scribbles = script.iter().any(|act| matches!(act, Act::Scribble(..)));
        let puppet = self.pool.handle().pinned().recv().expect("a pool replaces its workers");
        let beside = self.bystander.send().echo([7, call.into()]);
        let errors = match call % 5 {
            0 => ask_for_values(&puppet, script, scribbles),
            1 => read(puppet.items(script)),
            2 => read(puppet.opening(script)),
            3 => {
                let mut asked = 0..1000;
                let ask = |number| {
                    if asked.next().is_none() {
                        puppet.handle().kill();
                    }
                    number
                };
                Vec::from_iter(puppet.callback(script, ask).err())
            }
            _ => {
                let given = Sealed::from_slice(&[1, 2, 3]).expect("there is room");
                let outcome = take(puppet.send().buffer(script, given));
                if let Ok(buffer) = &outcome {
                    // Reading all of the buffer also shows that its memory is really there.
                    assert!(std::hint::black_box(buffer.to_vec()).len() <= MAX_MESSAGE);
                }
                Vec::from_iter(outcome.err())
            }
        };
        for error in &errors {
            check_error(error);
        }
        assert_eq!(take(beside).expect("the bystander lives"), [7, call.into()]);
        assert!(self.pool.handle().output().iter().all(|line| is_text(&line.text)));
        puppet.handle().kill();
    }
}

/// Three calls are sent at once, so that each could get the reply to another.
fn ask_for_values(puppet: &PuppetProxy, script: Vec<Act>, scribbles: bool) -> Vec<Error> {
    let calls = [script, Vec::new(), Vec::new()].map(|script| puppet.send().value(script));
    let mut errors = Vec::new();
    for (place, call) in (0..).zip(calls) {
        match take(call) {
            // A scribble can make an answer that the worker has not counted.
            Ok([STAMP, count]) => {
                assert!(count == place || scribbles, "{place} got the reply to {count}")
            }
            Ok(_) => {}
            Err(error) => errors.push(error),
        }
    }
    errors
}

fn read(stream: crate::Result<Items<u8>>) -> Vec<Error> {
    match stream {
        Ok(items) => items.take(1000).filter_map(Result::err).collect(),
        Err(error) => vec![error],
    }
}

pub(super) fn take<T>(call: Pending<T>) -> crate::Result<T> {
    assert!(call.wait(PATIENCE), "the call hangs");
    call.recv()
}

fn check_error(error: &Error) {
    let text = format!("{error:?}");
    assert!(is_text(&text) && text.len() < 4 << 20, "{text:.1000}");
    assert!(!error.hit_memory_limit() && error.kind() != ErrorKind::Unreachable, "{text}");
}

fn is_text(text: &str) -> bool {
    text.chars().all(|char| !char.is_control() || "\n\t".contains(char))
}
