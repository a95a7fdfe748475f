//! Writes what an impl or a trait gives: the proxy's methods, its view and `impl Worker`.

use super::function::{each, sound, stubs};
use super::types::with_mode;
use super::{enums, unnamed_scope};
use crate::model::{Function, Interface, Role, Subject};
use crate::syntax::suffixed;
use proc_macro2::TokenStream;
use quote::quote;
use syn::{Generics, parse_quote};

pub fn expand(subject: &Subject, interface: &Interface) -> TokenStream {
    let functions = sound(&interface.functions);
    let (methods, constructors): (Vec<_>, Vec<_>) =
        functions.iter().partition(|function| function.role == Role::Method);
    let hooks = Vec::from_iter(&interface.hooks);
    let all = [&functions[..], &hooks].concat();
    let generics = generics(subject, &all);
    let ty = subject.ty();
    let proxy = subject.proxy();
    let (parameters, _, bounds) = generics.split_for_impl();
    let mut view_generics = with_mode(&generics, subject);
    view_generics.params.push(parse_quote!(__G));
    let (view_parameters, ..) = view_generics.split_for_impl();
    let impl_proxy = quote!(impl #parameters #proxy #bounds);
    let impl_view = quote!(impl #view_parameters __View<__M, __G> #bounds);

    let descriptions = each(&named(&all), Function::description);
    let from_fn = subject.is_trait.then(|| from_fn(subject));
    let on_proxy = each(&functions, |function| function.on_proxy(subject));
    let on_view = each(&methods, |method| method.on_view(subject));
    let stubs = stubs(&interface.functions, &impl_proxy, &impl_view);
    let worker = worker_items(subject, interface, &methods, &constructors, &hooks);
    let dispatch = subject.is_trait.then(|| dispatch(subject, &generics, &methods, &hooks));
    let items = quote! {
        #descriptions
        #impl_proxy { #from_fn #on_proxy }

        pub struct __View<__M, __G>(__M, __G);
        #impl_view { #on_view }
        #stubs

        impl<__M, __G> ::core::ops::Deref for __View<__M, __G> {
            type Target = __G;

            fn deref(&self) -> &__G {
                &self.1
            }
        }

        impl #parameters __rt::Proxy for #proxy #bounds {
            type Worker = #ty;

            fn handle(&self) -> &__rt::Handle<#ty> {
                __rt::Base::handle(self)
            }

            fn from_handle(handle: __rt::Handle<#ty>) -> Self {
                <Self as __rt::Fields<#ty>>::wrap(::core::convert::From::from(handle))
            }
        }

        impl #parameters __rt::Worker for #ty #bounds { #worker }
        #dispatch
    };
    let enums = enums::expand(subject, &requests(&methods));
    let scope = unnamed_scope(subject, &items);
    let krate = &subject.krate;
    let name = suffixed(&subject.name, "Proxy");
    if subject.is_trait {
        return quote!(#enums #scope);
    }
    // A macro sees only its own item. The compiler finds these two mistakes, and its first error
    // quotes one of these names.
    let once = quote::format_ident!(
        "_only_one_impl_of_{}_can_have_worker",
        subject.name,
        span = proc_macro2::Span::call_site()
    );
    quote! {
        fn #once() {}
        #enums
        #[#krate::__private::the_struct_needs_worker_too(#name)]
        #scope
    }
}

/// The functions that a caller can name.
fn named<'a>(functions: &[&'a Function]) -> Vec<&'a Function> {
    functions.iter().copied().filter(|function| function.role != Role::AfterFork).collect()
}

