//! Compares what each file in `snapshots/` expands to with the `.expanded.rs` beside it.
//!
//! `SNAPSHOTS=overwrite cargo test -p procworker-macros` writes them anew.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use std::path::Path;
use std::{env, fs};
use syn::{Item, Meta};

fn expand(mut item: Item) -> TokenStream {
    let attrs = match &mut item {
        Item::Struct(item) => &mut item.attrs,
        Item::Impl(item) => &mut item.attrs,
        Item::Trait(item) => &mut item.attrs,
        _ => panic!("a snapshot holds only structs, impls and traits"),
    };
    let options = match attrs.remove(0).meta {
        Meta::List(list) => list.tokens,
        _ => TokenStream::new(),
    };
    crate::run(options, item.into_token_stream())
}

fn compare(name: &str) {
    let input = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("snapshots/{name}.rs"));
    let file = syn::parse_file(&fs::read_to_string(&input).unwrap()).unwrap();
    let tokens = file.items.into_iter().map(expand).collect();
    let expanded = prettyplease::unparse(&syn::parse2(tokens).unwrap());
    let snapshot = input.with_extension("expanded.rs");
    if env::var_os("SNAPSHOTS").is_some_and(|mode| mode == "overwrite") {
        fs::write(&snapshot, &expanded).unwrap();
    }
    let expected = fs::read_to_string(&snapshot).unwrap();
    assert!(
        expanded == expected,
        "{name} changed: rerun with SNAPSHOTS=overwrite and read the diff"
    );
}

#[test]
fn a_struct_and_its_impl_expand_as_recorded() {
    compare("struct");
}

#[test]
fn generics_and_options_expand_as_recorded() {
    compare("generic");
}

#[test]
fn a_trait_expands_as_recorded() {
    compare("trait");
}

#[test]
fn a_half_typed_body_leaves_every_method_on_the_proxy() {
    let item = quote! {
        impl Env {
            pub fn step(&mut self) { self. }
            pub fn reset(&mut self) { let }
        }
    };
    let expanded = crate::run(TokenStream::new(), item.clone()).to_string();
    assert!(expanded.starts_with(&item.to_string()));
    assert!(expanded.contains("EnvRequest :: Step") && expanded.contains("EnvRequest :: Reset"));
    assert!(!expanded.contains("compile_error"));
}

#[test]
fn only_a_stream_that_may_change_its_worker_waits_to_be_asked() {
    let cases = [
        (quote!(), quote!(&mut self), "OnDemand"),
        (quote!(), quote!(self: &mut Self), "OnDemand"),
        (quote!(), quote!(&self), "Ahead"),
        (quote!(), quote!(self: &Self), "Ahead"),
        (quote!(#[worker(run_ahead)]), quote!(&mut self), "Ahead"),
        (quote!(#[worker(run_ahead)]), quote!(&self), "Ahead"),
        (quote!(#[worker(read_only)]), quote!(&mut self), "Ahead"),
    ];
    for (option, receiver, pace) in cases {
        let signature = quote!(fn jobs(#receiver) -> impl Iterator<Item = u32>);
        let of_struct = quote!(impl Queue { #option pub #signature { 0..1 } });
        let of_trait = quote!(trait Queue { #option #signature; });
        for item in [of_struct, of_trait] {
            let expanded = crate::run(TokenStream::new(), item.clone()).to_string();
            assert!(expanded.contains(&format!("Pace :: {pace}")), "{item}");
            assert!(!expanded.contains("compile_error"), "{item}");
        }
    }
}
