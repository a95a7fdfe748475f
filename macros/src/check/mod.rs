//! Finds what a proxy cannot offer, and says what to write instead.
//!
//! Only syntax is judged here. Whether a type can be sent is asked of the compiler.

mod hooks;
mod types;

use crate::model::{Function, Interface, Item, Role, Subject};
use crate::syntax::{find_ident, is_named, is_self_sized, peel, variant_name};
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::{Error, FnArg, GenericArgument, GenericParam, PathArguments, ReceiverKind, Result};
use syn::{Safety, Signature, Type, WherePredicate};

/// Marks what is wrong in `item`, and takes away the parts that cannot be expanded.
pub fn item(mut item: Item, errors: &mut Vec<Error>) -> Item {
    let subject = &item.subject;
    if let Some(interface) = &mut item.interface {
        hooks::check(interface, subject, errors);
        functions(&mut interface.functions, subject);
        if errors.is_empty()
            && let Err(mistake) = has_methods(interface, subject)
        {
            errors.push(mistake);
        }
    }
    let lifetime = subject.generics.lifetimes().next().map(|parameter| {
        let message = "a worker lives in another process and cannot borrow from this one: \
                       remove the lifetime, and own the data";
        Error::new_spanned(&parameter.lifetime, message)
    });
    let Some(declaration) = &mut item.declaration else {
        // A struct that has a lifetime reports that itself.
        if takes_lifetime(subject) {
            item.interface = None;
        } else if let Some(error) = lifetime {
            errors.push(error);
            item.interface = None;
        }
        return item;
    };
    functions(&mut declaration.getters, subject);

    // A mistake in a trait can make `dyn Trait` invalid, which would fail all code that names it.
    let methods = item.interface.iter().flat_map(|interface| &interface.functions);
    let in_methods = methods.filter_map(|method| method.mistake.clone());
    let mut mistakes = declaration.mistake.take().into_iter().chain(lifetime).chain(in_methods);
    declaration.mistake = mistakes.next();
    errors.extend(mistakes);
    if declaration.mistake.is_some() {
        item.interface = None;
    }
    item
}

fn takes_lifetime(subject: &Subject) -> bool {
    subject.path.segments.iter().any(|segment| {
        matches!(&segment.arguments, PathArguments::AngleBracketed(list)
            if matches!(list.args.first(), Some(GenericArgument::Lifetime(_))))
    })
}

/// A worker that has only constructors and getters is fine, unless `pub` seems forgotten.
fn has_methods(interface: &Interface, subject: &Subject) -> Result<()> {
    if interface.functions.iter().any(|function| function.role == Role::Method) {
        return Ok(());
    }
    let name = &subject.name;
    match &interface.first_private {
        Some(method) => fail(
            method,
            format!(
                "`{name}` has no public method for its proxy: write `pub fn {method}`, \
                 or mark it `#[worker(skip)]`"
            ),
        ),
        None if interface.functions.is_empty() => fail(
            name,
            format!(
                "`{name}` has no public method for its proxy: add one that takes `&self` or \
                 `&mut self`"
            ),
        ),
        None => Ok(()),
    }
}

/// Gives each function its first mistake.
fn functions(functions: &mut [Function], subject: &Subject) {
    for index in 0..functions.len() {
        let earlier = &functions[..index];
        let function = &functions[index];
        let checked = Checker { function, subject }.all().and_then(|()| variant(function, earlier));
        if let Err(mistake) = checked {
            functions[index].mistake.get_or_insert(mistake);
        }
    }
}

fn variant(function: &Function, earlier: &[Function]) -> Result<()> {
    let variant = variant_name(&function.name);
    let clashes = |other: &&Function| {
        let may_exclude = !function.attrs.cfgs.is_empty() && !other.attrs.cfgs.is_empty();
        [function.role, other.role] == [Role::Method; 2]
            && variant_name(&other.name) == variant
            && !may_exclude
    };
    let Some(other) = earlier.iter().find(clashes) else { return Ok(()) };
    let first = &other.name;
    let second = &function.name;
    fail(second, format!("`{first}` and `{second}` both give the variant `{variant}`: rename one"))
}

struct Checker<'a> {
    function: &'a Function,
    subject: &'a Subject,
}

