//! Writes figures for people: three digits and a unit.

pub const MIB: usize = 1 << 20;

pub fn time(nanos: f64) -> String {
    scaled(nanos, 1000.0, ["ns", "µs", "ms", "s"])
}

pub fn memory(bytes: f64) -> String {
    scaled(bytes, 1024.0, ["B", "KiB", "MiB", "GiB"])
}

pub fn ratio(ratio: f64) -> String {
    format!("{}×", digits(ratio))
}

fn scaled(value: f64, base: f64, units: [&str; 4]) -> String {
    let power = (1..4).take_while(|&power| value.abs() >= base.powi(power)).count();
    format!("{} {}", digits(value / base.powi(power as i32)), units[power])
}

fn digits(value: f64) -> String {
    let decimals = [10.0, 100.0].iter().filter(|&&bound| value != 0.0 && value.abs() < bound);
    format!("{value:.*}", decimals.count())
}
