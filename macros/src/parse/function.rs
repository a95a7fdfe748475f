//! Decides which functions and fields go on the proxy, and reads their types.

use super::argument::{arguments, without_parameters};
use super::carried::carried;
use super::members::Member;
use super::options::{Options, Place};
use crate::model::{Attrs, Function, Interface, Role, Subject};
use crate::syntax::{
    first_type_argument, has_sized_bound, is_named, item_type, last_segment, needs_concrete_type,
    peel, spell_out_self, text, wraps_a_stream,
};
use proc_macro2::TokenTree;
use quote::{ToTokens, quote};
use syn::Token;
use syn::parse::Parser;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Attribute, Error, Fields, Meta, ReturnType, Signature, Type, Visibility};
use syn::{Ident, ReceiverKind, parse_quote};

/// The runtime takes a number from here on for a call that changes no state. Getters come first,
/// because the struct cannot know how many methods there are.
const FIRST_GETTER: u16 = 0x8000;
const FIRST_READ_ONLY: u16 = 0xC000;
/// The runtime's hooks have the numbers from here on, which generated code names by its constants.
const FIRST_HOOK: u16 = 0xFFFD;

/// Adds `member` to `interface`, if it belongs on the proxy or is a hook.
pub fn add(member: Member, subject: &Subject, interface: &mut Interface, errors: &mut Vec<Error>) {
    let options = Options::of_member(&member.attrs, Place::Function, errors);
    let hook = hook(&options, errors);
    if let Some(role) = hook {
        interface.hooks.push(function(&member, role, &options, subject));
    }
    let role = match role(&member.vis, &member.signature, &options, subject) {
        // The check of the hook is about to report that it needs `self`.
        Ok(Role::Constructor) if hook.is_some() => return,
        Ok(role) => role,
        Err(reason) => {
            let private = reason == PRIVATE && member.signature.receiver().is_some();
            let for_hooks_too = options.span("flatten").or(options.span("read_only"));
            // A hook has reported a `run_ahead` as its own mistake.
            let unless_a_hook = for_hooks_too.or(options.span("run_ahead"));
            match unless_a_hook.filter(|_| hook.is_none()).or(options.span("timeout")) {
                Some(span) => {
                    errors.push(Error::new(span, format!("this has no effect, because {reason}")));
                }
                None if private && hook.is_none() => {
                    interface.first_private.get_or_insert(member.signature.ident);
                }
                None => {}
            }
            return;
        }
    };
    if let (Role::Constructor, Some(option)) = (role, options.span("timeout")) {
        let message = "`timeout` is for methods: limit a constructor with `Spec::start_timeout`";
        errors.push(Error::new(option, message));
    }
    if let (Role::Constructor, Some(option)) = (role, options.span("read_only")) {
        let message = "`read_only` is for methods: the state is always saved after a constructor";
        errors.push(Error::new(option, message));
    }

    let mut function = function(&member, role, &options, subject);
    let is_read_only = options.span("read_only").is_some() || hook == Some(Role::Save);
    let ids = if is_read_only { FIRST_READ_ONLY..FIRST_HOOK } else { 0..FIRST_GETTER };
    let earlier =
        interface.functions.iter().filter(|other| other.role == role && ids.contains(&other.id));
    match ids.clone().nth(earlier.count()) {
        Some(id) => function.id = id,
        None => {
            let message = "too many methods: split this worker";
            function.mistake = Some(Error::new(function.name.span(), message));
        }
    }
    interface.functions.push(Function { is_hook_too: hook.is_some(), ..function });
}

/// Which hook the options make of their function, if any.
fn hook(options: &Options, errors: &mut Vec<Error>) -> Option<Role> {
    if let Some(after_fork) = options.span("after_fork") {
        if ["save", "restore", "read_only"].iter().any(|other| options.span(other).is_some()) {
            let message = "`after_fork` goes with none of `save`, `restore` and `read_only`: give it a \
                           method of its own";
            errors.push(Error::new(after_fork, message));
        }
        return Some(Role::AfterFork);
    } else if let Some(option) = options.span("owns_resources") {
        let message = "`owns_resources` says what a fork's first method does: write \
                       `#[worker(after_fork, owns_resources)]`";
        errors.push(Error::new(option, message));
    }
    let Some(restore) = options.span("restore") else {
        return options.span("save").map(|_| Role::Save);
    };
    if options.span("save").or(options.span("read_only")).is_some() {
        let message = "`restore` changes the state, so it goes with neither `save` nor \
                       `read_only`: give it a method of its own";
        errors.push(Error::new(restore, message));
    }
    Some(Role::Restore)
}

