//! States what procworker is held to, and judges the figures of a case by it.

use crate::figures::{Figures, OURS};
use crate::units;

pub struct Target {
    pub wanted: String,
    /// The contenders that it is about, of which the first is the one that is judged.
    pub names: Vec<String>,
    judge: Box<Judge>,
}

type Judge = dyn Fn(&[Figures]) -> Option<Verdict>;

pub struct Verdict {
    pub measured: String,
    /// `None` for a figure that is recorded and held to nothing.
    pub met: Option<bool>,
}

impl Target {
    /// A target that `judge` decides from the figures of the contenders with these names.
    pub fn new<const N: usize>(
        wanted: impl Into<String>,
        names: [&str; N],
        judge: impl Fn([&Figures; N]) -> Verdict + 'static,
    ) -> Self {
        let names = names.map(str::to_owned);
        let listed = names.to_vec();
        let judge = move |all: &[Figures]| {
            let found = names.iter().filter_map(|name| all.iter().find(|one| one.name == *name));
            found.collect::<Vec<_>>().try_into().ok().map(&judge)
        };
        Self { wanted: wanted.into(), names: listed, judge: Box::new(judge) }
    }

    /// procworker is at least `times` as fast as `other`.
    pub fn faster(times: f64, other: &str) -> Self {
        Self::outruns(format!("≥ {times}× the speed of {other}"), [OURS, other], times)
    }

    /// How many times as fast as `other` procworker is, which is held to nothing. That is for a
    /// contender whose time is that of a wake-up, which varies fourfold between machines.
    pub fn record(other: &str) -> Self {
        Self::speed_of(format!("speed beside {other}"), [OURS, other])
    }

    /// As [`Self::record`], for the first contender beside the second.
    pub fn speed_of(wanted: String, names: [&str; 2]) -> Self {
        Self::new(wanted, names, |[first, second]| Verdict {
            measured: units::ratio(second.time / first.time),
            met: None,
        })
    }

    /// The first contender is at least `times` as fast as the second.
    pub fn outruns(wanted: String, names: [&str; 2], times: f64) -> Self {
        Self::new(wanted, names, move |[first, second]| {
            let ratio = second.time / first.time;
            Verdict { measured: units::ratio(ratio), met: Some(ratio >= times) }
        })
    }

    /// procworker takes at most `times` as long as `other`.
    pub fn within(times: f64, other: &str) -> Self {
        let wanted = format!("≤ {times}× the time of {other}");
        Self::ratio(wanted, [OURS, other], |figures| figures.time, times)
    }

    /// A `figure` of the first contender is at most `times` that of the second.
    pub fn ratio(
        wanted: impl Into<String>,
        names: [&str; 2],
        figure: fn(&Figures) -> f64,
        times: f64,
    ) -> Self {
        Self::new(wanted, names, move |[first, second]| {
            let ratio = figure(first) / figure(second);
            Verdict { measured: units::ratio(ratio), met: Some(ratio <= times) }
        })
    }

    /// `None` if a contender that it needs did not run.
    pub fn judge(&self, figures: &[Figures]) -> Option<Verdict> {
        (self.judge)(figures)
    }
}

#[cfg(test)]
mod tests {
    use meter::Turn;

    use super::*;

    #[test]
    fn a_target_is_met_up_to_its_bound_and_needs_its_contenders() {
        let figures = [(OURS, 10.0), ("peer", 40.0)]
            .map(|(name, time)| Figures::new(name, &[Turn { time, ..Turn::default() }]));
        let met = |target: Target| target.judge(&figures).and_then(|verdict| verdict.met);
        assert_eq!(met(Target::faster(4.0, "peer")), Some(true));
        assert_eq!(met(Target::faster(4.1, "peer")), Some(false));
        assert_eq!(met(Target::within(0.25, "peer")), Some(true));
        assert_eq!(met(Target::within(0.24, "peer")), Some(false));
        assert_eq!(met(Target::faster(1.0, "absent")), None);
    }
}
