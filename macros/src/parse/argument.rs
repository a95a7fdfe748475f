//! Reads a function's arguments, and how each is passed.

use super::carried::{carried, referent};
use crate::model::{Argument, Callback, Carried, Form, Passing};
use crate::syntax::{
    bound_named, count_ident, field_name, is_named, item_of, peel, type_arguments_of,
};
use quote::{ToTokens, format_ident, quote};
use syn::punctuated::Punctuated;
use syn::{FnArg, GenericParam, Ident, Pat, PathArguments, ReturnType, Signature, Token, Type};
use syn::{TypeParamBound, WherePredicate, parse_quote};

type Bounds = Punctuated<TypeParamBound, Token![+]>;

const FUNCTIONS: [&str; 3] = ["Fn", "FnMut", "FnOnce"];
const CONVERSIONS: [&str; 3] = ["AsRef", "Into", "IntoIterator"];

/// `spell` makes a type fit for use outside the user's impl.
pub fn arguments(signature: &Signature, spell: impl Fn(&Type) -> Type) -> Vec<Argument> {
    let mut arguments: Vec<Argument> = Vec::new();
    for input in &signature.inputs {
        let FnArg::Typed(input) = input else { continue };
        let own = match &*input.pat {
            Pat::Ident(pattern) => field_name(&pattern.ident),
            _ => None,
        };
        let mut name = own.unwrap_or_else(|| format_ident!("arg{}", arguments.len()));
        while arguments.iter().any(|earlier| earlier.name == name) {
            name = format_ident!("{name}_");
        }
        arguments.push(argument(name, &spell(&input.ty)));
    }
    arguments
}

fn argument(name: Ident, declared: &Type) -> Argument {
    let declared = peel(declared);
    let (borrow, inner) = match declared {
        Type::Reference(reference) => (Some(reference), peel(&reference.elem)),
        _ => (None, declared),
    };
    let is_mutable = borrow.is_some_and(|borrow| borrow.mutability.is_some());
    let special = match inner {
        Type::TraitObject(object) if borrow.is_some() => callback(&object.bounds),
        Type::ImplTrait(opaque) if is_mutable => callback(&opaque.bounds),
        Type::ImplTrait(opaque) => {
            callback(&opaque.bounds).or_else(|| conversion(&opaque.bounds, borrow.is_some()))
        }
        _ if is_mutable => Some((Passing::Mutable, borrowed(inner))),
        _ => None,
    };
    let (passing, ty) = special.unwrap_or_else(|| (Passing::Value, carried(declared)));
    Argument { name, declared: declared.clone(), ty, passing }
}

fn callback(bounds: &Bounds) -> Option<(Passing, Carried)> {
    let function = bound_named(bounds, &FUNCTIONS)?;
    let PathArguments::Parenthesized(signature) = &function.arguments else { return None };
    let inputs = signature.inputs.iter().enumerate();
    let result = match &signature.output {
        ReturnType::Type(_, ty) => carried(ty),
        ReturnType::Default => carried(&parse_quote!(())),
    };
    let callback = Callback {
        kind: function.ident.clone(),
        args: inputs
            .map(|(index, input)| argument(format_ident!("arg{index}"), &input.ty))
            .collect(),
        result,
    };
    Some((Passing::Callback(callback.into()), carried(&parse_quote!(()))))
}

fn conversion(bounds: &Bounds, is_borrowed: bool) -> Option<(Passing, Carried)> {
    let bound = bound_named(bounds, &CONVERSIONS)?;
    match (bound.ident.to_string().as_str(), &type_arguments_of(bound)[..]) {
        ("AsRef", [ty]) => Some((Passing::AsRef, borrowed(ty))),
        ("Into", [ty]) if !is_borrowed => Some((Passing::Into, carried(ty))),
        ("IntoIterator", []) if !is_borrowed => {
            let item = item_of(bound)?;
            Some((Passing::IntoIterator, carried(&parse_quote!(::std::vec::Vec<#item>))))
        }
        _ => None,
    }
}

fn borrowed(ty: &Type) -> Carried {
    Carried { form: Form::Borrowed(referent(ty).into()), ty: parse_quote!(&#ty) }
}

/// `signature` with `impl Bound` in place of each type parameter that stands for no more than that.
pub fn without_parameters(signature: &Signature) -> Signature {
    let mut signature = signature.clone();
    let names =
        Vec::from_iter(signature.generics.type_params().map(|parameter| parameter.ident.clone()));
    for name in names {
        signature = without_parameter(signature.clone(), &name).unwrap_or(signature);
    }
    signature
}

/// `None` unless `name` is the type of one argument, and is used nowhere else.
fn without_parameter(mut signature: Signature, name: &Ident) -> Option<Signature> {
    let word = name.to_string();
    let mut bounds = Bounds::new();
    let generics = &mut signature.generics;
    for parameter in std::mem::take(&mut generics.params) {
        match parameter {
            GenericParam::Type(parameter) if parameter.ident == *name => {
                bounds.extend(parameter.bounds)
            }
            other => generics.params.push(other),
        }
    }
    let predicates = &mut generics.make_where_clause().predicates;
    for predicate in std::mem::take(predicates) {
        match predicate {
            WherePredicate::Type(predicate) if is_named(&predicate.bounded_ty, &[&word]) => {
                bounds.extend(predicate.bounds);
            }
            other => predicates.push(other),
        }
    }
    bound_named(&bounds, &[FUNCTIONS, CONVERSIONS].concat())?;
    if count_ident(quote!(#signature #bounds), name) != 1 {
        return None;
    }
    let place = signature.inputs.iter_mut().find_map(|input| {
        let FnArg::Typed(input) = input else { return None };
        let ty = match &mut *input.ty {
            Type::Reference(reference) => &mut *reference.elem,
            ty => ty,
        };
        (ty.to_token_stream().to_string() == word).then_some(ty)
    })?;
    *place = parse_quote!((impl #bounds));
    Some(signature)
}
