//! Prints the outcomes, and writes them between the markers of `docs/performance.md`.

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
    let path = format!("{HOME}/../docs/performance.md");
    let mut page = fs::read_to_string(&path)?;
    for (marker, text) in [
        ("chart", "![The time of one operation, by contender](performance.svg)\n".to_owned()),
        ("machine", machine::describe()?),
        ("targets", tables::targets(outcomes)),
        ("times", tables::times(outcomes)),
        ("scaling", tables::scaling(outcomes)),
    ] {
        page = fill(&page, marker, &text)?;
    }
    fs::write(format!("{HOME}/../docs/performance.svg"), chart::draw(outcomes))?;
    fs::write(path, page)?;
    eprintln!("wrote docs/performance.md and docs/performance.svg");
    Ok(())
}

fn fill(page: &str, marker: &str, text: &str) -> Result<String> {
    let (open, close) = (format!("<!-- {marker} -->"), format!("<!-- /{marker} -->"));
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
