//! Writes the request and response enums.

use super::function::each;
use crate::model::{Carried, Function, Subject};
use crate::syntax::{find_ident, suffixed, variant_name};
use proc_macro2::TokenStream;
use quote::quote;
use syn::Visibility;
use syn::ext::IdentExt;

pub fn expand(subject: &Subject, methods: &[&Function]) -> TokenStream {
    let name = subject.name.unraw();
    let certain = || methods.iter().filter(|method| method.attrs.cfgs.is_empty());
    let request = definition(
        subject,
        "Request",
        &format!(" A call to `{name}` as a value, for `Handle::request`."),
        &each(methods, |method| request_variant(subject, method)),
        &certain().flat_map(|method| &method.args).map(|argument| &argument.ty).collect::<Vec<_>>(),
    );
    let response = definition(
        subject,
        "Response",
        &format!(" The result of a [`{name}Request`], in the variant of the same name."),
        &each(methods, |method| response_variant(subject, method)),
        &certain().map(|method| &method.result).collect::<Vec<_>>(),
    );
    quote!(#request #response)
}

/// `held` are the types that the enum holds under every `cfg`.
fn definition(
    subject: &Subject,
    suffix: &str,
    summary: &str,
    variants: &TokenStream,
    held: &[&Carried],
) -> TokenStream {
    let Subject { krate, generics, allows, .. } = subject;
    let name = suffixed(&subject.name, suffix);
    let bounds = &generics.where_clause;
    let is_held =
        |name| held.iter().any(|carried| find_ident(&carried.ty, &|word| word == name).is_some());
    let names = generics.type_params().map(|parameter| &parameter.ident);
    let unused: Vec<_> = names.filter(|name| !is_held(*name)).collect();
    // An enum must use each type parameter. No value has this variant, so a `match` can omit it.
    let marker = (!unused.is_empty()).then(|| {
        quote! {
            #[doc(hidden)]
            __Unused(::core::convert::Infallible, ::core::marker::PhantomData<fn(#(&#unused),*)>),
        }
    });
    quote! {
        #[doc = #summary]
        #[derive(#krate::__private::PlainData)]
        #[plain_data(#krate)]
        #(#allows)*
        #[allow(private_bounds, private_interfaces)]
        #[non_exhaustive]
        pub enum #name #generics #bounds { #variants #marker }
    }
}

fn request_variant(subject: &Subject, method: &Function) -> TokenStream {
    let variant = variant_name(&method.name);
    let allows = &method.attrs.allows;
    let summary = format!(" Calls `{}`.", method.name.unraw());
    let fields = method.args.iter().map(|argument| {
        let name = &argument.name;
        let ty = argument.ty.owned(subject);
        let summary = format!(" The argument `{}`.", name.unraw());
        quote!(#[doc = #summary] #name: #ty)
    });
    let fields = (!method.args.is_empty()).then(|| quote!({ #(#fields),* }));
    // No other crate may call a method that is not `pub`, so none may make its variant.
    let is_restricted = !matches!(method.vis, Visibility::Public(_));
    let restriction = is_restricted.then(|| quote!(#[non_exhaustive]));
    quote!(#[doc = #summary] #(#allows)* #restriction #variant #fields,)
}

fn response_variant(subject: &Subject, method: &Function) -> TokenStream {
    let variant = variant_name(&method.name);
    let allows = &method.attrs.allows;
    let summary = format!(" What `{}` returned.", method.name.unraw());
    let ty = method.answer(subject);
    quote!(#[doc = #summary] #(#allows)* #variant(#ty),)
}