/// Reads a member that has this `role`. Its number is still to be set.
fn function(member: &Member, role: Role, options: &Options, subject: &Subject) -> Function {
    let Member { attrs, vis, signature } = member;
    let declared = match &signature.output {
        ReturnType::Type(_, ty) => peel(ty).clone(),
        ReturnType::Default => parse_quote!(()),
    };
    let diverges = matches!(declared, Type::Never(_));
    let implied = options.span("restore").or(options.span("after_fork"));
    let implied = implied.filter(|_| ok_type(&declared, subject).is_some());
    let mut mistake = None;
    let (result, flattened) = match (role, options.span("flatten").or(implied)) {
        (Role::Constructor, _) => (None, !is_self(&declared, subject)),
        (_, Some(option)) => {
            let value = ok_type(&declared, subject);
            if value.is_none() {
                let message = "`flatten` needs a method that returns `Result<T, E>`: \
                               change the return type, or remove the option";
                mistake = Some(Error::new(option, message));
            }
            (value, true)
        }
        _ => ((!diverges).then(|| declared.clone()), false),
    };
    let result = result.unwrap_or_else(|| parse_quote!(()));
    let item = item_type(&result);
    // A stream in a `Result` lacks only `flatten`, and `check` says so.
    if let Some(option) = options.span("run_ahead")
        && item.is_none()
        && !wraps_a_stream(&result)
    {
        let message = "`run_ahead` is for a method that streams: \
                       return `impl Iterator<Item = T>`, or remove the option";
        mistake.get_or_insert(Error::new(option, message));
    }
    let plain = without_parameters(signature);
    Function {
        role,
        id: 0,
        name: signature.ident.clone(),
        vis: if subject.is_trait { parse_quote!(pub) } else { vis.clone() },
        attrs: repeated(attrs),
        args: arguments(&plain, |ty| spelled(ty, subject)),
        result: carried(&spelled(item.unwrap_or(&result), subject)),
        streams: item.is_some(),
        runs_ahead: runs_ahead(signature, options),
        is_async: signature.asyncness.is_some(),
        needs_sized: subject.is_trait
            && (needs_concrete_type(signature) || has_sized_bound(signature)),
        flattened: flattened.then(|| declared.span()),
        is_hook_too: false,
        owns_resources: options.span("owns_resources").is_some(),
        diverges,
        timeout: options.timeout.filter(|_| role == Role::Method),
        signature: Some(plain),
        mistake,
    }
}

/// Making an item may use it up if the method can change the worker, so only the user can allow that ahead of
/// the reader.
fn runs_ahead(signature: &Signature, options: &Options) -> bool {
    let is_allowed = options.span("run_ahead").is_some() || options.span("read_only").is_some();
    is_allowed || !takes_mut_self(signature)
}

fn takes_mut_self(signature: &Signature) -> bool {
    let Some(receiver) = signature.receiver() else { return false };
    match &receiver.kind {
        ReceiverKind::Reference(_, _, mutability) => mutability.is_some(),
        ReceiverKind::Typed(_, ty) => {
            matches!(peel(ty), Type::Reference(reference) if reference.mutability.is_some())
        }
        _ => false,
    }
}

const PRIVATE: &str = "a private function is not on the proxy: make it `pub`";

/// What the function is to the proxy, or why it is not on it.
fn role(
    vis: &Visibility,
    signature: &Signature,
    options: &Options,
    subject: &Subject,
) -> Result<Role, &'static str> {
    if options.span("skip").is_some() {
        Err("`skip` keeps the function off the proxy: remove one of the two")
    } else if subject.is_trait && has_sized_bound(signature) {
        Err("`where Self: Sized` keeps the function off the proxy: remove one of the two")
    } else if subject.is_trait {
        Ok(Role::Method)
    } else if matches!(vis, Visibility::Inherited) {
        Err(PRIVATE)
    } else if signature.receiver().is_some() {
        Ok(Role::Method)
    } else if constructs(signature, options, subject) {
        Ok(Role::Constructor)
    } else {
        Err("the function is not on the proxy: take `&self`, or return `Self` or `Result<Self, E>`")
    }
}

fn constructs(signature: &Signature, options: &Options, subject: &Subject) -> bool {
    let ReturnType::Type(_, ty) = &signature.output else { return false };
    let wraps_self = last_segment(ty).is_some_and(|last| {
        (is_result(&last.ident) || options.span("flatten").is_some())
            && first_type_argument(last).is_some_and(|value| is_self(value, subject))
    });
    wraps_self || is_self(ty, subject)
}

