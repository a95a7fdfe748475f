//! Calls to a worker that saves its state, and the takeover of a standby.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use meter::work::{self, Small};
use meter::{Result, Turn, check};
use procworker::{EventKind, Restart, worker};

use super::small::small_calls;
use crate::case::{Case, OURS};
use crate::mirror::MirrorProxy;
use crate::target::{Target, Verdict};
use crate::units::{self, MIB};

const UNSAVED: &str = "procworker, saving nothing";
const ECHO: &str = "procworker, echo of 1 MiB";
const COLD: &str = "procworker, no standby";
const CONSTRUCTOR: Duration = Duration::from_millis(500);

pub fn cases() -> Vec<Case> {
    let unsaved = || {
        let mirror = MirrorProxy::new().spawn()?;
        small_calls(&mirror)
    };
    let adds = Target::new(
        "adds ≤ the time of echoing it",
        [OURS, UNSAVED, ECHO],
        |[ours, unsaved, echo]| {
            let ratio = (ours.time - unsaved.time) / echo.time;
            Verdict { measured: units::ratio(ratio), met: Some(ratio <= 1.0) }
        },
    );
    let soon = Target::new("≤ 25 ms, a twentieth of the constructor", [OURS], |[ours]| Verdict {
        measured: units::time(ours.time),
        met: Some(ours.time <= (CONSTRUCTOR / 20).as_nanos() as f64),
    });
    vec![
        Case::new("state-small", "Small call that saves 16 bytes")
            .contender(OURS, || saving(0))
            .contender(UNSAVED, unsaved)
            .target(Target::ratio(
                "≤ 1.5× a call that saves nothing",
                [OURS, UNSAVED],
                |figures| figures.time,
                1.5,
            ))
            .turns(15)
            .headline(true),
        Case::new("state-1m", "Small call that saves 1 MiB")
            .contender(OURS, || saving(MIB))
            .contender(UNSAVED, unsaved)
            .contender(ECHO, || {
                let mirror = MirrorProxy::new().spawn()?;
                work::large(work::bytes(MIB), |sent| Ok(mirror.bytes(sent)?))
            })
            .target(adds)
            .headline(true),
        Case::new("standby", "From a crash to the next reply, with a constructor of 500 ms")
            .contender(OURS, || recovery(Successor::Standby))
            .contender(COLD, || recovery(Successor::Cold))
            .target(soon)
            .turns(5)
            .headline(true),
    ]
}

#[worker]
struct Saver {
    latest: Small,
    ballast: Vec<u8>,
}

#[worker]
impl Saver {
    pub fn new(bytes: usize, delay: Duration) -> Self {
        std::thread::sleep(delay);
        Self { latest: Small::default(), ballast: vec![1; bytes] }
    }
    pub fn small(&mut self, message: Small) -> Small {
        self.latest = message;
        message
    }
    pub fn latest(&self) -> Small {
        self.latest
    }
    pub fn crash(&mut self) {
        std::process::abort()
    }
    #[worker(save)]
    fn save(&self) -> (Small, Vec<u8>) {
        (self.latest, self.ballast.clone())
    }
    #[worker(restore)]
    fn restore(&mut self, state: (Small, Vec<u8>)) {
        let (latest, ballast) = state;
        self.latest = latest;
        self.ballast = ballast;
    }
}

fn saving(bytes: usize) -> Result<Turn> {
    let saver = SaverProxy::new(bytes, Duration::ZERO).restart(Restart::on_crash()).spawn()?;
    meter::repeat(work::small(|message| Ok(saver.small(message)?)))
}

/// What takes over after the crash.
enum Successor {
    Standby,
    /// A worker that is started only then.
    Cold,
}

/// The time begins when the fatal call is sent, and so includes the report of the crash.
fn recovery(successor: Successor) -> Result<Turn> {
    let (sender, events) = mpsc::channel();
    let spec = SaverProxy::new(0, CONSTRUCTOR).restart(Restart::on_crash());
    let spec = spec.on_event(move |event| _ = sender.send(event.kind.clone()));
    let (saver, lives) = match successor {
        Successor::Standby => (spec.standby().spawn()?, 2),
        Successor::Cold => (spec.spawn()?, 1),
    };
    // A standby is built in the background, and the crash must not come before it is ready.
    let starts = events.iter().filter(|kind| matches!(kind, EventKind::Started));
    check(starts.take(lives).count() == lives)?;
    saver.small([7.0; 4])?;
    let start = Instant::now();
    check(saver.crash().is_err() && saver.latest()? == [7.0; 4])?;
    Ok(Turn { time: start.elapsed().as_nanos() as f64, ..Turn::default() })
}
