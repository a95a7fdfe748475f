//! Reads the options in `#[worker(..)]`.

use super::members::is_marker;
use crate::syntax::ungroup;
use proc_macro2::{Span, TokenStream, TokenTree};
use std::time::Duration;
use syn::parse::Parser;
use syn::{Attribute, Error, Ident, LitStr, Meta, Path, Result};

/// The options of one item, function or field.
#[derive(Default)]
pub struct Options {
    pub krate: Option<Path>,
    pub self_describing: bool,
    pub has_tokio: bool,
    pub timeout: Option<Duration>,
    given: Vec<Ident>,
}

/// What the attribute is on.
#[derive(Clone, Copy)]
pub enum Place {
    Struct,
    Interface,
    Function,
    Field,
}

/// Each option's name, how it is written, and where it goes.
const KNOWN: [(&str, &str, &str); 13] = [
    ("crate", "crate = path", "a struct, an impl or a trait"),
    ("codec", "codec = \"self-describing\"", "an impl or a trait"),
    ("runtime", "runtime = \"tokio\"", "an impl or a trait"),
    ("skip", "skip", "a method or a constructor"),
    ("flatten", "flatten", "a method"),
    ("timeout", "timeout = \"250ms\"", "a method"),
    ("save", "save", "a method"),
    ("restore", "restore", "a method"),
    ("after_fork", "after_fork", "a method"),
    ("owns_resources", "owns_resources", "a method that has `after_fork`"),
    ("read_only", "read_only", "a method"),
    ("run_ahead", "run_ahead", "a method that streams"),
    ("get", "get", "a field"),
];

impl Place {
    fn accepts(self, option: &str) -> bool {
        match self {
            Self::Struct => option == "crate",
            Self::Interface => matches!(option, "crate" | "codec" | "runtime"),
            Self::Function => !matches!(option, "crate" | "codec" | "runtime" | "get"),
            Self::Field => option == "get",
        }
    }

    /// "`a`, `b` or `c`".
    fn choices(self) -> String {
        let accepted = KNOWN.iter().filter(|(name, ..)| self.accepts(name));
        let list =
            accepted.map(|(_, usage, _)| format!("`{usage}`")).collect::<Vec<_>>().join(", ");
        match list.rsplit_once(", ") {
            Some((others, last)) => format!("{others} or {last}"),
            None => list,
        }
    }
}

impl Options {
    /// The options in the attribute that invoked the macro.
    pub fn of_item(list: TokenStream, place: Place, errors: &mut Vec<Error>) -> Self {
        let mut options = Self::default();
        options.read_list(list, place, errors);
        options
    }

    /// The options on a function or a field.
    pub fn of_member(attrs: &[Attribute], place: Place, errors: &mut Vec<Error>) -> Self {
        let mut options = Self::default();
        for attr in attrs.iter().filter(|attr| is_marker(attr.path())) {
            match &attr.meta {
                Meta::List(list) if !list.tokens.is_empty() => {
                    options.read_list(list.tokens.clone(), place, errors);
                }
                _ => {
                    let choices = place.choices();
                    let message = format!("here `#[worker(..)]` needs an option: {choices}");
                    errors.push(Error::new_spanned(attr, message));
                }
            }
        }
        options
    }

    /// Where the option `name` was given.
    pub fn span(&self, name: &str) -> Option<Span> {
        self.given.iter().find(|given| *given == name).map(Ident::span)
    }

    fn read_list(&mut self, list: TokenStream, place: Place, errors: &mut Vec<Error>) {
        let tokens = ungroup(list);
        for option in tokens.split(|token| is_mark(token, ',')) {
            if let [name, rest @ ..] = option
                && let Err(mistake) = self.read(name, rest, place)
            {
                errors.push(mistake);
            }
        }
    }

