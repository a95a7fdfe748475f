//! Finds the parts of a function's types that cannot be carried, whatever their names stand for.

use crate::model::{Argument, Carried, Form, Function, Passing, Role};
use crate::syntax::{bounds_of, find_ident, is_named, peel, text, wraps_a_stream};
use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::visit::{self, Visit};
use syn::{Lifetime, Type, TypeParamBound};

/// The user's tokens, and what to write instead.
pub type Finding = (TokenStream, &'static str);
type Checked = Result<(), Finding>;

const BORROWS: &str = "a type that borrows cannot be sent: use one that owns its data";

pub fn check(function: &Function) -> Checked {
    for argument in &function.args {
        place(argument, function)?;
    }
    for argument in &function.args {
        self::argument(argument)?;
    }
    result(function)
}

/// Only a method that returns once can call back, or give its caller an argument back.
fn place(argument: &Argument, function: &Function) -> Checked {
    let advice = match (&argument.passing, function.role) {
        (Passing::Callback(_), Role::Method) if function.streams => {
            "a method that streams cannot call back, as its caller does not wait for it: yield what the \
             callback would get, or take a `procworker::Func`"
        }
        (Passing::Mutable, Role::Method) if function.streams => {
            "a method that streams has no one reply for a `&mut` to come back with: yield the data"
        }
        (Passing::Callback(_), Role::Constructor) => {
            "a constructor runs again at each restart, when no caller waits: give the callback to a \
             method, or take a `procworker::Func`"
        }
        (Passing::Mutable, Role::Constructor) => {
            "a constructor runs again at each restart, when no caller waits: take the value, and add a \
             method that gives it back"
        }
        (Passing::Value, _) | (_, Role::Method | Role::Constructor) => return Ok(()),
        _ => "`restore` takes what `save` gave: write that type, or a `&` of it",
    };
    found(&argument.declared, advice)
}

fn argument(argument: &Argument) -> Checked {
    bounds(argument)?;
    match (&argument.passing, &argument.ty.form) {
        (Passing::Callback(callback), _) => {
            for parameter in &callback.args {
                match parameter.passing {
                    Passing::Value => sendable(&parameter.ty)?,
                    Passing::Mutable => self::argument(parameter)?,
                    _ => found(
                        &parameter.declared,
                        "a callback's argument must be data: name its type",
                    )?,
                }
            }
            if !callback.result.is_owned() {
                return found(
                    &callback.result.ty,
                    "a callback's result is a copy, and cannot borrow: return an owned value",
                );
            }
            return sendable(&callback.result);
        }
        (Passing::Mutable, Form::Borrowed(referent)) if !referent.is_assignable() => {
            let advice = "a `&mut` argument is copied back over the caller's: use an owned type behind it, \
                          such as `&mut String`, `&mut Vec<T>` or `&mut [T]`";
            return found(&argument.declared, advice);
        }
        _ => {}
    }
    let lasting = argument.ty.references().chain([&argument.declared]).find_map(|ty| match ty {
        Type::Reference(reference) => {
            reference.lifetime.as_ref().filter(|name| name.ident == "static")
        }
        _ => None,
    });
    if let Some(lifetime) = lasting {
        let advice = "the worker's copy of an argument lives only for the call: remove `'static`, or take \
                      an owned value";
        return found(lifetime, advice);
    }
    sendable(&argument.ty)
}

/// Checks what an `impl` or a `dyn` asks for, beside the trait that it is passed by.
fn bounds(argument: &Argument) -> Checked {
    let is_callback = matches!(argument.passing, Passing::Callback(_));
    let (inner, outer) = match &argument.declared {
        Type::Reference(reference) => (peel(&reference.elem), reference.lifetime.as_ref()),
        ty => (ty, None),
    };
    let Some(bounds) = bounds_of(inner).filter(|_| !matches!(argument.passing, Passing::Value))
    else {
        return Ok(());
    };
    const STAYS: &str = "a callback runs on its caller's thread, and only while the call lasts: remove \
                         this bound, or take a `procworker::Func` or a `procworker::Sender`";
    if let Some(lifetime) = outer.filter(|name| is_callback && name.ident == "static") {
        return found(lifetime, STAYS);
    }
    let mut traits = 0;
    for bound in bounds {
        let is_marker = find_ident(bound, &|word| word == "Send" || word == "Sync").is_some()
            && !text(bound).contains(['<', '(']);
        match bound {
            TypeParamBound::Lifetime(name) if is_callback && name.ident == "static" => {
                return found(bound, STAYS);
            }
            TypeParamBound::Trait(_) if is_marker && is_callback => return found(bound, STAYS),
            TypeParamBound::Trait(bound) if !is_marker && bound.maybe.is_none() => traits += 1,
            _ => {}
        }
    }
    if traits > 1 {
        return found(
            bounds,
            "the worker gets a stand-in for this argument, which has only one trait: remove the others",
        );
    }
    Ok(())
}

fn result(function: &Function) -> Checked {
    let lent_mutably = |name: &Lifetime| {
        function.args.iter().any(|argument| match &argument.declared {
            Type::Reference(reference) if matches!(argument.passing, Passing::Mutable) => {
                reference.lifetime.as_ref().is_some_and(|own| own.ident == name.ident)
            }
            _ => false,
        })
    };
    let mut lifetimes = Lifetimes(Vec::new());
    lifetimes.visit_type(&function.result.ty);
    if let Some(lifetime) = lifetimes.0.into_iter().find(lent_mutably) {
        let advice = "the result is sent together with the `&mut` argument, and cannot borrow from it: \
                      return a length, a range or an owned value";
        return found(&lifetime, advice);
    }
    match &function.result.ty {
        Type::Reference(reference) if reference.mutability.is_some() => {
            let advice = "the caller gets a copy, so the worker would not see changes through `&mut`: \
                          return `&T` or `T`";
            found(reference, advice)
        }
        Type::ImplTrait(result) if !function.streams => {
            let advice = "the only `impl Trait` that a worker can return is `impl Iterator<Item = T>`: \
                          write that, or name a concrete type";
            found(result, advice)
        }
        ty if wraps_a_stream(ty) => found(
            ty,
            "a stream cannot lie inside a `Result` that is sent: mark the method `#[worker(flatten)]`",
        ),
        _ => sendable(&function.result),
    }
}

fn sendable(carried: &Carried) -> Checked {
    let mut search = Unsendable(Ok(()));
    for leaf in carried.leaves() {
        search.visit_type(&leaf.ty);
        if let Type::TraitObject(object) = &leaf.ty {
            search.note(object, "a trait object cannot be sent: name a concrete type");
        }
    }
    search.0
}

fn found(tokens: &dyn ToTokens, advice: &'static str) -> Checked {
    Err((tokens.to_token_stream(), advice))
}

/// Searches an owned type for the first part that cannot be sent.
struct Unsendable(Checked);

impl Unsendable {
    fn note(&mut self, tokens: &dyn ToTokens, advice: &'static str) {
        if self.0.is_ok() {
            self.0 = found(tokens, advice);
        }
    }
}

impl Visit<'_> for Unsendable {
    fn visit_type(&mut self, ty: &Type) {
        let advice = match ty {
            Type::Reference(_) | Type::ImplTrait(_) | Type::TraitObject(_) | Type::FnPtr(_)
                if is_function(ty) =>
            {
                "a function cannot be sent as it is: make it an argument of its own, as `impl FnMut(..)`, \
                 or use `procworker::Func`"
            }
            Type::Reference(reference) if reference.mutability.is_some() => {
                "a `&mut` is copied back only if it is a whole argument: make it one, or use an owned type"
            }
            Type::Reference(_) => {
                "a reference can lie only in an `Option`, a `Result`, a tuple, an array or a collection of \
                 std's: use an owned type here, such as `String` for `&str`"
            }
            Type::ImplTrait(_) => {
                "the other side must know what to decode: name a concrete type, or take a whole argument \
                 as `impl AsRef<T>`, `impl Into<T>` or `impl IntoIterator<Item = T>`"
            }
            // `Cow` is the one type that is often written without its lifetime.
            _ if is_named(ty, &["Cow"]) && text(ty).contains('<') && !text(ty).contains('\'') => {
                BORROWS
            }
            // A crate such as typetag can make `Box<dyn Trait>` a message.
            Type::TraitObject(_) => return,
            _ => return visit::visit_type(self, ty),
        };
        self.note(ty, advice);
    }

    fn visit_lifetime(&mut self, lifetime: &Lifetime) {
        if lifetime.ident != "static" {
            self.note(lifetime, BORROWS);
        }
    }
}

struct Lifetimes(Vec<Lifetime>);

impl Visit<'_> for Lifetimes {
    fn visit_lifetime(&mut self, lifetime: &Lifetime) {
        if lifetime.ident != "_" {
            self.0.push(lifetime.clone());
        }
    }
}

fn is_function(ty: &Type) -> bool {
    find_ident(ty, &|word| ["fn", "Fn", "FnMut", "FnOnce"].iter().any(|name| word == name))
        .is_some()
}
