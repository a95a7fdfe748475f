//! Renders a raw stack as text: adds names, drops runtime frames and folds recursion.

use super::code::{Code, ours};
use super::imp::{image, library_has_moved};
use super::stack::{CUT_SHORT, INTERPRETED, Source, Stack};
use super::symbolizer;
use super::unwinder::{self, Symbol};
use std::fmt::Write;
use std::path::Path;

#[derive(PartialEq)]
struct StackFrame {
    name: String,
    place: Option<String>,
    /// In the executable, or in the library that holds procworker.
    in_program: bool,
}

/// The longest round of recursion that is folded, in frames.
const LONGEST_CYCLE: usize = 30;

impl Stack {
    /// Numbered frames with their files and lines. It is slow.
    pub(crate) fn render(self) -> String {
        let Self::Raw(raw) = &self else { return self.show(true) };
        let source = Source::of(raw);
        if source.is_ours() {
            return self.show(true);
        }
        symbolizer::render(source.file, raw).unwrap_or_else(|| self.show(false))
    }

    /// Numbered frames with their addresses, for when there is no time to look them up.
    pub(crate) fn render_addresses(self) -> String {
        self.show(false)
    }

    fn show(self, look_up: bool) -> String {
        let raw = match self {
            Self::Text(text) => return text,
            Self::Raw(raw) => raw,
        };
        let frames: Vec<_> =
            raw.lines().filter_map(|line| resolve(line, look_up)).flatten().collect();
        let (frames, whole) = trim(&frames);
        let interpreted =
            raw.split_inclusive('\n').filter_map(|line| line.strip_prefix(INTERPRETED));
        let mut text = String::from_iter(interpreted) + &fold(frames);
        if !whole && raw.ends_with(CUT_SHORT) {
            text.push_str("      … and the stack goes on\n");
        }
        if !cfg!(feature = "backtrace") {
            text.push_str("      … for all frames and their names, turn on procworker's feature `backtrace`\n");
        }
        text
    }
}

/// The user's part of a stack, and whether its outer end was found.
fn trim(mut frames: &[StackFrame]) -> (&[StackFrame], bool) {
    let find =
        |frames: &[StackFrame], marker| frames.iter().position(|frame| frame.name.contains(marker));
    // std's markers enclose the user's frames. The serving loop puts the outer one there too.
    if let Some(marker) = find(frames, "__rust_end_short_backtrace") {
        let raising = frames[marker + 1..].iter().take_while(|frame| frame.raises_panic()).count();
        frames = &frames[marker + 1 + raising..];
    }
    let Some(marker) = find(frames, "__rust_begin_short_backtrace") else { return (frames, false) };
    // If the user's code was inlined into ours, ours is all there is to show.
    let end =
        frames[..marker].iter().rposition(StackFrame::is_users).map_or(marker, |last| last + 1);
    (&frames[..end], true)
}

/// Writes the frames, but only one round of any recursion.
fn fold(frames: &[StackFrame]) -> String {
    let mut text = String::new();
    let mut index = 0;
    while let rest @ [_, ..] = &frames[index..] {
        // How many frames carry on the pattern of the first `len`.
        let echo = |len| rest.iter().zip(rest.iter().skip(len)).take_while(|(a, b)| a == b).count();
        let cycle = (1..=LONGEST_CYCLE).map(|len| (len, echo(len))).find(|(len, n)| *n >= 2 * len);
        let (shown, folded) = cycle.unwrap_or((1, 0));
        for (number, frame) in (index..).zip(&rest[..shown]) {
            let _ = writeln!(text, "{number:4}: {}", frame.name);
            if let Some(place) = &frame.place {
                let _ = writeln!(text, "        at {}", shorten(place));
            }
        }
        let _ = match (shown, folded) {
            (_, 0) => Ok(()),
            (1, _) => writeln!(text, "      … {folded} more frames like this one"),
            _ => writeln!(text, "      … {folded} more frames that repeat these {shown}"),
        };
        index += shown + folded;
    }
    text
}

// With only line tables an inlined function has a bare name, and with no debug information no frame
// has a place. So both are looked at.
impl StackFrame {
    fn is_in(&self, path: &str) -> bool {
        self.place.as_ref().is_some_and(|place| place.contains(path))
    }

    fn raises_panic(&self) -> bool {
        ["rust_begin_unwind", "core::panicking::"].iter().any(|name| self.name.contains(name))
            || self.is_in("/core/src/panicking.rs")
    }