    fn read(&mut self, name: &TokenTree, rest: &[TokenTree], place: Place) -> Result<()> {
        let fail = |message: String| Err(Error::new(name.span(), message));
        let known = KNOWN.iter().find(|(known, ..)| name.to_string() == *known);
        let (Some(&(option, usage, home)), TokenTree::Ident(ident)) = (known, name) else {
            return fail(format!("unknown option `{name}`: expected {}", place.choices()));
        };
        if !place.accepts(option) {
            return fail(format!("`{option}` goes on {home}: move it there"));
        }
        if self.span(option).is_some() {
            return fail(format!("`{option}` is given twice: remove one"));
        }
        self.given.push(ident.clone());

        let written: TokenStream = [name].into_iter().chain(rest).cloned().collect();
        let misuse = |_| Error::new_spanned(&written, format!("write this as `{usage}`"));
        let value: TokenStream = match rest {
            [equals, value @ ..] if is_mark(equals, '=') => value.iter().cloned().collect(),
            _ => TokenStream::new(),
        };
        match option {
            "crate" => self.krate = Some(Path::parse_mod_style.parse2(value).map_err(misuse)?),
            "codec" => self.self_describing = codec(&syn::parse2(value).map_err(misuse)?)?,
            "runtime" => {
                runtime(&syn::parse2(value).map_err(misuse)?)?;
                self.has_tokio = true;
            }
            "timeout" => self.timeout = Some(timeout(&syn::parse2(value).map_err(misuse)?)?),
            _ if rest.is_empty() => {}
            _ => {
                let message = format!("`{option}` takes no value: write just `{usage}`");
                return Err(Error::new_spanned(&written, message));
            }
        }
        Ok(())
    }
}

fn is_mark(token: &TokenTree, mark: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == mark)
}

/// Whether `name` is the self-describing codec.
fn codec(name: &LitStr) -> Result<bool> {
    match name.value().as_str() {
        "self-describing" => Ok(true),
        "compact" => Ok(false),
        _ => {
            let message =
                "unknown codec: write \"self-describing\", or \"compact\" for the default";
            Err(Error::new(name.span(), message))
        }
    }
}

fn runtime(name: &LitStr) -> Result<()> {
    let message = match name.value().as_str() {
        "tokio" if cfg!(feature = "tokio") => return Ok(()),
        "tokio" => {
            "this needs the feature `tokio` of procworker: add `features = [\"tokio\"]` to that dependency"
        }
        _ => {
            "unknown runtime: write \"tokio\", or remove the option if the futures need no runtime"
        }
    };
    Err(Error::new(name.span(), message))
}

fn timeout(text: &LitStr) -> Result<Duration> {
    let message = match duration(&text.value()) {
        Some(Duration::ZERO) => "a limit of zero would kill the worker on every call: raise it",
        Some(limit) => return Ok(limit),
        None => {
            "expected a number and a unit (ns, us, ms, s, min or h), as in \"250ms\" or \"1.5s\""
        }
    };
    Err(Error::new(text.span(), message))
}

fn duration(text: &str) -> Option<Duration> {
    const SECOND: u128 = 1_000_000_000;
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.')?);
    let unit = match unit.trim_start() {
        "ns" => 1,
        "us" | "µs" => 1_000,
        "ms" => 1_000_000,
        "s" => SECOND,
        "m" | "min" => 60 * SECOND,
        "h" => 3600 * SECOND,
        _ => return None,
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let nanos = digits.checked_mul(unit)? / 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    Some(Duration::new((nanos / SECOND).try_into().ok()?, (nanos % SECOND).try_into().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_exact() {
        let cases = [("7ns", 7), ("3us", 3_000), ("250ms", 250_000_000), ("0.1 s", 100_000_000)];
        for (text, nanos) in cases {
            assert_eq!(duration(text), Some(Duration::from_nanos(nanos)), "{text}");
        }
        assert_eq!(duration("1.5min"), Some(Duration::from_secs(90)));
        assert_eq!(duration("2h"), Some(Duration::from_secs(7200)));
    }

    #[test]
    fn what_is_no_duration_is_refused() {
        for text in ["", "5", "s", ".s", "-1s", "1.2.3s", "1e3s", "5 days", "99999999999999999999h"]
        {
            assert_eq!(duration(text), None, "{text}");
        }
    }
}
