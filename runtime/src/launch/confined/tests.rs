//! What a worker that has been taken over gets past its link.

use super::fuzz::{MAX_MESSAGE, PATIENCE, Puppet, Stage, puppet, take};
use crate::deadline::Deadline;
use crate::error::ErrorValue;
use crate::sys::Stack;
use crate::sys::report::Tag;
use crate::transport::rogue::{Act, HELD_UP, Thing};
use crate::wire::{
    self, Attaches, Cargo, Codec, Exports, Fault, Field, Frame, Kind, Record, SealedMark, Site,
};
use crate::{Error, ErrorKind, Handle, Result, Sealed, Spec, Task};
use fastrand::Rng;
use std::time::Duration;

fn chunk(frame: Frame) -> Act {
    Act::Chunk((frame.kind as u8, frame.method), frame.packet.bytes, 0)
}

fn frame(kind: Kind, bytes: &[u8]) -> Act {
    Act::Chunk((kind as u8, 0), bytes.into(), 0)
}

fn patient() -> Spec<Puppet> {
    puppet().timeout(PATIENCE / 2)
}

#[track_caller]
fn expect<T>(outcome: Result<T>, kind: ErrorKind, words: &str) -> Error {
    let error = outcome.err().expect("it fails");
    assert!(error.kind() == kind && error.cause().contains(words), "{error:?}");
    error
}

