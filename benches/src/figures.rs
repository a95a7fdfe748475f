//! Sums up the turns of one contender.

use meter::Turn;

/// The name of procworker's contender; that of any variant of it starts the same.
pub const OURS: &str = "procworker";

/// Medians over the turns, in nanoseconds and bytes.
pub struct Figures {
    pub name: String,
    pub time: f64,
    /// The times of the fastest and the slowest turn.
    pub spread: (f64, f64),
    /// Over the single operations of all turns, if there were a hundred.
    pub p99: Option<f64>,
    pub cpu: f64,
    pub peak: f64,
    pub held: f64,
}

impl Figures {
    pub fn new(name: &str, turns: &[Turn]) -> Self {
        let over_turns =
            |rank, figure: fn(&Turn) -> f64| percentile(rank, turns.iter().map(figure));
        let singles = turns.iter().flat_map(|turn| &turn.singles).copied();
        Self {
            name: name.to_owned(),
            time: over_turns(50, |turn| turn.time),
            spread: (over_turns(0, |turn| turn.time), over_turns(100, |turn| turn.time)),
            p99: (singles.clone().count() >= 100).then(|| percentile(99, singles)),
            cpu: over_turns(50, |turn| turn.cpu),
            peak: over_turns(50, |turn| turn.peak),
            held: over_turns(50, |turn| turn.held),
        }
    }
}

/// The least of `values` that `rank` percent of them do not exceed.
fn percentile(rank: usize, values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values[(values.len() * rank).div_ceil(100).saturating_sub(1)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn turns_give_a_median_and_singles_a_pooled_percentile() {
        let turn = |time: f64, singles: std::ops::Range<u8>| {
            let turn = Turn { time, singles: singles.map(f64::from).collect(), ..Turn::default() };
            turn.to_string().parse::<Turn>().unwrap()
        };
        let turns = [turn(90.0, 101..201), turn(1.0, 1..51), turn(2.0, 51..101)];
        let figures = Figures::new("", &turns);
        assert_eq!((figures.time, figures.spread, figures.p99), (2.0, (1.0, 90.0), Some(198.0)));
        assert_eq!(Figures::new("", &turns[2..]).p99, None);
    }
}