impl Checker<'_> {
    fn all(&self) -> Result<()> {
        if let Some(signature) = &self.function.signature {
            self.qualifiers(signature)?;
            self.receiver(signature)?;
            self.generics(signature)?;
            self.cfgs(signature)?;
            if self.subject.is_trait {
                self.trait_method(signature)?;
            }
        }
        types::check(self.function).or_else(|(tokens, advice)| self.fail(&tokens, advice))
    }

    fn qualifiers(&self, signature: &Signature) -> Result<()> {
        if let Safety::Unsafe(keyword) = &signature.safety {
            let advice = "a proxy cannot keep the promises that an `unsafe` function asks for: \
                          offer a safe function that calls it";
            return self.fail(keyword, advice);
        }
        Ok(())
    }

    fn receiver(&self, signature: &Signature) -> Result<()> {
        let Some(receiver) = signature.receiver() else {
            return match self.function.role {
                Role::Constructor => Ok(()),
                _ => self.fail(&signature.ident, "a worker's method must take `&self`"),
            };
        };
        let borrows_self = match &receiver.kind {
            ReceiverKind::Reference(..) => true,
            ReceiverKind::Typed(_, ty) => {
                let names = ["Self", &self.subject.name.to_string()];
                matches!(peel(ty), Type::Reference(to) if is_named(&to.elem, &names))
            }
            _ => false,
        };
        if borrows_self {
            return Ok(());
        }
        self.fail(receiver, "a worker keeps its value between calls: take `&self` or `&mut self`")
    }

    fn generics(&self, signature: &Signature) -> Result<()> {
        let generics = &signature.generics;
        if let Some(parameter) =
            generics.params.iter().find(|parameter| !matches!(parameter, GenericParam::Lifetime(_)))
        {
            let advice = "a worker's function cannot be generic, as the worker must know what to \
                          decode: use a concrete type, or move the parameter to the worker's type";
            return self.fail(parameter, advice);
        }
        let mut predicates = generics.where_clause.iter().flat_map(|all| &all.predicates);
        // `Self: Sized` keeps a trait's hook off the proxy, and the worker still calls that hook.
        let is_sized = |predicate| self.subject.is_trait && is_self_sized(predicate);
        match predicates
            .find(|&predicate| matches!(predicate, WherePredicate::Type(_)) && !is_sized(predicate))
        {
            Some(bound) => self.fail(
                bound,
                "a worker has all of its functions or none: move this bound to the block's header",
            ),
            None => Ok(()),
        }
    }

    fn cfgs(&self, signature: &Signature) -> Result<()> {
        for input in &signature.inputs {
            let FnArg::Typed(input) = input else { continue };
            if let Some(cfg) = input.attrs.iter().find(|attr| attr.path().is_ident("cfg")) {
                let advice =
                    "an argument cannot have a `cfg`: put it on two versions of the function";
                return self.fail(cfg, advice);
            }
        }
        Ok(())
    }

    fn trait_method(&self, signature: &Signature) -> Result<()> {
        let name = &signature.ident;
        if name.unraw() == "from_fn" {
            return self.fail(name, "a trait's proxy is built by its own `from_fn`: rename this");
        }
        let arguments = signature.inputs.iter().filter(|input| matches!(input, FnArg::Typed(_)));
        let mut types =
            arguments.map(|input| input as &dyn ToTokens).chain([&signature.output as _]);
        match types.find_map(|ty| find_ident(ty, &|word| word == "Self")) {
            Some(word) => self.fail(
                &word,
                "the caller of a trait's proxy does not know what `Self` is: use a concrete type",
            ),
            None => Ok(()),
        }
    }

    /// Fails with `advice`, and with the way to leave the function as it is.
    fn fail(&self, tokens: &dyn ToTokens, advice: &str) -> Result<()> {
        let way_out = match self.function.role {
            Role::Getter => "remove `#[worker(get)]`",
            Role::Save | Role::Restore | Role::AfterFork => return fail(tokens, advice.into()),
            _ if self.subject.is_trait => "keep it off the proxy with `where Self: Sized`",
            _ => "keep it off the proxy with `#[worker(skip)]`",
        };
        fail(tokens, format!("{advice}; or {way_out}"))
    }
}

fn fail(tokens: &dyn ToTokens, message: String) -> Result<()> {
    Err(Error::new_spanned(tokens, message))
}
