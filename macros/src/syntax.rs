//! Small questions about syntax, and the names made from the user's.

use proc_macro2::{Delimiter, Group, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::punctuated::Punctuated;
use syn::{Expr, Token, WherePredicate};
use syn::{
    GenericArgument, Generics, Ident, PathArguments, PathSegment, Signature, Type, TypeParamBound,
};

/// The type inside parentheses, or inside the invisible group around a `$ty`.
pub fn peel(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => peel(&group.elem),
        Type::Paren(paren) => peel(&paren.elem),
        _ => ty,
    }
}

/// The `Result<T>` of `io::Result<T>`.
pub fn last_segment(ty: &Type) -> Option<&PathSegment> {
    match peel(ty) {
        Type::Path(ty) if ty.qself.is_none() => ty.path.segments.last(),
        _ => None,
    }
}

/// Whether the last segment of `ty` has one of these names.
pub fn is_named(ty: &Type, names: &[&str]) -> bool {
    last_segment(ty).is_some_and(|last| names.iter().any(|name| last.ident == name))
}

/// The `T` of `Result<T, E>`.
pub fn first_type_argument(segment: &PathSegment) -> Option<&Type> {
    type_arguments_of(segment).first().copied()
}

/// The `T` and the `E` of `Result<T, E>`.
pub fn type_arguments_of(segment: &PathSegment) -> Vec<&Type> {
    let PathArguments::AngleBracketed(list) = &segment.arguments else { return Vec::new() };
    let types = list.args.iter().filter_map(|argument| match argument {
        GenericArgument::Type(ty) => Some(ty),
        _ => None,
    });
    types.collect()
}

/// The type arguments of the last segment of `ty`.
pub fn type_arguments(ty: &Type) -> Vec<&Type> {
    last_segment(ty).map_or_else(Vec::new, type_arguments_of)
}

/// `ty`, which is a path, with other `arguments` at its end.
pub fn with_arguments(ty: &Type, arguments: impl IntoIterator<Item = TokenStream>) -> TokenStream {
    let mut ty = ty.clone();
    if let Type::Path(ty) = &mut ty
        && let Some(PathArguments::AngleBracketed(list)) =
            ty.path.segments.last_mut().map(|last| &mut last.arguments)
    {
        list.args = arguments
            .into_iter()
            .map(|tokens| GenericArgument::Type(Type::Verbatim(tokens)))
            .collect();
    }
    ty.into_token_stream()
}

/// The bounds of an `impl` or a `dyn`.
pub fn bounds_of(ty: &Type) -> Option<&Punctuated<TypeParamBound, Token![+]>> {
    match peel(ty) {
        Type::ImplTrait(ty) => Some(&ty.bounds),
        Type::TraitObject(ty) => Some(&ty.bounds),
        _ => None,
    }
}

/// The last segment of the first of `bounds` that has one of these names.
pub fn bound_named<'a>(
    bounds: impl IntoIterator<Item = &'a TypeParamBound>,
    names: &[&str],
) -> Option<&'a PathSegment> {
    bounds.into_iter().find_map(|bound| {
        let TypeParamBound::Trait(bound) = bound else { return None };
        bound.path.segments.last().filter(|last| names.iter().any(|name| last.ident == name))
    })
}

/// The `T` of `Iterator<Item = T>`.
pub fn item_of(bound: &PathSegment) -> Option<&Type> {
    let PathArguments::AngleBracketed(list) = &bound.arguments else { return None };
    match list.args.first()? {
        GenericArgument::AssocType(item) => Some(&item.ty),
        _ => None,
    }
}

/// The `T` of `impl Iterator<Item = T>` or of `Box<dyn Iterator<Item = T>>`.
pub fn item_type(ty: &Type) -> Option<&Type> {
    const ITERATORS: [&str; 4] =
        ["Iterator", "DoubleEndedIterator", "ExactSizeIterator", "FusedIterator"];
    let boxed = last_segment(ty).filter(|last| last.ident == "Box").and_then(first_type_argument);
    let bounds = match (peel(ty), boxed.map(peel)) {
        (Type::ImplTrait(ty), _) => &ty.bounds,
        (_, Some(Type::TraitObject(ty))) => &ty.bounds,
        _ => return None,
    };
    item_of(bound_named(bounds, &ITERATORS)?)
}