#[track_caller]
fn wait_for_its_end<W: ?Sized>(worker: &Handle<W>) {
    let deadline = Deadline::after(PATIENCE);
    while worker.is_alive() {
        assert!(!deadline.has_passed(), "it lives on");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The reply that holds the first attachment as a `Sealed<u8>`.
fn reply_with_buffer() -> Act {
    let packet = wire::encode(Codec::Compact, &Sealed::from_slice(&[0u8]).unwrap(), usize::MAX);
    frame(Kind::Reply, &packet.unwrap().bytes)
}

fn buffer_after(attach: Act, spec: Spec<Puppet>) -> Result<Sealed<u8>> {
    let script = vec![attach, reply_with_buffer()];
    spec.spawn().unwrap().buffer(script, Sealed::from_slice(&[]).unwrap())
}

#[test]
fn only_sealed_memory_is_admitted_and_at_its_true_size() {
    let sealed = |words, thing| Act::Attach(SealedMark::kind(), words, thing);
    let longer = buffer_after(sealed([1, 1 << 30], Some(Thing::Sealed(1))), patient());
    assert_eq!(*longer.unwrap(), [1; 4096]);
    for thing in [Thing::Writable(1), Thing::Pipe] {
        expect(
            buffer_after(sealed([1, 4096], Some(thing)), patient()),
            ErrorKind::Codec,
            "can send data",
        );
    }
    expect(buffer_after(sealed([1, 1], None), patient()), ErrorKind::Codec, "did not arrive");
    let pages = Thing::Sealed((MAX_MESSAGE >> 12) as u8 + 1);
    expect(
        buffer_after(sealed([1, 1], Some(pages)), patient()),
        ErrorKind::TooLarge,
        "`max_message`",
    );
    for kind in [0, wire::Offspring::KIND] {
        let other = Act::Attach(kind, [1, 1], Some(Thing::Sealed(1)));
        expect(buffer_after(other, patient()), ErrorKind::Codec, "can send data");
    }
}

#[test]
fn the_id_of_another_buffer_does_not_give_that() {
    let secret = Sealed::from_slice(&[9u8; 4096]).unwrap();
    let packet = wire::encode(Codec::Compact, &secret, usize::MAX).unwrap();
    let attachment = &packet.attachments()[0];
    assert!(matches!(attachment.cargo, Cargo::Buffer(_)));
    let forged = Act::Attach(attachment.kind, attachment.words, Some(Thing::Sealed(1)));
    assert_eq!(*buffer_after(forged, patient()).unwrap(), [1; 4096]);
}

fn forged_fault(kind: ErrorKind) -> Fault {
    Fault {
        signal: Some(9),
        hit_memory_limit: true,
        stack: Some(Stack::Text("\u{1b}[2J".into())),
        may_have_run: false,
        ..Fault::new(kind, "\u{1b}[2J")
    }
}

#[test]
fn a_fault_keeps_only_its_text() {
    for kind in [ErrorKind::Busy, ErrorKind::Timeout, ErrorKind::Died, ErrorKind::Stopped] {
        let outcome = patient().spawn().unwrap().value(vec![chunk(forged_fault(kind).to_frame())]);
        let error = expect(outcome, ErrorKind::Failed, r"\u{1b}[2J");
        assert!(error.may_have_run() && !error.hit_memory_limit());
        assert_eq!((error.signal(), error.backtrace()), (None, None));
    }
    let gives_up =
        Act::Mail(Tag::GaveUp.with(&forged_fault(ErrorKind::Busy).to_bytes()), Vec::new());
    let outcome = patient().spawn().unwrap().value(vec![gives_up, Act::Begun(0), Act::Exit(1)]);
    let error = expect(outcome, ErrorKind::Died, r"\u{1b}[2J");
    assert!(error.may_have_run() && !error.hit_memory_limit());
    assert_eq!((error.signal(), error.exit_code()), (None, Some(1)));
}

#[test]
fn a_stack_names_no_other_program_and_is_bounded() {
    let stack_of = |raw: String| {
        let fault = Fault { stack: Some(Stack::Raw(raw)), ..Fault::new(ErrorKind::Panicked, "") };
        let error = patient().spawn().unwrap().value(vec![chunk(fault.to_frame())]).unwrap_err();
        error.backtrace().map(|stack| stack.lines().count())
    };
    assert_eq!(stack_of("program 7 7\n10\t\t\n".into()), None);
    let lines = stack_of((0..1000).map(|line| format!("{line}\tlibrary\t\n")).collect());
    assert!(lines.is_some_and(|lines| (100..110).contains(&lines)), "{lines:?}");
}

#[test]
fn a_call_that_it_denies_having_begun_is_not_sent_again() {
    let pool = patient().pool(1).spawn().unwrap();
    let error =
        expect(pool.value(vec![Act::Begun(1), Act::Exit(3)]), ErrorKind::Died, "exit code 3");
    assert!(error.may_have_run());
    assert_eq!(pool.handle().stats().crashes, 1);
}

#[test]
fn no_flood_stretches_the_limit_or_keeps_the_monitor_from_another_worker() {
    let record = Record::Log(Site::bare(1, "flood"), "text".into(), Vec::new()).to_frame();
    let floods = [
        Act::Scribble(false, HELD_UP, vec![1]),
        Act::Mail(Tag::Stack.with(b"10\t\t\n"), Vec::new()),
        Act::Mail(Tag::Groups.with(&[1; 4096]), Vec::new()),
        Act::Print(vec![b'x'; 4096]),
        chunk(record),
        frame(Kind::Oversize, &[]),
        frame(Kind::Data, &[]),
    ];
    for flood in floods {
        // This limit would hold a worker that was believed to be held up for fifteen seconds more.
        let flooder = puppet().timeout(Duration::from_millis(300)).spawn().unwrap();
        let other = puppet().spawn().unwrap();
        let flooding = flooder.send().value(vec![flood.clone(), Act::Forever]);
        expect(take(other.send().value(vec![Act::Hang])), ErrorKind::Timeout, "overran");
        assert!(flooding.wait(Duration::from_secs(14)), "{flood:?}");
        expect(flooding.recv(), ErrorKind::Timeout, "overran");
    }
}

#[test]
fn descriptors_that_belong_to_no_message_end_it() {
    for tag in [Tag::Attachments, Tag::Stack, Tag::Confined] {
        let mail = Act::Mail(vec![tag as u8], vec![Thing::Pipe; 20]);
        let outcome = take(patient().spawn().unwrap().send().value(vec![mail, Act::Forever]));
        expect(outcome, ErrorKind::Protocol, "belong to no message");
    }
}

#[test]
fn the_items_of_a_dropped_stream_do_not_renew_its_limit() {
    /// It gives an item every few milliseconds, and never looks whether it is cancelled.
    #[crate::worker]
    struct Dripper;

    #[crate::worker]
    impl Dripper {
        pub(crate) fn drip(&self) -> impl Iterator<Item = u8> {
            let drip = || {
                let replies = crate::serve::replies_of_this_process().unwrap();
                while replies.send(&mut Frame::new(Kind::Item, vec![0].into())).is_ok() {
                    std::thread::sleep(Duration::from_millis(5));
                }
                0
            };
            std::iter::repeat_with(drip)
        }
    }
    let spec = Spec::from_fn((), |()| Dripper).sandbox(crate::Sandbox::new());
    let dripper = spec.timeout(Duration::from_millis(500)).spawn().unwrap();
    dripper.drip().unwrap().next().unwrap().unwrap();
    wait_for_its_end(dripper.handle());
}

#[test]
fn it_cannot_hold_calls_up_by_answering_one_that_it_has_not_read() {
    #[crate::worker]
    struct Deaf;

    #[crate::worker]
    impl Deaf {
        /// It answers this call and the next, which has begun to come by then.
        pub(crate) fn answer_twice(&self, _: Vec<u8>, mut gate: crate::Fd<std::io::PipeReader>) {
            let _ = std::io::Read::read(&mut *gate, &mut [0]);
            let replies = crate::serve::replies_of_this_process().unwrap();
            for _ in 0..2 {
                let _ = replies.send(&mut Frame::new(Kind::Reply, Vec::new().into()));
            }
            std::thread::sleep(Duration::MAX);
        }

        pub(crate) fn take(&self, _: Vec<u8>) {}
    }
    let spec = Spec::from_fn((), |()| Deaf).sandbox(crate::Sandbox::new());
    let deaf = spec.timeout(Duration::from_secs(2)).spawn().unwrap();
    let (gate, opener) = std::io::pipe().unwrap();
    let _first = deaf.send().answer_twice(Vec::new(), crate::Fd(gate));
    let _larger_than_the_ring = deaf.send().take(vec![0; 1 << 20]);
    let behind = deaf.send().take(Vec::new());
    drop(opener);
    expect(take(behind), ErrorKind::Protocol, "unread");
}

#[test]
fn a_call_that_it_denies_having_begun_keeps_its_limit_when_it_is_cancelled() {
    let puppet = puppet().timeout(Duration::from_secs(1)).spawn().unwrap();
    let script = vec![Act::Begun(1), chunk(Frame::with_number(Kind::Open, 0, 0)), Act::Hang];
    drop(puppet.opening(script).unwrap());
    wait_for_its_end(puppet.handle());
}

#[test]
fn the_items_after_a_lost_one_do_not_renew_the_limit() {
    let lost = frame(Kind::LostItem, &Fault::new(ErrorKind::Codec, "lost").to_bytes());
    let script = vec![lost, Act::Forever];
    let puppet = puppet().timeout(Duration::from_millis(500)).spawn().unwrap();
    let reader = std::thread::spawn({
        let puppet = puppet.clone();
        move || puppet.items(script).map(Iterator::count)
    });
    wait_for_its_end(puppet.handle());
    reader.join().unwrap().ok();
}

#[test]
fn what_it_sends_unasked_ends_it() {
    let puppet = patient().spawn().unwrap();
    take(puppet.send().value(vec![Act::Stamp, frame(Kind::Item, &[]), Act::Hang])).unwrap();
    wait_for_its_end(puppet.handle());
    expect(puppet.handle().watch(), ErrorKind::Protocol, "a call never made");
}

#[test]
fn an_error_in_decoding_quotes_little_of_its_text_and_escapes_that() {
    #[derive(Debug, serde::Deserialize)]
    enum Colour {}
    let name = "\u{1b}[2J".repeat(1 << 18);
    let packet = wire::encode(Codec::SelfDescribing, &name[..4000], usize::MAX).unwrap();
    let error = wire::decode::<Colour>(Codec::SelfDescribing, packet).unwrap_err();
    assert!(error.cause().contains(r"unknown variant `\u{1b}[2J"), "{error}");
    let packet = wire::encode(Codec::SelfDescribing, &name, usize::MAX).unwrap();
    assert!(wire::decode::<u8>(Codec::SelfDescribing, packet).unwrap_err().cause().len() < 8192);
}

/// An act that means something, nearly always.
fn draw(rng: &mut Rng) -> Act {
    let bytes = |rng: &mut Rng| {
        Vec::from_iter((0..rng.usize(..24)).map(|_| [0, 1, 27, rng.u8(..)][rng.usize(..4)]))
    };
    let thing = |rng: &mut Rng| {
        [Thing::Pipe, Thing::Writable(1), Thing::Sealed(rng.u8(..20))][rng.usize(..3)]
    };
    let text = |rng: &mut Rng| String::from_utf8_lossy(&bytes(rng)).into_owned();
    match rng.u8(..24) {
        0..=3 => Act::Stamp,
        4..=7 => Act::Chunk(
            (rng.u8(..30), [0, 1, u16::MAX][rng.usize(..3)]),
            bytes(rng),
            rng.u8(..) / 128 * 255,
        ),
        8 => frame(Kind::Header, &(rng.u64(..1 << 22) << 9 | rng.u64(..14)).to_le_bytes()),
        9 => chunk(Frame::with_number(Kind::Open, 0, rng.u64(..))),
        10 => frame([Kind::Item, Kind::Callback, Kind::Reply][rng.usize(..3)], &[1]),
        11 => {
            let value = Some(ErrorValue { type_name: text(rng).into(), bytes: bytes(rng) }.into());
            let fault = Fault {
                value,
                stack: Some(Stack::Raw(text(rng))),
                ..forged_fault(ErrorKind::Unreachable)
            };
            frame(
                [Kind::Failure, Kind::LostItem, Kind::HeldFailure][rng.usize(..3)],
                &fault.to_bytes(),
            )
        }
        12 => {
            let site = Site { fields: vec![text(rng).into()], ..Site::bare(rng.u8(..7), "rogue") };
            chunk(Record::Log(site, text(rng), vec![Field::Text(text(rng))]).to_frame())
        }
        13 => {
            let mut news = Frame::default();
            Exports { life: rng.u64(..), numbers: 0..rng.u64(1..) }.write(&mut news);
            chunk(news)
        }
        14 | 15 => Act::Scribble(rng.bool(), rng.u16(..8192), bytes(rng)),
        16 | 17 => {
            let mail = [vec![rng.u8(..12)], bytes(rng)].concat();
            Act::Mail(mail, (0..rng.usize(..2)).map(|_| thing(rng)).collect())
        }
        18 | 19 => {
            Act::Attach(SealedMark::kind() ^ (rng.u64(..5) / 4), [rng.u64(..); 2], Some(thing(rng)))
        }
        20 => reply_with_buffer(),
        21 => Act::Print(bytes(rng)),
        22 => [Act::Begun(rng.u8(..8)), Act::Close(rng.u8(..))][rng.usize(..2)].clone(),
        _ => [Act::Forever, Act::Hang, Act::Exit(rng.u8(..))][rng.usize(..3)].clone(),
    }
}

/// The caller has a process of its own, so that its descriptors and memory can be counted. Set `SCRIPTS=100000`
/// for a long run.
#[test]
fn no_script_makes_the_caller_panic_hang_grow_or_mix_replies_up() {
    let scripts = std::env::var("SCRIPTS").map_or(200, |count| count.parse().unwrap());
    let caller = Task::new(scripts, |scripts: u64| {
        // The monitor catches a panic, and goes on.
        std::panic::set_hook(Box::new(|panic| {
            eprintln!("{panic}");
            std::process::abort()
        }));
        let held = || std::fs::read_dir("/proc/self/fd").unwrap().count();
        let stage = Stage::new();
        let descriptors = held();
        for seed in 0..scripts {
            let mut rng = Rng::with_seed(seed);
            let script = Vec::from_iter((0..rng.usize(1..8)).map(|_| draw(&mut rng)));
            println!("{seed}");
            stage.play(rng.u8(..), script);
            assert!(held() < descriptors + 32, "it has {} descriptors", held());
        }
    });
    // Symbols for the stacks take most of this.
    let caller = caller.memory_limit(768 << 20).output(crate::Output::Collect).spawn().unwrap();
    caller.join().unwrap();
}
