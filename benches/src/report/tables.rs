//! Lays the outcomes out as Markdown tables that also read well in a terminal.

use std::collections::BTreeSet;

use crate::figures::Figures;
use crate::run::{MOST_STOLEN, Outcome};
use crate::target::Verdict;
use crate::units::{memory, time};

/// The time of each headline case, and its first target.
pub fn headlines(outcomes: &[Outcome]) -> String {
    table(outcomes, ["Time", "Target or record", "Measured"], |outcome| {
        let target = outcome.case.targets.first().filter(|_| outcome.case.is_headline);
        let row = target.and_then(|target| {
            let ours =
                outcome.figures.iter().find(|one| target.names.first() == Some(&one.name))?;
            let Verdict { measured, met } = target.judge(&outcome.figures)?;
            let measured =
                if met == Some(false) { format!("{measured}, **missed**") } else { measured };
            Some([time(ours.time), target.wanted.clone(), measured])
        });
        row.into_iter().collect()
    })
}

/// The targets that are not met.
pub fn misses(outcomes: &[Outcome]) -> String {
    table(outcomes, ["Target", "Measured"], |outcome| {
        let rows = outcome.case.targets.iter().filter_map(|target| {
            let verdict =
                target.judge(&outcome.figures).filter(|verdict| verdict.met == Some(false))?;
            Some([target.wanted.clone(), verdict.measured])
        });
        rows.collect()
    })
}

/// Each target with its verdict, then what was skipped or disturbed.
pub fn targets(outcomes: &[Outcome]) -> String {
    let mut text = table(outcomes, ["Target", "Measured", "Result"], |outcome| {
        let rows = outcome.case.targets.iter().map(|target| {
            let Some(verdict) = target.judge(&outcome.figures) else {
                return [target.wanted.clone(), String::new(), "skipped".to_owned()];
            };
            let result = verdict.met.map_or("", |met| if met { "met" } else { "**missed**" });
            [target.wanted.clone(), verdict.measured, result.to_owned()]
        });
        rows.collect()
    });
    let skipped: BTreeSet<_> = outcomes.iter().flat_map(|outcome| &outcome.skipped).collect();
    for sentence in skipped {
        text += &format!("\n{sentence}\n");
    }
    let disturbed = outcomes.iter().filter(|outcome| outcome.stolen > MOST_STOLEN);
    let shares = disturbed.map(|one| format!("`{}` {:.0}%", one.case.name, one.stolen * 100.0));
    let shares = Vec::from_iter(shares).join(", ");
    if !shares.is_empty() {
        text += &format!("\nThe host took this much of the CPU time from some cases: {shares}.\n");
    }
    text
}

/// The contenders that were only timed.
pub fn times(outcomes: &[Outcome]) -> String {
    table(outcomes, ["Contender", "Median", "Spread", "99th percentile", "CPU"], |outcome| {
        let rows = outcome.figures.iter().filter(|one| one.held == 0.0).map(|one| {
            let p99 = one.p99.map(time).unwrap_or_default();
            [one.name.clone(), time(one.time), spread(one), p99, time(one.cpu)]
        });
        rows.collect()
    })
}

/// The contenders whose memory was read too.
pub fn scaling(outcomes: &[Outcome]) -> String {
    table(outcomes, ["Of", "Median", "Spread", "CPU", "Peak memory", "Held after"], |outcome| {
        let rows = outcome.figures.iter().filter(|one| one.held > 0.0).map(|one| {
            let peak = memory(one.peak);
            let held = memory(one.held);
            [one.name.clone(), time(one.time), spread(one), time(one.cpu), peak, held]
        });
        rows.collect()
    })
}

fn spread(figures: &Figures) -> String {
    format!("{} – {}", time(figures.spread.0), time(figures.spread.1))
}

/// The `rows` of every outcome, under a first column that names the work; empty without rows.
fn table<const N: usize>(
    outcomes: &[Outcome],
    head: [&str; N],
    rows: impl Fn(&Outcome) -> Vec<[String; N]>,
) -> String {
    let line = |work: &str, cells: [String; N]| [&[work.to_owned()], &cells[..]].concat();
    let mut lines = vec![line("Work", head.map(str::to_owned))];
    for outcome in outcomes {
        for (index, cells) in rows(outcome).into_iter().enumerate() {
            lines.push(line(if index == 0 { &outcome.case.title } else { "" }, cells));
        }
    }
    if lines.len() == 1 {
        return String::new();
    }
    let widths: Vec<usize> = (0..=N)
        .map(|column| lines.iter().map(|line| line[column].chars().count()).fold(0, usize::max))
        .collect();
    lines.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
    let padded = lines.iter().map(|line| {
        let cells = line.iter().zip(&widths).map(|(cell, &width)| format!("| {cell:width$} "));
        cells.collect::<String>() + "|\n"
    });
    padded.collect()
}