    fn is_users(&self) -> bool {
        // An `Environment` is the one trait of ours that users implement by hand.
        let is_ours = self.name.replace(" as procworker::vec_env::", "").contains("procworker::")
            || self.is_in(with_slashes(file!().as_ref()).trim_end_matches("sys/symbols.rs"));
        let name = self.name.trim_start_matches('<');
        let is_stds = ["core::", "alloc::", "std::"].iter().any(|root| name.starts_with(root))
            || self.is_in("/rustc/");
        self.in_program && !is_ours && !is_stds
    }
}

/// Leaves out the directories that say nothing: the compiler's, the registry's and the current one.
fn shorten(place: &str) -> String {
    // Each is followed by a directory that is named by a hash.
    let after = |root| Some(place.split_once(root)?.1.split_once('/')?.1);
    if let Some(rest) = after("/rustc/") {
        format!("<rust>/{rest}")
    } else if let Some(rest) = after("/registry/src/") {
        format!("<registry>/{rest}")
    } else {
        let place = Path::new(place);
        let here = std::env::current_dir().unwrap_or_default();
        let relative = place.strip_prefix(&here).ok().filter(|_| here.parent().is_some());
        with_slashes(relative.unwrap_or(place))
    }
}

fn with_slashes(path: &Path) -> String {
    path.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
}

/// The frames of one raw line: several where calls were inlined.
fn resolve(line: &str, look_up: bool) -> Option<Vec<StackFrame>> {
    let mut fields = line.split('\t');
    let offset = usize::from_str_radix(fields.next()?, 16).ok()?;
    let library = fields.next()?;
    let symbol = fields.next()?;
    let in_program = library.is_empty();
    let (address, here) = if in_program {
        locate_code(Code(offset as u64))
    } else {
        let image = look_up.then(|| image::find(&|image| image.path == Path::new(library)));
        (
            format!("{library}+{offset:#x}"),
            image.flatten().map(|image| image.base.wrapping_add(offset)),
        )
    };
    let mut frames = Vec::new();
    if look_up && let Some(here) = here {
        unwinder::look_up(here, |Symbol { name, place }| {
            let place = place.map(|(file, line)| format!("{}:{line}", with_slashes(file)));
            let place = place.or_else(|| (!in_program).then(|| address.clone()));
            frames.push(StackFrame { name, place, in_program });
        });
    }
    if frames.is_empty() {
        frames.push(match symbol {
            "" => StackFrame { name: address, place: None, in_program },
            _ => StackFrame { name: symbol.into(), place: Some(address), in_program },
        });
    }
    Some(frames)
}

/// How to write the address of `code`, and where to look it up.
fn locate_code(code: Code) -> (String, Option<usize>) {
    let here = code.address().addr();
    match code.offset_in_library() {
        // Symbols are read from the file by its name, so another build would give wrong ones.
        Some(offset) => (
            format!("{}+{offset:#x}", ours().path.display()),
            (!library_has_moved()).then_some(here),
        ),
        None => (format!("executable+{:#x}", code.0), Some(here)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folded(names: &str) -> Vec<String> {
        let frame = |name: char| StackFrame { name: name.into(), place: None, in_program: true };
        let frames: Vec<_> = names.chars().map(frame).collect();
        fold(&frames).lines().map(|line| line.trim().into()).collect()
    }

    #[test]
    fn paths_lose_only_what_says_nothing() {
        assert_eq!(shorten("/rustc/5980/library/std/lib.rs:1"), "<rust>/library/std/lib.rs:1");
        assert_eq!(shorten("/u/.cargo/registry/src/x-19/lua-1/a.c:2"), "<registry>/lua-1/a.c:2");
        let own = std::env::current_dir().unwrap().join("src/a.rs:3");
        assert_eq!(shorten(&with_slashes(&own)), "src/a.rs:3");
        assert_eq!(shorten("/lib/libc.so.6+0x10"), "/lib/libc.so.6+0x10");
    }

    #[test]
    fn three_rounds_of_recursion_are_folded_and_two_are_not() {
        assert_eq!(folded("aab"), ["0: a", "1: a", "2: b"]);
        assert_eq!(folded("xaaay"), ["0: x", "1: a", "… 2 more frames like this one", "4: y"]);
        assert_eq!(
            folded("abababay"),
            ["0: a", "1: b", "… 5 more frames that repeat these 2", "7: y"]
        );
    }
}
