//! The `#[worker]` attribute. Depend on `procworker`, which re-exports it.
//!
//! An item passes three stages: `parse` reads it into the `model`, `check` finds what cannot cross
//! a process boundary, and `expand` writes the code. Mistakes are collected along the way, and the
//! user's item is always emitted.
#![forbid(unsafe_code)]

mod check;
mod expand;
mod model;
mod parse;
mod plain_data;
#[cfg(test)]
mod snapshots;
mod syntax;

use proc_macro2::TokenStream;
use syn::{DeriveInput, Error, parse_macro_input};

/// This attribute is defined in `procworker-macros`, whose version `procworker` pins.
#[proc_macro_attribute]
pub fn worker(
    options: proc_macro::TokenStream,
    item: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    run(options.into(), item.into()).into()
}

#[doc(hidden)]
#[proc_macro_derive(PlainData, attributes(plain_data))]
pub fn derive_plain_data(item: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let item = parse_macro_input!(item as DeriveInput);
    plain_data::derive(&item).unwrap_or_else(Error::into_compile_error).into()
}

fn run(options: TokenStream, tokens: TokenStream) -> TokenStream {
    let mut errors = Vec::new();
    let mut output = parse::without_markers(tokens.clone());
    if let Some(item) = parse::item(options, tokens, &mut errors) {
        output.extend(expand::item(&check::item(item, &mut errors)));
    }
    output.extend(errors.into_iter().map(Error::into_compile_error));
    output
}
