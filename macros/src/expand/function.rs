//! Writes the pieces that each method, constructor or getter adds to the expansion.

use super::exchange::Exchange;
use super::types::{erroneous, tuple};
use crate::model::{Argument, Function, Passing, Role, Subject};
use crate::syntax::{generated, locate, variant_name};
use proc_macro2::{Ident, Literal, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;

/// The functions that have no mistake.
pub fn sound(functions: &[Function]) -> Vec<&Function> {
    functions.iter().filter(|function| function.mistake.is_none()).collect()
}

/// One piece for each function.
pub fn each(functions: &[&Function], piece: impl Fn(&Function) -> TokenStream) -> TokenStream {
    let with_cfgs = |function: &&Function| {
        let cfgs = &function.attrs.cfgs;
        let piece = piece(function);
        quote!(#(#cfgs)* #piece)
    };
    functions.iter().map(with_cfgs).collect()
}

/// Reports each mistake, and stands in for its function so that calls to it give no more errors.
pub fn stubs(functions: &[Function], proxy: &TokenStream, view: &TokenStream) -> TokenStream {
    let stub = |function: &Function| {
        let error = erroneous(function.mistake.as_ref()?);
        let cfgs = &function.attrs.cfgs;
        let vis = &function.vis;
        let name = &function.name;
        let receiver = (function.role != Role::Constructor).then(|| quote!(&self,));
        let arguments = function.args.iter().map(|_| quote!(_: Mistake));
        let stub = quote!(#vis fn #name(#receiver #(#arguments),*) -> Mistake { loop {} });
        Some(quote! {
            #(#cfgs)*
            const _: () = {
                type Mistake = #error;
                #proxy { #stub }
                #view { #stub }
            };
        })
    };
    functions.iter().filter_map(stub).collect()
}

impl Function {
    /// The name of the constant that describes it to the runtime.
    fn constant(&self) -> Ident {
        let role = match self.role {
            Role::Save => return format_ident!("__SAVE"),
            Role::Restore => return format_ident!("__RESTORE"),
            Role::AfterFork => unreachable!("no caller names it"),
            Role::Method => "METHOD",
            Role::Constructor => "CONSTRUCTOR",
            Role::Getter => "GETTER",
        };
        format_ident!("__{role}_{}", self.id)
    }

    fn number(&self) -> TokenStream {
        match self.role {
            Role::Save => quote!(__rt::Method::SAVE),
            Role::Restore => quote!(__rt::Method::RESTORE),
            Role::AfterFork => quote!(__rt::Method::AFTER_FORK),
            _ => Literal::u16_unsuffixed(self.id).into_token_stream(),
        }
    }

    /// That constant, as an element of a list.
    pub(super) fn list_entry(&self) -> TokenStream {
        let constant = self.constant();
        quote!(#constant,)
    }

    /// The definition of that constant.
    pub(super) fn description(&self) -> TokenStream {
        let constant = self.constant();
        let id = self.number();
        let name = self.name.unraw().to_string();
        let arguments = self.args.iter().map(|argument| argument.name.unraw().to_string());
        let streams = self.streams;
        let callbacks =
            Literal::usize_unsuffixed(self.args.iter().filter_map(Argument::callback).count());
        let timeout = self.timeout.map_or(quote!(None), |limit| {
            let seconds = limit.as_secs();
            let nanos = limit.subsec_nanos();
            quote!(Some(::core::time::Duration::new(#seconds, #nanos)))
        });
        quote! {
            const #constant: &__rt::Method = &__rt::Method {
                id: #id,
                name: #name,
                arguments: &[#(#arguments),*],
                streams: #streams,
                callbacks: #callbacks,
                timeout: ::core::option::Option::#timeout,
            };
        }
    }

    /// The function on the proxy.
    pub(super) fn on_proxy(&self, subject: &Subject) -> TokenStream {
        let exchange = self.exchange(subject);
        let caller = self.caller(subject);
        let constant = self.constant();
        let values = exchange.values();
        let docs = self.docs(subject);
        let ty = subject.ty();
        let result = self.answer(subject);
        if self.role == Role::Constructor {
            let header = self.header(subject, quote!(__rt::Spec), &ty);
            return quote! {
                #docs
                #[must_use = "a spec starts nothing until `spawn` is called on it"]
                #header { #caller.spec(#constant, &#values) }
            };
        }
        let header = self.header(subject, quote!(__rt::Result), &result);
        let mut body = match exchange.dispatcher() {
            Some(dispatcher) => {
                quote!(#caller.converse(__rt::Base::handle(self), #constant, &#values, &mut #dispatcher))
            }
            None => quote!(#caller.block(__rt::Base::handle(self), #constant, &#values)),
        };
        if let Some(places) = exchange.places() {
            body = quote!(__rt::put_back(#body?, #places));
        }
        quote!(#docs #header { #body })
    }

    /// The method on the view, which keeps its mode in its first field.
    pub(super) fn on_view(&self, subject: &Subject) -> TokenStream {
        let caller = self.caller(subject);
        let constant = self.constant();
        let docs = self.docs(subject);
        let values = self.exchange(subject).values();
        let header = self.header(subject, quote!(__M::Output), &self.answer(subject));
        if self.only_blocks() {
            let names = self.args.iter().map(|argument| &argument.name);
            let bound = quote_spanned!(generated(self.name.span())=> where __M: __rt::CannotWait);
            return quote! {
                #[doc(hidden)]
                #header #bound {
                    let _ = (#(#names,)*);
                    ::core::unreachable!()
                }
            };
        }
        quote!(#docs #header { #caller.call(self.0, #constant, &#values) })
    }

    /// The arm of `Worker::request` that sends it.
    pub(super) fn request_arm(&self, subject: &Subject, enums: [&Ident; 2]) -> TokenStream {
        let caller = self.caller(subject);
        let constant = self.constant();
        let [request, response] = enums;
        let variant = variant_name(&self.name);
        let locals = Vec::from_iter(self.exchange(subject).locals().map(|(_, local)| local));
        let fields = self.args.iter().map(|argument| &argument.name);
        let pattern = (!locals.is_empty()).then(|| quote!({ #(#fields: #locals),* }));
        let values = tuple(&locals);
        quote! {
            #request::#variant #pattern => {
                #caller.request(handle, #constant, &#values, #response::#variant)
            }
        }
    }

    /// The arm of the worker's `match` that runs it. A `restore` is compared with the other `hooks`.
    pub(super) fn worker_arm(&self, subject: &Subject, hooks: &[&Function]) -> TokenStream {
        let exchange = self.exchange(subject);
        let id = self.number();
        let callee = exchange.callee();
        let reply = exchange.reply();
        let demands = self.demands(subject, hooks);
        let run = self.run(subject);
        let written = self.result.written();
        let allows = &self.attrs.allows;
        let diverges = self
            .diverges
            .then(|| quote!(#[allow(unreachable_code, clippy::diverging_sub_expression)]));
        let finish = match self.role {
            Role::Constructor => quote!(::core::result::Result::Ok(::std::boxed::Box::new(#run))),
            Role::Getter => quote!(callee.reply(call, &#run)),
            Role::Method if self.streams => {
                let pace = if self.runs_ahead { quote!(Ahead) } else { quote!(OnDemand) };
                quote! {
                    let items = #run;
                    callee.stream(call, items, __rt::Pace::#pace)
                }
            }
            Role::Method | Role::Restore => quote! {
                let value: #written = #run;
                #reply
            },
            Role::AfterFork => quote! {
                let () = #run;
                callee.reply(call, &())
            },
            // It is sent as the arguments of `restore`.
            Role::Save => quote! {
                let value: #written = #run;
                callee.reply(call, &(value,))
            },
        };
        let read = (!matches!(self.role, Role::Save | Role::AfterFork)).then(|| exchange.read());
        quote! {
            #(#allows)* #diverges
            #id => {
                #demands
                let callee = #callee;
                #read
                #finish
            }
        }
    }

    /// The arm that runs it for a reader on the worker's own thread. It must stream.
    pub(super) fn hand_out_arm(&self, subject: &Subject) -> TokenStream {
        let exchange = self.exchange(subject);
        let id = self.number();
        let callee = exchange.callee();
        let read = exchange.read();
        let run = self.run(subject);
        let allows = &self.attrs.allows;
        quote! {
            #(#allows)*
            #id => ::std::boxed::Box::pin(async move {
                let callee = #callee;
                #read
                let items = #run;
                callee.hand_out(call, items).await
            }),
        }
    }

    /// The expression that calls the user's function or reads the user's field.
    fn run(&self, subject: &Subject) -> TokenStream {
        let name = self.generated_name();
        let path = &subject.path;
        let arguments = self.exchange(subject).lent();
        let call = match self.role {
            Role::Getter => quote!(worker.#name),
            Role::Constructor => quote!(Self::#name(#(#arguments),*)),
            _ if self.needs_sized => quote!(<__S as #path>::#name(worker #(, #arguments)*)),
            _ if subject.is_trait => quote!(<Self as #path>::#name(self #(, #arguments)*)),
            _ => quote!(Self::#name(self #(, #arguments)*)),
        };
        let call = if self.is_async {
            quote!(<<Self as __rt::Worker>::Executor as __rt::Executor>::block_on(#call))
        } else {
            call
        };
        let Some(place) = self.flattened else { return call };
        quote_spanned! {generated(place)=>
            #call.map_err(|error| {
                let failure = __rt::Failure::new(error);
                failure.with_value(failure.to_error())
            })?
        }
    }

    /// The one place where a type that cannot be sent gives an error.
    fn demands(&self, subject: &Subject, hooks: &[&Function]) -> TokenStream {
        let arguments = self.args.iter().map(|argument| {
            let Some(callback) = argument.callback() else {
                let ty = argument.ty.message(subject);
                return quote!(__rt::argument::<#ty>(););
            };
            let parameters = callback.args.iter().map(|parameter| parameter.ty.message(subject));
            let result = callback.result.message(subject);
            quote!(#(__rt::callback_argument::<#parameters>();)* __rt::callback_result::<#result>();)
        });
        let result = self.result.message(subject);
        let result = match self.role {
            _ if self.is_hook_too => return quote!(),
            Role::Save => quote!(__rt::state::<#result>();),
            Role::Restore => {
                let saves =
                    Vec::from_iter(hooks.iter().copied().filter(|hook| hook.role == Role::Save));
                let state = &self.args[0].ty;
                let taken = locate(state.owned(subject), state.leaves()[0].ty.span());
                return each(&saves, |save| {
                    let given = save.result.owned(subject);
                    quote!(__rt::same_state::<#taken, #given>();)
                });
            }
            Role::Method if self.streams => quote!(__rt::item::<#result>();),
            Role::Method => quote!(__rt::result::<#result>();),
            Role::Getter => quote!(__rt::getter::<#result>();),
            Role::Constructor | Role::AfterFork => quote!(),
        };
        quote!(#(#arguments)* #result)
    }

    /// The signature, which returns `wrapper<value>`. Errors and editors place it at the user's name.
    fn header(&self, subject: &Subject, wrapper: TokenStream, value: &TokenStream) -> TokenStream {
        let name = self.generated_name();
        let vis = self.vis.to_token_stream().into_iter().map(|mut token| {
            token.set_span(name.span());
            token
        });
        let allows = &self.attrs.allows;
        let deprecated = &self.attrs.deprecated;
        let receiver = (self.role != Role::Constructor).then(|| quote!(&self,));
        let names = self.args.iter().map(|argument| &argument.name);
        let types = self.args.iter().map(Argument::written);
        let lifetime = self.args.iter().any(Argument::needs_lifetime).then(|| quote!(<'__a>));
        // The struct cannot see the impl's bounds, so a getter states what it needs.
        let bounds =
            (self.role == Role::Getter && !subject.generics.params.is_empty()).then(|| {
                let ty = subject.ty();
                let sent = self.generic_types(subject);
                quote!(where #ty: __rt::Worker #(, #sent: __rt::Message)*)
            });
        // The proxy takes an `impl Trait` even where the user has written a type parameter.
        let is_opaque =
            |argument: &Argument| !matches!(argument.passing, Passing::Value | Passing::Mutable);
        let opaque =
            self.args.iter().any(is_opaque).then(|| quote!(#[allow(clippy::impl_trait_in_params)]));
        quote_spanned! {name.span()=>
            #(#allows)* #opaque #deprecated
            #(#vis)* fn #name #lifetime(#receiver #(#names: #types),*) -> #wrapper<#value> #bounds
        }
    }

    fn docs(&self, subject: &Subject) -> TokenStream {
        let docs = &self.attrs.docs;
        let item = format!("`{}::{}`", subject.name, self.name);
        let summary = match self.role {
            _ if !docs.is_empty() => return quote!(#(#docs)*),
            Role::Constructor => format!(" The spec of a worker that {item} builds."),
            Role::Getter => format!(" Reads {item} in the worker."),
            _ => format!(" Calls {item} in the worker."),
        };
        quote!(#[doc = #summary])
    }

    fn generated_name(&self) -> Ident {
        let mut name = self.name.clone();
        name.set_span(generated(name.span()));
        name
    }

    fn caller(&self, subject: &Subject) -> TokenStream {
        let ty = subject.ty();
        let exchange = self.exchange(subject);
        let arguments = exchange.arguments();
        let answer = exchange.answer(self.answer(subject));
        quote!(__rt::Caller::<#ty, #arguments, #answer>::NEW)
    }

    fn exchange<'a>(&'a self, subject: &'a Subject) -> Exchange<'a> {
        Exchange { subject, args: &self.args, result: &self.result, prefix: "arg" }
    }
}
