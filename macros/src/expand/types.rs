//! Spells the types and bounds that generated code needs.

use crate::model::{Argument, Function, Subject};
use crate::syntax::{suffixed, text};
use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{Error, Generics, Path, parse_quote};

impl Subject {
    /// `Stack<T>` or `dyn Sim`.
    pub(super) fn ty(&self) -> TokenStream {
        let path = &self.path;
        if self.is_trait { quote!(dyn #path) } else { quote!(#path) }
    }

    /// `StackProxy<T>`, found the way the user found `Stack<T>`.
    pub(super) fn proxy(&self) -> Path {
        let mut path = self.path.clone();
        if let Some(last) = path.segments.last_mut() {
            last.ident = suffixed(&self.name, "Proxy");
        }
        path
    }

    /// The user's generics, with what it takes to send the arguments and results of `functions`.
    pub(super) fn generics_to_send(&self, functions: &[&Function]) -> Generics {
        let mut generics = self.generics.clone();
        // A bound cannot have a `cfg`, and the types of a function that is off may not exist.
        let certain = functions.iter().filter(|function| function.attrs.cfgs.is_empty());
        let mut sent: Vec<_> = certain.flat_map(|function| function.generic_types(self)).collect();
        sent.sort_by_key(|ty| text(ty));
        sent.dedup_by_key(|ty| text(ty));
        for ty in sent {
            generics.make_where_clause().predicates.push(parse_quote!(#ty: __rt::Message));
        }
        generics
    }
}

impl Function {
    /// What the caller gets.
    pub(super) fn answer(&self, subject: &Subject) -> TokenStream {
        let result = self.result.owned(subject);
        let krate = &subject.krate;
        if self.streams { quote!(#krate::Items<#result>) } else { result }
    }

    /// The types it sends that depend on the worker's parameters.
    pub(super) fn generic_types(&self, subject: &Subject) -> Vec<TokenStream> {
        let callbacks = self.args.iter().filter_map(Argument::callback);
        let arguments =
            self.args.iter().chain(callbacks.clone().flat_map(|callback| &callback.args));
        let results = callbacks.map(|callback| &callback.result).chain([&self.result]);
        let all = arguments.map(|argument| &argument.ty).chain(results);
        all.flat_map(|carried| carried.generic_types(subject)).collect()
    }
}

/// `generics` and the parameter `__M`, a mode that calls the subject.
pub fn with_mode(generics: &Generics, subject: &Subject) -> Generics {
    let ty = subject.ty();
    let mut generics = generics.clone();
    generics.params.push(parse_quote!(__M: __rt::Mode<Worker = #ty>));
    generics
}

/// A type that reports `mistake`. The compiler finds no further fault with code that uses it.
pub fn erroneous(mistake: &Error) -> TokenStream {
    let error = mistake.to_compile_error();
    quote!([(); #error])
}

/// A tuple of types, values or patterns, nested where it is longer than serde's longest.
pub fn tuple(items: impl IntoIterator<Item: ToTokens>) -> TokenStream {
    const LONGEST: usize = 16;
    let items: Vec<_> = items.into_iter().map(ToTokens::into_token_stream).collect();
    match items.as_slice() {
        [only] => quote!((#only,)),
        _ if items.len() <= LONGEST => quote!((#(#items),*)),
        _ => tuple(items.chunks(LONGEST).map(|chunk| tuple(chunk.to_vec())).collect::<Vec<_>>()),
    }
}
