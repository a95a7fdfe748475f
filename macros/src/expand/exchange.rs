//! Writes how the arguments of one call go out, and how its result comes back.
//!
//! A callback is a call in the other direction, so the same code serves a proxy that calls a method and a
//! worker that calls back.

use super::carried::{Arenas, local};
use super::types::tuple;
use crate::model::{Argument, Callback, Carried, Form, Passing, Subject};
use crate::syntax::peel;
use proc_macro2::{Ident, Literal, TokenStream};
use quote::quote;
use syn::Type;

/// The two ends of the calls of one method or callback.
pub struct Exchange<'a> {
    pub subject: &'a Subject,
    pub args: &'a [Argument],
    pub result: &'a Carried,
    /// What the locals that hold its arguments are called.
    pub prefix: &'static str,
}

/// The types.
impl Exchange<'_> {
    /// The tuple of the arguments that the other side decodes.
    pub fn arguments(&self) -> TokenStream {
        tuple(self.sent().map(|(argument, _)| argument.ty.owned(self.subject)))
    }

    /// What comes back, given the type of the `value` alone.
    pub fn answer(&self, value: TokenStream) -> TokenStream {
        self.with_changes(value, |argument, _| argument.ty.owned(self.subject))
    }

    /// `value`, or the pair of it and a list with an `element` for each `&mut` argument.
    fn with_changes(
        &self,
        value: TokenStream,
        element: impl Fn(&Argument, Ident) -> TokenStream,
    ) -> TokenStream {
        match self.changes(element) {
            Some(changes) => quote!((#value, #changes)),
            None => value,
        }
    }

    /// A list such as `(a, (b, ()))`, or `None` if there is no `&mut` argument.
    fn changes(&self, element: impl Fn(&Argument, Ident) -> TokenStream) -> Option<TokenStream> {
        let mutable =
            self.sent().filter(|(argument, _)| matches!(argument.passing, Passing::Mutable));
        let elements = Vec::from_iter(mutable.map(|(argument, local)| element(argument, local)));
        let list = elements.iter().rfold(quote!(()), |rest, first| quote!((#first, #rest)));
        (!elements.is_empty()).then_some(list)
    }

    pub fn locals(&self) -> impl Iterator<Item = (&Argument, Ident)> {
        self.args.iter().enumerate().map(|(index, argument)| (argument, local(self.prefix, index)))
    }

    fn sent(&self) -> impl Iterator<Item = (&Argument, Ident)> {
        self.locals().filter(|(argument, _)| argument.callback().is_none())
    }

    fn callbacks(&self) -> impl Iterator<Item = (&Argument, &Callback, Literal)> {
        let all = self.args.iter().filter_map(|argument| Some((argument, argument.callback()?)));
        all.zip(0..).map(|((argument, callback), index)| {
            (argument, callback, Literal::u16_unsuffixed(index))
        })
    }

    fn of_callback<'b>(&'b self, callback: &'b Callback) -> Exchange<'b> {
        Exchange {
            subject: self.subject,
            args: &callback.args,
            result: &callback.result,
            prefix: "param",
        }
    }

    /// The value whose methods read, answer and make its calls in their owned types.
    pub fn callee(&self) -> TokenStream {
        let arguments = self.arguments();
        let answer = self.answer(self.result.owned(self.subject));
        quote!(__rt::Callee::<#arguments, #answer>::NEW)
    }
}

/// The end that calls. It knows each argument by the name in `Argument`.
impl Exchange<'_> {
    /// The tuple of the arguments as they are encoded.
    pub fn values(&self) -> TokenStream {
        tuple(self.sent().map(|(Argument { name, ty, passing, .. }, _)| {
            match (passing, &ty.form) {
                (Passing::Mutable, _) => quote!(&*#name),
                (Passing::AsRef, Form::Borrowed(referent)) => {
                    let referent = referent.written();
                    quote!(::core::convert::AsRef::<#referent>::as_ref(&#name))
                }
                (Passing::Into, _) => {
                    let written = ty.written();
                    quote!(::core::convert::Into::<#written>::into(#name))
                }
                (Passing::IntoIterator, _) => {
                    quote!(<::std::vec::Vec<_> as ::core::iter::FromIterator<_>>::from_iter(#name))
                }
                _ => quote!(#name),
            }
        }))
    }

    /// The `&mut` arguments, for `__rt::put_back`.
    pub fn places(&self) -> Option<TokenStream> {
        self.changes(|Argument { name, .. }, _| quote!(#name))
    }

    /// A closure that runs the callback with the index that it is given. `None` if there is no callback.
    pub fn dispatcher(&self) -> Option<TokenStream> {
        self.callbacks().next()?;
        let mut bindings = Vec::new();
        let mut arms = Vec::new();
        for (Argument { name, declared, .. }, callback, index) in self.callbacks() {
            let own = local("callback", arms.len());
            let is_borrowed = matches!(declared, Type::Reference(_));
            bindings.push(match callback.kind.to_string().as_str() {
                "FnOnce" => quote!(let mut #own = ::core::option::Option::Some(#name);),
                "FnMut" if !is_borrowed => quote!(let mut #own = #name;),
                _ => quote!(let #own = #name;),
            });
            let function = if callback.kind == "FnOnce" {
                quote!(__rt::once(&mut #own)?)
            } else {
                quote!(#own)
            };
            let exchange = self.of_callback(callback);
            let callee = exchange.callee();
            let read = exchange.read();
            let lent = exchange.lent();
            let reply = exchange.reply();
            arms.push(quote! {
                #index => {
                    let callee = #callee;
                    #read
                    let value = #function(#(#lent),*);
                    #reply
                }
            });
        }
        Some(quote! {{
            #(#bindings)*
            move |index: u16, call: &mut __rt::Incoming<'_>| match index {
                #(#arms)*
                _ => ::core::result::Result::Err(__rt::unknown(index)),
            }
        }})
    }
}

/// The end that runs the call, which has it as `call` and its [`Exchange::callee`] as `callee`.
impl Exchange<'_> {
    /// The statements that put each argument in its local.
    pub fn read(&self) -> TokenStream {
        let pattern = tuple(self.sent().map(|(argument, local)| match argument.passing {
            Passing::Mutable => quote!(mut #local),
            _ => quote!(#local),
        }));
        let mut arenas = Arenas::default();
        let mut lent = Vec::new();
        for (argument, local) in self.sent() {
            // The local itself is what the outermost reference points to.
            let carried = if let Form::Borrowed(referent) = &argument.ty.form {
                referent
            } else {
                &argument.ty
            };
            if carried.has_inner_borrows() {
                let ty = (!matches!(carried.form, Form::Slice(_)))
                    .then(|| carried.written())
                    .into_iter();
                let value = carried.lend(quote!(#local), &mut arenas);
                lent.push(quote!(let #local #(: #ty)* = #value;));
            }
        }
        let link = self.callbacks().next().map(|_| quote!(let link = __rt::Link::new(call);));
        quote! {
            let #pattern = callee.args(call)?;
            #arenas
            #(#lent)*
            #link
        }
    }

    /// The arguments for the user's function.
    pub fn lent(&self) -> Vec<TokenStream> {
        let mut callbacks = self.callbacks();
        let lend = |(argument, local): (&Argument, Ident)| {
            let borrow = match &argument.declared {
                Type::Reference(reference) => {
                    reference.mutability.map_or(quote!(&), |_| quote!(&mut))
                }
                _ => quote!(),
            };
            match (&argument.passing, &argument.ty.form) {
                (Passing::Callback(_), _) => {
                    let (_, callback, index) = callbacks.next().expect("each callback is listed");
                    let closure = self.of_callback(callback).stand_in(&index);
                    quote!(#borrow #closure)
                }
                (Passing::Into, Form::Borrowed(referent)) => {
                    let referent = referent.written();
                    quote!(::core::borrow::Borrow::<#referent>::borrow(&#local))
                }
                // Unlike std's unsized types, a user's need not be `AsRef` of itself.
                (Passing::AsRef, Form::Borrowed(referent)) if !referent.is_unsized() => {
                    quote!(#borrow ::std::boxed::Box::new(#local))
                }
                _ => quote!(#borrow #local),
            }
        };
        self.locals().map(lend).collect()
    }

    /// The expression that replies with the local `value`.
    pub fn reply(&self) -> TokenStream {
        let answer = self.with_changes(quote!(value), |_, local| quote!(#local));
        quote!(callee.reply(call, &#answer))
    }

    /// The closure that has the caller run this callback, which has this `index`.
    fn stand_in(&self, index: &Literal) -> TokenStream {
        let callee = self.callee();
        let values = self.values();
        let result = self.result.written();
        let names = self.args.iter().map(|argument| &argument.name);
        let types = self.args.iter().map(Argument::written);
        let mut value = quote!(#callee.call_back(&link, #index, &#values));
        if let Some(places) = self.places() {
            value = quote!(link.unwrap(__rt::put_back(#value, #places)));
        }
        quote!(|#(#names: #types),*| -> #result { #value })
    }
}

impl Argument {
    /// Its type on the proxy. Inside an `impl`, each borrow is for the lifetime `'__a`.
    pub(super) fn written(&self) -> TokenStream {
        let named = quote!('__a);
        let inner = match &self.ty.form {
            Form::Borrowed(referent) if !matches!(self.passing, Passing::Value | Passing::Into) => {
                referent
            }
            _ => &self.ty,
        };
        let ty = inner.written_for(self.needs_lifetime().then_some(&named));
        match &self.passing {
            Passing::Value => ty,
            Passing::Mutable => quote!(&mut #ty),
            Passing::AsRef => quote!(impl ::core::convert::AsRef<#ty>),
            Passing::Into => quote!(impl ::core::convert::Into<#ty>),
            Passing::IntoIterator => {
                let item = match &self.ty.form {
                    Form::Parts(_, parts) => parts[0].written_for(Some(&named)),
                    _ => crate::syntax::type_arguments(&self.ty.ty)
                        .into_iter()
                        .map(|item| quote!(#item))
                        .collect(),
                };
                quote!(impl ::core::iter::IntoIterator<Item = #item>)
            }
            Passing::Callback(callback) => self.written_as(callback),
        }
    }

    /// Whether [`Self::written`] names a lifetime.
    pub(super) fn needs_lifetime(&self) -> bool {
        match (&self.passing, &self.ty.form) {
            (Passing::AsRef, Form::Borrowed(referent)) => referent.has_inner_borrows(),
            (Passing::Into | Passing::IntoIterator, _) => !self.ty.is_owned(),
            _ => false,
        }
    }

    fn written_as(&self, callback: &Callback) -> TokenStream {
        let kind = &callback.kind;
        let result = &callback.result;
        let parameters = callback.args.iter().map(Self::written);
        let is_unit = matches!(&result.ty, Type::Tuple(tuple) if tuple.elems.is_empty());
        let result = (!is_unit).then(|| result.written()).into_iter();
        let bound = quote!(::core::ops::#kind(#(#parameters),*) #(-> #result)*);
        let Type::Reference(reference) = &self.declared else { return quote!(impl #bound) };
        let mutability = reference.mutability;
        match peel(&reference.elem) {
            Type::TraitObject(_) => quote!(&#mutability dyn #bound),
            _ => quote!(&#mutability impl #bound),
        }
    }
}
