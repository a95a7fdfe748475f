//! Prints the outcomes. It writes all of them to `RESULTS.md`, and the main ones between the markers
//! of `docs/performance.md`.

mod chart;
mod machine;
mod tables;

use std::fs;

use meter::Result;

use crate::HOME;
use crate::run::Outcome;

pub fn print(outcomes: &[Outcome]) {
    for table in [tables::times(outcomes), tables::scaling(outcomes), tables::targets(outcomes)] {
        if !table.is_empty() {
            println!("{table}");
        }
    }
}

pub fn write(outcomes: &[Outcome]) -> Result {
    let machine = machine::describe()?;
    let results = format!(
        "# Results\n\n\
         The benchmark writes this page. [Its README](README.md) has the method.\n\n\
         {machine}\n## Targets\n\n\
         Each ratio is of two medians below. A row without a result is only a record.\n\n{}\n\
         ## Times\n\n{}\n## Scaling and memory\n\n{}",
        tables::targets(outcomes),
        tables::times(outcomes),
        tables::scaling(outcomes),
    );
    fs::write(format!("{HOME}/RESULTS.md"), results)?;

    let path = format!("{HOME}/../docs/performance.md");
    let mut page = fs::read_to_string(&path)?;
    for (marker, text) in [
        ("chart", "![The time of one operation, by contender](performance.svg)\n".to_owned()),
        ("machine", machine),
        ("headlines", tables::headlines(outcomes)),
        ("misses", tables::misses(outcomes)),
    ] {
        page = fill(&page, marker, &text)?;
    }
    fs::write(format!("{HOME}/../docs/performance.svg"), chart::draw(outcomes))?;
    fs::write(path, page)?;
    eprintln!("wrote RESULTS.md, docs/performance.md and docs/performance.svg");
    Ok(())
}

fn fill(page: &str, marker: &str, text: &str) -> Result<String> {
    let open = format!("<!-- {marker} -->");
    let close = format!("<!-- /{marker} -->");
    let lacks = |marker| format!("docs/performance.md lacks the marker {marker}");
    let (before, rest) = page.split_once(&open).ok_or_else(|| lacks(&open))?;
    let (_, after) = rest.split_once(&close).ok_or_else(|| lacks(&close))?;
    Ok(format!("{before}{open}\n\n{text}\n{close}{after}"))
}

#[cfg(test)]
mod tests {
    use super::fill;

    #[test]
    fn filling_replaces_only_what_lies_between_the_markers() {
        let page = fill("a <!-- x -->old<!-- /x --> b", "x", "new\n").unwrap();
        assert_eq!(page, "a <!-- x -->\n\nnew\n\n<!-- /x --> b");
        assert!(fill(&page, "y", "new\n").is_err());
    }
}