/// Whether `ty` is a `Result` with an iterator in it.
pub fn wraps_a_stream(ty: &Type) -> bool {
    let value = last_segment(ty).and_then(first_type_argument);
    is_named(ty, &["Result"]) && value.and_then(item_type).is_some()
}

/// Whether a trait's method cannot be called through `dyn Trait`, for the types that it takes or returns.
pub fn needs_concrete_type(signature: &Signature) -> bool {
    let inputs = &signature.inputs;
    let output = &signature.output;
    signature.asyncness.is_some()
        || signature.generics.type_params().next().is_some()
        || find_ident(&quote!(#inputs #output), &|word| word == "impl").is_some()
}

/// Whether it has `where Self: Sized`.
pub fn has_sized_bound(signature: &Signature) -> bool {
    let mut predicates = signature.generics.where_clause.iter().flat_map(|all| &all.predicates);
    predicates.any(is_self_sized)
}

/// Whether it is `Self: Sized`, with or without other bounds.
pub fn is_self_sized(predicate: &WherePredicate) -> bool {
    matches!(predicate, WherePredicate::Type(predicate)
        if is_named(&predicate.bounded_ty, &["Self"])
            && find_ident(&predicate.bounds, &|bound| bound == "Sized").is_some())
}

/// The first identifier in `tokens` that is `wanted`.
pub fn find_ident(tokens: &dyn ToTokens, wanted: &dyn Fn(&Ident) -> bool) -> Option<Ident> {
    tokens.to_token_stream().into_iter().find_map(|token| match token {
        TokenTree::Ident(ident) => wanted(&ident).then_some(ident),
        TokenTree::Group(group) => find_ident(&group.stream(), wanted),
        _ => None,
    })
}

/// How often `tokens` hold `name`.
pub fn count_ident(tokens: TokenStream, name: &Ident) -> usize {
    let count = |token| match token {
        TokenTree::Ident(ident) => usize::from(ident == *name),
        TokenTree::Group(group) => count_ident(group.stream(), name),
        _ => 0,
    };
    tokens.into_iter().map(count).sum()
}

/// Whether `ty` names a type or const parameter of `generics`.
pub fn is_generic(ty: &dyn ToTokens, generics: &Generics) -> bool {
    let is_parameter = |ident: &Ident| {
        generics.type_params().any(|parameter| parameter.ident == *ident)
            || generics.const_params().any(|parameter| parameter.ident == *ident)
    };
    find_ident(ty, &is_parameter).is_some()
}

/// `tokens` with each `Self` replaced by `subject`, for use outside the user's impl.
pub fn spell_out_self(tokens: TokenStream, subject: &TokenStream) -> TokenStream {
    let tokens: Vec<_> = tokens.into_iter().collect();
    let replace = |(index, token): (usize, &TokenTree)| match token {
        TokenTree::Ident(ident) if ident == "Self" => {
            let subject = locate(subject.clone(), ident.span());
            let starts_path = matches!(
                &tokens[index + 1..],
                [TokenTree::Punct(a), TokenTree::Punct(b), ..] if [a.as_char(), b.as_char()] == [':'; 2]
            );
            if starts_path { quote!(<#subject>) } else { subject }
        }
        TokenTree::Group(group) => {
            regroup(group, spell_out_self(group.stream(), subject)).into_token_stream()
        }
        _ => token.to_token_stream(),
    };
    tokens.iter().enumerate().map(replace).collect()
}

/// `tokens`, moved so that an error in them points at `place`.
pub fn locate(tokens: TokenStream, place: Span) -> TokenStream {
    let moved = |mut token: TokenTree| {
        token.set_span(token.span().located_at(place));
        token
    };
    tokens.into_iter().map(moved).collect()
}

/// `group` with other contents.
pub fn regroup(group: &Group, contents: TokenStream) -> TokenTree {
    // The compiler ignores an invisible group that a procedural macro has made, so `$n * 2` would
    // fall apart for an `$n` of `1 + 1`.
    let hidden = (group.delimiter() == Delimiter::None).then(|| syn::parse2(contents.clone()));
    let delimiter = match hidden {
        Some(Ok(Expr::Binary(_) | Expr::Cast(_) | Expr::Range(_))) => Delimiter::Parenthesis,
        // `-1` can be a const argument too, which takes no parentheses.
        Some(Ok(Expr::Unary(_))) => Delimiter::Brace,
        _ => group.delimiter(),
    };
    let mut new = Group::new(delimiter, contents);
    new.set_span(group.span());
    new.into()
}

/// The top level of `tokens`, without the invisible groups that `macro_rules!` leaves.
pub fn ungroup(tokens: TokenStream) -> Vec<TokenTree> {
    let open = |token| match token {
        TokenTree::Group(group) if group.delimiter() == Delimiter::None => ungroup(group.stream()),
        token => vec![token],
    };
    tokens.into_iter().flat_map(open).collect()
}

/// The text of `tokens`, the same however the source was spaced.
pub fn text(tokens: &dyn ToTokens) -> String {
    let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    let mut text = String::new();
    for piece in tokens.to_token_stream().to_string().split_whitespace() {
        if text.ends_with(is_word) && piece.starts_with(is_word) {
            text.push(' ');
        }
        text.push_str(piece);
    }
    text.replace(',', ", ").replace(';', "; ")
}

/// A span that errors show at `place`, but that lints know for generated code.
pub fn generated(place: Span) -> Span {
    Span::call_site().located_at(place)
}

/// Makes each mention of `name` in `tokens` one that the running macro has generated.
pub fn claim(tokens: TokenStream, name: &Ident) -> TokenStream {
    let claimed = Ident::new(&name.to_string(), generated(name.span()));
    let rewrite = |token| match token {
        TokenTree::Ident(word) if word == *name => claimed.clone().into(),
        TokenTree::Group(group) => regroup(&group, claim(group.stream(), name)),
        token => token,
    };
    tokens.into_iter().map(rewrite).collect()
}

/// `EnvProxy` from `Env` and `"Proxy"`.
pub fn suffixed(name: &Ident, suffix: &str) -> Ident {
    Ident::new(&format!("{}{suffix}", name.unraw()), generated(name.span()))
}

/// `SetSeed` from `set_seed`.
pub fn variant_name(method: &Ident) -> Ident {
    let capitalize = |word: &str| {
        let mut letters = word.chars();
        letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect::<String>()
    };
    let mut name: String = method.unraw().to_string().split('_').map(capitalize).collect();
    if name == "Self" || !name.starts_with(char::is_alphabetic) {
        name.insert(0, '_');
    }
    Ident::new(if name == "_" { "__" } else { &name }, generated(method.span()))
}

/// `action` from `_action`. Nothing if what is left cannot be a name.
pub fn field_name(argument: &Ident) -> Option<Ident> {
    let name = argument.unraw().to_string();
    let name = name.trim_start_matches('_');
    if !name.starts_with(char::is_alphabetic) || ["self", "Self", "super", "crate"].contains(&name)
    {
        return None;
    }
    let span = generated(argument.span());
    let is_keyword = name == "gen" || syn::parse_str::<Ident>(name).is_err();
    Some(if is_keyword { Ident::new_raw(name, span) } else { Ident::new(name, span) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ident(name: &str) -> Ident {
        syn::parse_str(name).unwrap()
    }

    #[test]
    fn every_method_name_gives_a_valid_variant() {
        let cases =
            [("set_seed", "SetSeed"), ("r#type", "Type"), ("_2d", "_2d"), ("self_", "_Self")];
        for (method, variant) in cases.into_iter().chain([("__", "__"), ("éte", "Éte")]) {
            assert_eq!(variant_name(&ident(method)), variant);
        }
    }

    #[test]
    fn field_names_drop_underscores_where_a_name_is_left() {
        let name = |argument| field_name(&ident(argument)).map(|name| name.to_string());
        assert_eq!(name("__action").unwrap(), "action");
        assert_eq!(name("_type").unwrap(), "r#type");
        assert_eq!([name("_self"), name("_0"), name("__")], [None, None, None]);
    }

    #[test]
    fn text_does_not_depend_on_spacing() {
        let tokens: TokenStream = "Map < u8 ,[Box<dyn  Any> ;2] >".parse().unwrap();
        assert_eq!(text(&tokens), "Map<u8, [Box<dyn Any>; 2]>");
    }
}
