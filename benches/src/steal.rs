//! Measures steal time: how long a virtual machine's cores were ready to run while its host ran something else.

use std::fs;

use meter::Result;

/// The time that all cores have spent since the boot, in clock ticks.
#[derive(Clone, Copy)]
pub struct Ticks {
    total: u64,
    stolen: u64,
}

impl Ticks {
    pub fn now() -> Result<Self> {
        Self::parse(&fs::read_to_string("/proc/stat")?)
    }

    /// The share of the time since `earlier` that was stolen, from 0 to 1.
    pub fn stolen_since(self, earlier: Self) -> f64 {
        (self.stolen - earlier.stolen) as f64 / (self.total - earlier.total).max(1) as f64
    }

    /// Steal time is the eighth number of the first line. The later ones are counted in the earlier ones too.
    fn parse(stat: &str) -> Result<Self> {
        let words = stat.split_whitespace().skip(1).take(8);
        let ticks: Vec<u64> = words.map(str::parse).collect::<std::result::Result<_, _>>()?;
        let stolen = *ticks.get(7).ok_or("/proc/stat has no steal time")?;
        Ok(Self { total: ticks.iter().sum(), stolen })
    }
}

#[test]
fn the_share_is_of_the_time_between_two_readings() {
    let earlier = Ticks::parse("cpu  100 0 50 800 0 0 0 50 7 0\ncpu0 1").unwrap();
    let later = Ticks::parse("cpu  200 0 100 830 0 0 0 70 90 0\ncpu0 1").unwrap();
    assert_eq!(later.stolen_since(earlier), 0.1);
}