fn is_self(ty: &Type, subject: &Subject) -> bool {
    let spelled = text(peel(ty));
    spelled == "Self"
        || spelled == text(&subject.path)
        || spelled == text(&subject.path.segments.last())
}

/// Whether a type of this name is taken for a `Result`. A macro sees no more than the name.
fn is_result(name: &Ident) -> bool {
    name == "Fallible" || name.to_string().ends_with("Result")
}

/// The `T` of a `Result<T, E>`, or of an alias for one.
fn ok_type(ty: &Type, subject: &Subject) -> Option<Type> {
    let last = last_segment(ty).filter(|_| !is_named(ty, &["Option", "Vec", "Box"]))?;
    let krate = &subject.krate;
    match first_type_argument(last) {
        Some(value) => Some(value.clone()),
        None => {
            is_result(&last.ident).then(|| parse_quote!(<#ty as #krate::__private::Outcome>::Value))
        }
    }
}

/// The getters that the fields ask for, each as visible as the struct.
pub fn getters(
    fields: &Fields,
    vis: &Visibility,
    subject: &Subject,
    errors: &mut Vec<Error>,
) -> Vec<Function> {
    let mut getters = Vec::new();
    for (field, id) in fields.iter().zip(FIRST_GETTER..FIRST_READ_ONLY) {
        let options = Options::of_member(&field.attrs, Place::Field, errors);
        let Some(option) = options.span("get") else { continue };
        let Some(name) = field.ident.clone() else {
            let message = "a getter takes its field's name: name the fields, or write a method";
            errors.push(Error::new(option, message));
            continue;
        };
        getters.push(Function {
            role: Role::Getter,
            id,
            name,
            vis: vis.clone(),
            attrs: repeated(&field.attrs),
            args: Vec::new(),
            result: carried(&spelled(&field.ty, subject)),
            streams: false,
            runs_ahead: false,
            is_async: false,
            needs_sized: false,
            flattened: None,
            is_hook_too: false,
            owns_resources: false,
            diverges: false,
            timeout: None,
            signature: None,
            mistake: None,
        });
    }
    getters
}

/// `ty` for use outside the user's impl.
fn spelled(ty: &Type, subject: &Subject) -> Type {
    let spelled = spell_out_self(ty.to_token_stream(), &subject.path.to_token_stream());
    syn::parse2(spelled).unwrap_or_else(|_| ty.clone())
}

fn repeated(attrs: &[Attribute]) -> Attrs {
    let named = |name| attrs.iter().filter(move |attr| attr.path().is_ident(name)).cloned();
    Attrs {
        cfgs: attrs
            .iter()
            .filter_map(|attr| only_cfgs(&attr.meta))
            .map(|cfg| parse_quote!(#[#cfg]))
            .collect(),
        docs: named("doc").collect(),
        allows: allows(attrs),
        deprecated: named("deprecated").next(),
    }
}

/// A `cfg`, or a `cfg_attr` without all that it adds but `cfg`s. `None` if that leaves nothing.
fn only_cfgs(meta: &Meta) -> Option<Meta> {
    if !meta.path().is_ident("cfg_attr") {
        return meta.path().is_ident("cfg").then(|| meta.clone());
    }
    // The condition may be a bare `true`, which is no `Meta`.
    let mut tokens = meta.require_list().ok()?.tokens.clone().into_iter();
    let is_comma =
        |token: &TokenTree| matches!(token, TokenTree::Punct(mark) if mark.as_char() == ',');
    let condition: Vec<_> = tokens.by_ref().take_while(|token| !is_comma(token)).collect();
    let added = Punctuated::<Meta, Token![,]>::parse_terminated.parse2(tokens.collect()).ok()?;
    let cfgs: Vec<_> = added.iter().filter_map(only_cfgs).collect();
    (!cfgs.is_empty()).then(|| parse_quote!(cfg_attr(#(#condition)*, #(#cfgs),*)))
}

/// The lints to allow in code that repeats or uses the item that has `attrs`.
pub fn allows(attrs: &[Attribute]) -> Vec<Attribute> {
    let lints = attrs.iter().filter_map(|attr| match &attr.meta {
        // An `expect` is not repeated as one, because the copy may not meet the lint.
        Meta::List(list) if list.path.is_ident("allow") || list.path.is_ident("expect") => {
            Some(list.tokens.clone())
        }
        meta => meta.path().is_ident("deprecated").then(|| quote!(deprecated)),
    });
    lints.map(|lints| parse_quote!(#[allow(#lints)])).collect()
}
