//! Gives the request and response enums `Debug`, `Clone` and equality, as far as their fields go.
//!
//! Std's derives would demand these of the user's types. This is a derive too, and not part of
//! `expand`, because a derive sees the enum after the compiler has applied each `cfg`.

use crate::syntax::{is_generic, text};
use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};
use syn::ext::IdentExt;
use syn::{Data, DeriveInput, Error, Fields, Path, Result, Type, Variant, parse_quote};

pub fn derive(item: &DeriveInput) -> Result<TokenStream> {
    let helper = item.attrs.iter().find(|attr| attr.path().is_ident("plain_data"));
    let (Data::Enum(data), Some(helper)) = (&item.data, helper) else {
        return Err(Error::new(item.ident.span(), "only `#[worker]` uses this derive"));
    };
    let krate = helper.parse_args_with(Path::parse_mod_style)?;
    let variants: Vec<_> = data.variants.iter().collect();
    let fields = variants.iter().flat_map(|variant| &variant.fields);
    let mut types: Vec<_> = fields.map(|field| &field.ty).collect();
    types.sort_by_key(|ty| text(ty));
    types.dedup_by_key(|ty| text(ty));
    let generic: Vec<_> =
        types.iter().copied().filter(|ty| is_generic(ty, &item.generics)).collect();

    let debug = header(item, &quote!(::core::fmt::Debug), &generic);
    let clone = header(item, &quote!(::core::clone::Clone), &types);
    let equal = header(item, &quote!(::core::cmp::PartialEq), &types);
    let total = header(item, &quote!(::core::cmp::Eq), &types);
    let debug_arms = variants.iter().map(|variant| debug_arm(variant, &krate));
    let clone_arms = variants.iter().map(|variant| clone_arm(variant));
    let equal_arms = variants.iter().map(|variant| equal_arm(variant));
    Ok(quote! {
        #debug {
            fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                match *self { #(#debug_arms)* }
            }
        }
        #clone {
            fn clone(&self) -> Self {
                match *self { #(#clone_arms)* }
            }
        }
        #equal {
            fn eq(&self, other: &Self) -> bool {
                match *self { #(#equal_arms)* }
            }
        }
        #total {}
    })
}

/// The start of an impl of `name` that applies if each of `types` has that trait.
fn header(item: &DeriveInput, name: &TokenStream, types: &[&Type]) -> TokenStream {
    let mut generics = item.generics.clone();
    for ty in types {
        // Without the `for`, a bound that is false for a concrete type is an error.
        generics.make_where_clause().predicates.push(parse_quote!(for<'__any> #ty: #name));
    }
    let ident = &item.ident;
    let (parameters, arguments, bounds) = generics.split_for_impl();
    quote!(#[automatically_derived] impl #parameters #name for #ident #arguments #bounds)
}

fn debug_arm(variant: &Variant, krate: &Path) -> TokenStream {
    let (pattern, values) = pattern(variant, "own");
    let name = variant.ident.to_string();
    let values = values.iter().map(|value| quote!(#krate::__private::Shown(#value).debug()));
    if let Fields::Named(_) = variant.fields {
        let names = variant.fields.iter().flat_map(|field| &field.ident);
        let names = names.map(|name| name.unraw().to_string());
        quote!(#pattern => f.debug_struct(#name) #(.field(#names, #values))* .finish(),)
    } else {
        quote!(#pattern => f.debug_tuple(#name) #(.field(#values))* .finish(),)
    }
}

fn clone_arm(variant: &Variant) -> TokenStream {
    let (pattern, values) = pattern(variant, "own");
    let name = &variant.ident;
    let members = variant.fields.members();
    quote!(#pattern => Self::#name { #(#members: ::core::clone::Clone::clone(#values)),* },)
}

fn equal_arm(variant: &Variant) -> TokenStream {
    let (own, left) = pattern(variant, "own");
    let (other, right) = pattern(variant, "other");
    quote!(#own => ::core::matches!(*other, #other if true #(&& #left == #right)*),)
}

/// A pattern that borrows each field, and the names it binds.
fn pattern(variant: &Variant, prefix: &str) -> (TokenStream, Vec<Ident>) {
    let name = &variant.ident;
    let members = variant.fields.members();
    let values: Vec<_> =
        (0..variant.fields.len()).map(|at| format_ident!("{prefix}{at}")).collect();
    (quote!(Self::#name { #(#members: ref #values),* }), values)
}
