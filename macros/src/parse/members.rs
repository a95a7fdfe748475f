//! Walks the inside of an item token by token, so that a half-typed body does not stop the macro.

use crate::syntax::{has_sized_bound, needs_concrete_type, regroup, ungroup};
use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use quote::quote;
use syn::parse::{ParseStream, Parser};
use syn::{Attribute, Ident, Path, Result, Signature, Visibility};

/// A function of an impl or a trait, without its body.
pub struct Member {
    pub attrs: Vec<Attribute>,
    pub vis: Visibility,
    pub signature: Signature,
}

/// The functions whose signatures parse. The compiler reports the others.
pub fn functions(body: TokenStream) -> Vec<Member> {
    split(body).into_iter().filter_map(function).collect()
}

fn function(member: TokenStream) -> Option<Member> {
    let parse = |input: ParseStream| -> Result<Member> {
        input.call(Attribute::parse_inner)?;
        let attrs = input.call(Attribute::parse_outer)?;
        let member = Member { attrs, vis: input.parse()?, signature: input.parse()? };
        input.parse::<TokenStream>()?;
        Ok(member)
    };
    parse.parse2(member).ok()
}

/// If `item` is a trait, adds `where Self: Sized` to the methods that would rule out `dyn Trait`.
pub fn with_sized_bounds(item: TokenStream) -> TokenStream {
    let mut tokens = ungroup(item.clone());
    let is_trait =
        tokens.iter().any(|token| matches!(token, TokenTree::Ident(word) if word == "trait"));
    let Some(TokenTree::Group(body)) = tokens.pop().filter(|_| is_trait) else { return item };
    let members = split(body.stream());
    let bounded = Vec::from_iter(members.iter().map(with_sized_bound));
    if bounded.iter().all(Option::is_none) {
        return item;
    }
    let members =
        bounded.into_iter().zip(members).map(|(bounded, member)| bounded.unwrap_or(member));
    tokens.into_iter().chain([regroup(&body, members.collect())]).collect()
}

/// `None` if the member needs no such bound.
fn with_sized_bound(member: &TokenStream) -> Option<TokenStream> {
    let signature = function(member.clone())?.signature;
    let mut tokens = Vec::from_iter(member.clone());
    let end =
        tokens.pop().filter(|_| needs_concrete_type(&signature) && !has_sized_bound(&signature))?;
    let joint = match &signature.generics.where_clause {
        None => quote!(where),
        Some(clause) if clause.predicates.empty_or_trailing() => quote!(),
        Some(_) => quote!(,),
    };
    Some(quote!(#(#tokens)* #joint Self: ::core::marker::Sized #end))
}

/// The keyword of the first associated type or constant of a trait.
pub fn first_associated_item(body: TokenStream) -> Option<Ident> {
    split(body).into_iter().find_map(|member| {
        member
            .into_iter()
            .find_map(|token| match token {
                TokenTree::Ident(word) => Some(word),
                _ => None,
            })
            .filter(|word| word == "type" || word == "const")
    })
}

/// Cuts a body after each `;` and each block, except a block such as the one in `Grid<{ N }>`.
fn split(body: TokenStream) -> Vec<TokenStream> {
    let is_one_of = |token: &TokenTree, marks: &str| match token {
        TokenTree::Punct(mark) => marks.contains(mark.as_char()),
        _ => false,
    };
    let tokens = ungroup(body);
    let same_member = |token: &TokenTree, next: &TokenTree| match token {
        TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => is_one_of(next, ">,"),
        _ => !is_one_of(token, ";"),
    };
    tokens.chunk_by(same_member).map(|member| member.iter().cloned().collect()).collect()
}

/// Whether an attribute with this path is ours, however the crate is named.
pub fn is_marker(path: &Path) -> bool {
    path.segments.last().is_some_and(|last| last.ident == "worker")
}

/// The item without the `#[worker(..)]` on its fields and functions.
pub fn without_markers(item: TokenStream) -> TokenStream {
    let clean = |token| match token {
        TokenTree::Group(group) => match group.delimiter() {
            Delimiter::None => regroup(&group, without_markers(group.stream())),
            Delimiter::Bracket => group.into(),
            _ => regroup(&group, strip(group.stream())),
        },
        token => token,
    };
    item.into_iter().map(clean).collect()
}

fn strip(members: TokenStream) -> TokenStream {
    let mut kept: Vec<TokenTree> = Vec::new();
    for token in members {
        let follows_pound =
            matches!(kept.last(), Some(TokenTree::Punct(mark)) if mark.as_char() == '#');
        match token {
            TokenTree::Group(group) if follows_pound && holds_marker(&group) => drop(kept.pop()),
            TokenTree::Group(group) if group.delimiter() == Delimiter::None => {
                kept.push(regroup(&group, strip(group.stream())));
            }
            token => kept.push(token),
        }
    }
    kept.into_iter().collect()
}

fn holds_marker(brackets: &Group) -> bool {
    let path = |input: ParseStream| -> Result<Path> {
        let path = input.call(Path::parse_mod_style)?;
        input.parse::<TokenStream>()?;
        Ok(path)
    };
    let contents = ungroup(brackets.stream()).into_iter().collect();
    path.parse2(contents).is_ok_and(|path| is_marker(&path))
}
