//! Writes what a struct or a trait gives: the proxy type and its getters.

use super::function::{each, sound, stubs};
use super::types::{erroneous, with_mode};
use super::unnamed_scope;
use crate::model::{Declaration, Function, Subject};
use crate::syntax::suffixed;
use proc_macro2::TokenStream;
use quote::quote;
use syn::ext::IdentExt;
use syn::parse_quote;

pub fn expand(subject: &Subject, declaration: &Declaration) -> TokenStream {
    let Subject { krate, generics, allows, .. } = subject;
    let vis = &declaration.vis;
    let ty = subject.ty();
    let name = suffixed(&subject.name, "Proxy");
    let bounds = &generics.where_clause;
    let bare_name = subject.name.unraw().to_string();
    let can_have_proxy = !subject.is_trait && generics.lifetimes().next().is_none();
    if let Some(mistake) = declaration.mistake.as_ref().filter(|_| !can_have_proxy) {
        let error = erroneous(mistake);
        return quote! {
            #[allow(type_alias_bounds)]
            #vis type #name #generics = #error;
        };
    }

    let summary = format!(" Calls a [`{bare_name}`] that runs as a worker.");
    let verdict = match &declaration.mistake {
        Some(mistake) => Some(mistake.to_compile_error()),
        // A generic struct may be a worker for some arguments only.
        None => generics.params.is_empty().then(|| quote!(__rt::has_impl::<#ty>();)),
    };
    let standard = standard_traits(subject);
    let getters = getters(subject, &declaration.getters);
    let scope = unnamed_scope(subject, &quote!(#verdict #standard #getters));
    quote! {
        #[doc = #summary]
        ///
        /// Clones call the same worker, also from another process that they are sent to. Dropping
        /// the last one shuts it down. Beside the methods below it has `send()`, `with_timeout(limit)`
        /// and `handle()`, from `procworker::Proxy`.
        #(#allows)*
        #vis struct #name #generics (#krate::__private::Base<#ty>) #bounds;
        #scope
    }
}

/// A derive would ask the same traits of the worker's type parameters.
fn standard_traits(subject: &Subject) -> TokenStream {
    let ty = subject.ty();
    let proxy = subject.proxy();
    let name = suffixed(&subject.name, "Proxy").to_string();
    let (parameters, _, bounds) = subject.generics.split_for_impl();
    let mut sent = subject.generics.clone();
    let bounds_to_send = &mut sent.make_where_clause().predicates;
    for name in subject.generics.type_params().map(|parameter| &parameter.ident) {
        bounds_to_send.push(parse_quote!(#name: 'static));
    }
    sent.params.insert(0, parse_quote!('__de));
    let (with_lifetime, _, sent) = sent.split_for_impl();
    quote! {
        #[automatically_derived]
        impl #parameters __rt::serde::Serialize for #proxy #sent {
            fn serialize<__S: __rt::serde::Serializer>(&self, to: __S) -> ::core::result::Result<__S::Ok, __S::Error> {
                __rt::serde::Serialize::serialize(&self.0, to)
            }
        }

        #[automatically_derived]
        impl #with_lifetime __rt::serde::Deserialize<'__de> for #proxy #sent {
            fn deserialize<__D: __rt::serde::Deserializer<'__de>>(from: __D) -> ::core::result::Result<Self, __D::Error> {
                __rt::serde::Deserialize::deserialize(from).map(Self)
            }
        }

        #[automatically_derived]
        impl #parameters ::core::clone::Clone for #proxy #bounds {
            fn clone(&self) -> Self {
                Self(::core::clone::Clone::clone(&self.0))
            }
        }

        #[automatically_derived]
        impl #parameters ::core::fmt::Debug for #proxy #bounds {
            fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                f.debug_tuple(#name).field(&self.0).finish()
            }
        }

        impl #parameters ::core::ops::Deref for #proxy #bounds {
            type Target = __rt::Base<#ty>;

            fn deref(&self) -> &Self::Target {
                &self.0
            }
        }
    }
}

fn getters(subject: &Subject, all: &[Function]) -> TokenStream {
    let ty = subject.ty();
    let proxy = subject.proxy();
    let getters = sound(all);
    let (parameters, _, bounds) = subject.generics.split_for_impl();
    let view_generics = with_mode(&subject.generics, subject);
    let (view_parameters, ..) = view_generics.split_for_impl();
    let impl_proxy = quote!(impl #parameters #proxy #bounds);
    let impl_view = quote!(impl #view_parameters __Getters<__M> #bounds);
    let stubs = stubs(all, &impl_proxy, &impl_view);

    let descriptions = each(&getters, Function::description);
    let callers = (!getters.is_empty()).then(|| {
        let on_proxy = each(&getters, |getter| getter.on_proxy(subject));
        let on_view = each(&getters, |getter| getter.on_view(subject));
        quote!(#impl_proxy { #on_proxy } #impl_view { #on_view })
    });
    let arms = each(&getters, |getter| getter.worker_arm(subject, &[]));
    let constants = each(&getters, Function::list_entry);
    let sendable = subject.generics_to_send(&getters).where_clause;
    let bare_name = subject.name.unraw().to_string();
    let path = &subject.path;
    // Behind a reference, a bare `dyn Sim` would take the lifetime of the reference.
    let worker = if subject.is_trait { quote!((dyn #path + 'static)) } else { quote!(#path) };
    quote! {
        #descriptions
        pub struct __Getters<__M>(__M);
        #callers
        #stubs

        #[doc(hidden)]
        impl #parameters __rt::Fields<#ty> for #proxy #sendable {
            type View<__M> = __Getters<__M>;

            const NAME: &'static str = #bare_name;

            fn wrap(base: __rt::Base<#ty>) -> Self {
                Self(base)
            }

            fn view<__M>(mode: __M) -> __Getters<__M> {
                __Getters(mode)
            }

            fn get(worker: &#worker, id: u16, call: &mut __rt::Incoming<'_>) -> __rt::Result<()> {
                match id {
                    #arms
                    _ => ::core::result::Result::Err(__rt::unknown(id)),
                }
            }

            fn getters() -> ::std::vec::Vec<&'static __rt::Method> {
                ::std::vec![#constants]
            }
        }
    }
}