/// `Worker::after_fork`, if one of the `hooks` is that. A `cfg` may leave none of them.
fn after_fork(hooks: &[&Function]) -> Option<TokenStream> {
    let versions =
        Vec::from_iter(hooks.iter().copied().filter(|hook| hook.role == Role::AfterFork));
    let list = each(
        &versions,
        |Function { owns_resources, .. }| quote!(__rt::AfterFork { owns_resources: #owns_resources },),
    );
    (!versions.is_empty()).then(|| {
        quote! {
            fn after_fork() -> ::core::option::Option<__rt::AfterFork> {
                <[__rt::AfterFork]>::first(&[#list]).copied()
            }
        }
    })
}

/// The methods that a request can stand for.
fn requests<'a>(methods: &[&'a Function]) -> Vec<&'a Function> {
    methods.iter().copied().filter(|method| !method.only_blocks()).collect()
}

/// The `match` of `hand_out`, which ends with `otherwise`. `None` if none of the `methods` streams.
fn hand_out_match(
    subject: &Subject,
    methods: &[&Function],
    otherwise: TokenStream,
) -> Option<TokenStream> {
    let streams = Vec::from_iter(methods.iter().copied().filter(|method| method.streams));
    let arms = each(&streams, |method| method.hand_out_arm(subject));
    (!streams.is_empty()).then(|| quote!(match id { #arms _ => #otherwise }))
}

/// The generics under which the subject is a worker.
fn generics(subject: &Subject, functions: &[&Function]) -> Generics {
    let mut generics = subject.generics_to_send(functions);
    if !generics.params.is_empty() {
        let ty = subject.ty();
        let proxy = subject.proxy();
        let bounds = &mut generics.make_where_clause().predicates;
        for name in subject.generics.type_params().map(|parameter| &parameter.ident) {
            bounds.push(parse_quote!(#name: 'static));
        }
        bounds.push(parse_quote!(#proxy: __rt::Fields<#ty>));
    }
    generics
}

fn from_fn(subject: &Subject) -> TokenStream {
    let path = &subject.path;
    quote! {
        /// The spec of a worker that `build(args)` builds, of any type that has the trait.
        #[must_use = "a spec starts nothing until `spawn` is called on it"]
        pub fn from_fn<__A: __rt::Message, __S: #path + 'static>(
            args: __A,
            build: fn(__A) -> __S,
        ) -> __rt::Spec<dyn #path> {
            __rt::from_fn::<dyn #path, _, _>(args, build)
        }
    }
}

/// Runs the methods that need the type behind a trait, and leaves the rest to `dyn Trait`.
fn dispatch(
    subject: &Subject,
    generics: &Generics,
    methods: &[&Function],
    hooks: &[&Function],
) -> TokenStream {
    let path = &subject.path;
    let mut generics = generics.clone();
    generics.params.push(parse_quote!(__S: #path + 'static));
    let (parameters, _, bounds) = generics.split_for_impl();
    let sized =
        Vec::from_iter(methods.iter().chain(hooks).copied().filter(|method| method.needs_sized));
    let arms = each(&sized, |method| method.worker_arm(subject, hooks));
    let others = quote!(<Self as __rt::Worker>::hand_out(worker, id, call));
    let hand_out = hand_out_match(subject, &sized, others).into_iter();
    quote! {
        impl #parameters __rt::Dispatch<__S> for dyn #path #bounds {
            fn upcast(worker: &mut __S) -> &mut Self {
                worker
            }

            #(fn hand_out<'__a>(worker: &'__a mut __S, id: u16, call: &'__a mut __rt::Incoming<'_>) -> __rt::Generator<'__a> {
                #hand_out
            })*

            fn dispatch(worker: &mut __S, id: u16, call: &mut __rt::Incoming<'_>) -> __rt::Result<()> {
                match id {
                    #arms
                    _ => <Self as __rt::Worker>::dispatch(worker, id, call),
                }
            }
        }
    }
}

fn worker_items(
    subject: &Subject,
    interface: &Interface,
    methods: &[&Function],
    constructors: &[&Function],
    hooks: &[&Function],
) -> TokenStream {
    let proxy = subject.proxy();
    let fields = quote!(<#proxy as __rt::Fields<Self>>);
    let request = suffixed(&subject.name, "Request");
    let response = suffixed(&subject.name, "Response");
    let (_, arguments, _) = subject.generics.split_for_impl();
    let codec = if interface.self_describing { quote!(SelfDescribing) } else { quote!(Compact) };
    let executor = if interface.has_tokio { quote!(Tokio) } else { quote!(Plain) };
    let served = [methods, hooks].concat();
    let callable = Vec::from_iter(served.iter().copied().filter(|method| !method.needs_sized));
    let method_arms = each(&callable, |method| method.worker_arm(subject, hooks));
    let constructor_arms = each(constructors, |constructor| constructor.worker_arm(subject, &[]));
    let request_arms =
        each(&requests(methods), |method| method.request_arm(subject, [&request, &response]));
    let unknown = quote!(::std::boxed::Box::pin(::core::future::ready(
        ::core::result::Result::Err(__rt::unknown(id))
    )));
    let hand_out = hand_out_match(subject, &callable, unknown).into_iter();
    let method_list = each(&named(&served), Function::list_entry);
    let constructor_list = each(constructors, Function::list_entry);
    let after_fork = after_fork(hooks);
    quote! {
        type Proxy = #proxy;
        type Request = #request #arguments;
        type Response = #response #arguments;
        type View<__M> = __View<__M, #fields::View<__M>>;
        type Executor = __rt::#executor;

        const NAME: &'static str = #fields::NAME;
        const CODEC: __rt::Codec = __rt::Codec::#codec;

        fn view<__M: ::core::marker::Copy>(mode: __M) -> Self::View<__M> {
            __View(mode, #fields::view(mode))
        }

        fn dispatch(&mut self, id: u16, call: &mut __rt::Incoming<'_>) -> __rt::Result<()> {
            match id {
                #method_arms
                _ => #fields::get(self, id, call),
            }
        }

        #(fn hand_out<'__a>(&'__a mut self, id: u16, call: &'__a mut __rt::Incoming<'_>) -> __rt::Generator<'__a> {
            #hand_out
        })*

        fn construct(
            id: u16,
            call: &mut __rt::Incoming<'_>,
        ) -> __rt::Result<::std::boxed::Box<Self>> {
            match id {
                #constructor_arms
                _ => ::core::result::Result::Err(__rt::unknown(id)),
            }
        }

        fn request(
            handle: &__rt::Handle<Self>,
            request: #request #arguments,
        ) -> __rt::Pending<#response #arguments> {
            match request { #request_arms }
        }

        fn methods() -> ::std::vec::Vec<&'static __rt::Method> {
            [::std::vec![#method_list], #fields::getters()].concat()
        }

        fn constructors() -> ::std::vec::Vec<&'static __rt::Method> {
            ::std::vec![#constructor_list]
        }

        #after_fork
    }
}
