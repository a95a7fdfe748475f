//! Spells a type that is sent in each of its forms, and lends the owned form as the written one.

use crate::model::{Carried, Container, Form, Subject};
use crate::syntax::{is_generic, with_arguments};
use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote};
use syn::Type;

/// The places that hold what the references inside an argument point to, for as long as the call lasts.
#[derive(Default)]
pub struct Arenas(Vec<Ident>);

impl Carried {
    /// The type as a function takes or returns it.
    pub(super) fn written(&self) -> TokenStream {
        self.written_for(None)
    }

    /// As [`Self::written`], with this `lifetime` for each borrow, for a place where none may be left out.
    pub(super) fn written_for(&self, lifetime: Option<&TokenStream>) -> TokenStream {
        let written = |part: &Self| part.written_for(lifetime);
        match &self.form {
            Form::Owned | Form::Str | Form::Lent => self.ty.to_token_stream(),
            Form::Borrowed(referent) => {
                let referent = written(referent);
                quote!(&#lifetime #referent)
            }
            Form::Cow(referent) => with_arguments(
                &self.ty,
                [lifetime.cloned().unwrap_or(quote!('_)), written(referent)],
            ),
            Form::Slice(element) => {
                let element = written(element);
                quote!([#element])
            }
            Form::Parts(_, parts) => self.with_parts(parts.iter().map(written).collect()),
        }
    }

    /// The type that the other side decodes.
    pub(super) fn owned(&self, subject: &Subject) -> TokenStream {
        let ty = &self.ty;
        let krate = &subject.krate;
        match &self.form {
            Form::Owned => quote!(#ty),
            Form::Borrowed(referent) | Form::Cow(referent) => referent.owned(subject),
            Form::Slice(element) => {
                let element = element.owned(subject);
                quote!(::std::vec::Vec<#element>)
            }
            Form::Str => quote!(::std::string::String),
            Form::Lent => quote!(<#ty as #krate::__private::Lend>::Owned),
            Form::Parts(_, parts) => {
                self.with_parts(parts.iter().map(|part| part.owned(subject)).collect())
            }
        }
    }

    /// The type that must be a `Message` for the written form and the owned one to be sent.
    pub(super) fn message(&self, subject: &Subject) -> TokenStream {
        match &self.form {
            Form::Borrowed(inner) | Form::Cow(inner) | Form::Slice(inner) => inner.message(subject),
            _ => self.owned(subject),
        }
    }

    /// Those of its types that depend on the worker's parameters, and must be messages.
    pub(super) fn generic_types(&self, subject: &Subject) -> Vec<TokenStream> {
        let all = self.leaves().into_iter().chain([self]);
        all.filter(|part| is_generic(&part.ty, &subject.generics))
            .map(|part| part.message(subject))
            .collect()
    }

    fn with_parts(&self, parts: Vec<TokenStream>) -> TokenStream {
        match &self.ty {
            Type::Tuple(_) => quote!((#(#parts,)*)),
            Type::Array(array) => {
                let len = &array.len;
                quote!([#(#parts)*; #len])
            }
            ty => with_arguments(ty, parts),
        }
    }

    /// Whether the owned form has to be taken apart to be lent.
    pub(super) fn has_inner_borrows(&self) -> bool {
        match &self.form {
            Form::Owned | Form::Str | Form::Lent => false,
            Form::Slice(element) => !element.is_owned(),
            Form::Borrowed(_) | Form::Cow(_) | Form::Parts(..) => true,
        }
    }

    /// An expression that makes the written form of an owned `value`. For an unsized type it makes what
    /// derefs to that.
    pub(super) fn lend(&self, value: TokenStream, arenas: &mut Arenas) -> TokenStream {
        let part = local("part", 0);
        let mut each = |carried: &Self| {
            let lent = carried.lend(quote!(#part), arenas);
            quote!(|#part| #lent)
        };
        let collect = |map: TokenStream, ty: TokenStream| {
            let items = quote!(::core::iter::IntoIterator::into_iter(#value));
            let mapped = quote!(::core::iter::Iterator::map(#items, #map));
            quote!(<#ty as ::core::iter::FromIterator<_>>::from_iter(#mapped))
        };
        match &self.form {
            _ if !self.has_inner_borrows() => value,
            Form::Borrowed(referent) => {
                let lent = referent.lend(value, arenas);
                let written = referent.written();
                let arena = arenas.add();
                quote!(#arena.keep::<#written>(#lent))
            }
            Form::Cow(referent) => {
                let lent = referent.lend(value, arenas);
                quote!(::std::borrow::Cow::Owned(#lent))
            }
            Form::Slice(element) => collect(each(element), quote!(::std::vec::Vec<_>)),
            Form::Parts(Container::Sequence, parts) => collect(each(&parts[0]), self.written()),
            Form::Parts(Container::Map, parts) => {
                let entry = lend_each(&parts[..2], &quote!(#part), arenas);
                collect(quote!(|#part| #entry), self.written())
            }
            Form::Parts(Container::Tuple, parts) => lend_each(parts, &value, arenas),
            Form::Parts(_, parts) => {
                let methods = [quote!(map), quote!(map_err)].into_iter().zip(parts);
                let maps = methods.filter(|(_, part)| !part.is_owned()).map(|(method, part)| {
                    let map = each(part);
                    quote!(.#method(#map))
                });
                quote!(#value #(#maps)*)
            }
            Form::Owned | Form::Str | Form::Lent => value,
        }
    }
}

/// Lends each of the `parts` of a `tuple`.
fn lend_each(parts: &[Carried], tuple: &TokenStream, arenas: &mut Arenas) -> TokenStream {
    let lent = parts.iter().enumerate().map(|(index, part)| {
        let index = syn::Index::from(index);
        part.lend(quote!(#tuple.#index), arenas)
    });
    quote!((#(#lent,)*))
}

impl Arenas {
    fn add(&mut self) -> Ident {
        let name = local("arena", self.0.len());
        self.0.push(name.clone());
        name
    }
}

impl ToTokens for Arenas {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        let names = &self.0;
        tokens.extend(quote!(#(let #names = __rt::Arena::new();)*));
    }
}

/// A name that cannot collide with the user's.
pub fn local(name: &str, index: usize) -> Ident {
    Ident::new(&format!("{name}{index}"), Span::mixed_site())
}
