//! Reads an annotated item into the model.

mod argument;
mod carried;
mod function;
mod members;
mod options;

pub use members::{with_sized_bounds, without_markers};

use crate::model::{Declaration, Interface, Item, Subject};
use crate::syntax::{peel, regroup, spell_out_self, ungroup};
use options::{Options, Place};
use proc_macro2::{Delimiter, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::{Attribute, Error, Generics, Ident, ItemImpl, ItemStruct, ItemTrait, Type, Visibility};
use syn::{ItemEnum, ItemUnion, Path, parse_quote};

/// What the subject of an item is.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Type,
    Trait,
}

/// The item, or nothing if no code can be made from it.
pub fn item(options: TokenStream, tokens: TokenStream, errors: &mut Vec<Error>) -> Option<Item> {
    // Without its body, an impl or a trait parses even while a method is half typed.
    let mut header = ungroup(tokens.clone());
    let mut body = TokenStream::new();
    if let Some(TokenTree::Group(group)) = header.last().cloned()
        && group.delimiter() == Delimiter::Brace
    {
        body = group.stream();
        header.pop();
        header.push(regroup(&group, TokenStream::new()));
    }
    // Where parsing fails, the compiler reports the syntax error in the item that we emit.
    match syn::parse2(header.into_iter().collect()).ok()? {
        syn::Item::Impl(item) => of_impl(item, options, body, errors),
        syn::Item::Trait(item) => Some(of_trait(item, options, body, errors)),
        syn::Item::Struct(_) => Some(of_struct(syn::parse2(tokens).ok()?, options, errors)),
        syn::Item::Enum(ItemEnum { enum_token, vis, ident, generics, .. }) => {
            Some(of_other_type(&enum_token, vis, ident, generics, options, errors))
        }
        syn::Item::Union(ItemUnion { union_token, vis, ident, generics, .. }) => {
            Some(of_other_type(&union_token, vis, ident, generics, options, errors))
        }
        syn::Item::Fn(_) if !options.is_empty() => {
            let message = "nothing reads these options: write `#[worker]` above this function's \
                           impl, and keep them out of `cfg_attr`";
            errors.push(Error::new_spanned(options, message));
            None
        }
        syn::Item::Fn(item) => {
            let message = "`#[worker]` cannot go on a function alone: write it above the struct \
                           and its impl, or run a free function with `procworker::spawn`";
            errors.push(Error::new(item.sig.ident.span(), message));
            None
        }
        item => {
            let message = "`#[worker]` goes on a struct and its impl, or on a trait";
            errors.push(Error::new_spanned(item, message));
            None
        }
    }
}

fn of_struct(item: ItemStruct, options: TokenStream, errors: &mut Vec<Error>) -> Item {
    let options = Options::of_item(options, Place::Struct, errors);
    let subject = declared(item.ident, item.generics, Kind::Type, &item.attrs, &options);
    let getters = function::getters(&item.fields, &item.vis, &subject, errors);
    let declaration = Declaration { vis: item.vis, getters, mistake: None };
    Item { subject, declaration: Some(declaration), interface: None }
}

fn of_other_type(
    keyword: &dyn ToTokens,
    vis: Visibility,
    name: Ident,
    generics: Generics,
    options: TokenStream,
    errors: &mut Vec<Error>,
) -> Item {
    let options = Options::of_item(options, Place::Struct, errors);
    let message = format!(
        "a worker must be a struct: keep this {} in a field of one, and move `#[worker]` there",
        keyword.to_token_stream()
    );
    let mistake = Some(Error::new_spanned(keyword, message));
    Item {
        subject: declared(name, generics, Kind::Type, &[], &options),
        declaration: Some(Declaration { vis, getters: Vec::new(), mistake }),
        interface: None,
    }
}

fn of_impl(
    item: ItemImpl,
    options: TokenStream,
    body: TokenStream,
    errors: &mut Vec<Error>,
) -> Option<Item> {
    if let Some((path, _)) = &item.trait_ {
        let message = "`#[worker]` cannot go on the impl of a trait: write it above the trait's \
                       definition, or above a plain `impl` whose methods call these";
        errors.push(Error::new_spanned(path, message));
        return None;
    }
    let path = match peel(&item.self_ty) {
        Type::Path(ty) if ty.qself.is_none() => ty.path.clone(),
        ty => {
            let message = "expected the name of a `#[worker]` struct; for `dyn Trait`, write \
                           `#[worker]` above the trait's definition";
            errors.push(Error::new_spanned(ty, message));
            return None;
        }
    };
    let options = Options::of_item(options, Place::Interface, errors);
    let name = path.segments.last()?.ident.clone();
    let subject = subject(name, path, item.generics, Kind::Type, &item.attrs, &options);
    let interface = interface(body, &subject, &options, errors);
    Some(Item { subject, declaration: None, interface: Some(interface) })
}

fn of_trait(
    item: ItemTrait,
    options: TokenStream,
    body: TokenStream,
    errors: &mut Vec<Error>,
) -> Item {
    let options = Options::of_item(options, Place::Interface, errors);
    let subject = declared(item.ident, item.generics, Kind::Trait, &item.attrs, &options);
    let mistake = members::first_associated_item(body.clone()).map(|keyword| {
        let message = format!(
            "a `#[worker]` trait runs as `dyn {}`, which cannot have an associated {keyword}: \
             make it {}",
            subject.name,
            if keyword == "type" { "a type parameter of the trait" } else { "a method" },
        );
        Error::new(keyword.span(), message)
    });
    let interface = interface(body, &subject, &options, errors);
    let declaration = Declaration { vis: item.vis, getters: Vec::new(), mistake };
    Item { subject, declaration: Some(declaration), interface: Some(interface) }
}

fn interface(
    body: TokenStream,
    subject: &Subject,
    options: &Options,
    errors: &mut Vec<Error>,
) -> Interface {
    let mut interface = Interface {
        self_describing: options.self_describing,
        has_tokio: options.has_tokio,
        functions: Vec::new(),
        hooks: Vec::new(),
        first_private: None,
    };
    for member in members::functions(body) {
        function::add(member, subject, &mut interface, errors);
    }
    interface
}

/// The subject of the item that declares it.
fn declared(
    name: Ident,
    generics: Generics,
    kind: Kind,
    attrs: &[Attribute],
    options: &Options,
) -> Subject {
    let (_, arguments, _) = generics.split_for_impl();
    let path = parse_quote!(#name #arguments);
    subject(name, path, generics, kind, attrs, options)
}

fn subject(
    name: Ident,
    path: Path,
    mut generics: Generics,
    kind: Kind,
    attrs: &[Attribute],
    options: &Options,
) -> Subject {
    let is_trait = kind == Kind::Trait;
    let ty = if is_trait { quote!(dyn #path) } else { quote!(#path) };
    let parameters = spell_out_self(generics.to_token_stream(), &ty);
    let bounds = spell_out_self(generics.where_clause.to_token_stream(), &ty);
    if let (Ok(parameters), Ok(where_clause)) = (syn::parse2(parameters), syn::parse2(bounds)) {
        generics = Generics { where_clause, ..parameters };
    }
    let krate = options.krate.clone().unwrap_or_else(|| parse_quote!(::procworker));
    Subject { krate, name, path, is_trait, generics, allows: function::allows(attrs) }
}
