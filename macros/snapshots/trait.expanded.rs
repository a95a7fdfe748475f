pub trait Sim {
    fn step(&mut self, force: f32) -> f32;
}
/// Calls a [`Sim`] that runs as a worker.
///
/// Clones call the same worker, also from another process that they are sent to. Dropping
/// the last one shuts it down. Beside the methods below it has `send()`, `with_timeout(limit)`
/// and `handle()`, from `procworker::Proxy`.
pub struct SimProxy(::procworker::__private::Base<dyn Sim>);
#[allow(private_bounds, private_interfaces, rustdoc::broken_intra_doc_links)]
const _: () = {
    use ::procworker::__private as __rt;
    __rt::has_impl::<dyn Sim>();
    #[automatically_derived]
    impl __rt::serde::Serialize for SimProxy {
        fn serialize<__S: __rt::serde::Serializer>(
            &self,
            to: __S,
        ) -> ::core::result::Result<__S::Ok, __S::Error> {
            __rt::serde::Serialize::serialize(&self.0, to)
        }
    }
    #[automatically_derived]
    impl<'__de> __rt::serde::Deserialize<'__de> for SimProxy {
        fn deserialize<__D: __rt::serde::Deserializer<'__de>>(
            from: __D,
        ) -> ::core::result::Result<Self, __D::Error> {
            __rt::serde::Deserialize::deserialize(from).map(Self)
        }
    }
    #[automatically_derived]
    impl ::core::clone::Clone for SimProxy {
        fn clone(&self) -> Self {
            Self(::core::clone::Clone::clone(&self.0))
        }
    }
    #[automatically_derived]
    impl ::core::fmt::Debug for SimProxy {
        fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
            f.debug_tuple("SimProxy").field(&self.0).finish()
        }
    }
    impl ::core::ops::Deref for SimProxy {
        type Target = __rt::Base<dyn Sim>;
        fn deref(&self) -> &Self::Target {
            &self.0
        }
    }
    pub struct __Getters<__M>(__M);
    #[doc(hidden)]
    impl __rt::Fields<dyn Sim> for SimProxy {
        type View<__M> = __Getters<__M>;
        const NAME: &'static str = "Sim";
        fn wrap(base: __rt::Base<dyn Sim>) -> Self {
            Self(base)
        }
        fn view<__M>(mode: __M) -> __Getters<__M> {
            __Getters(mode)
        }
        fn get(
            worker: &(dyn Sim + 'static),
            id: u16,
            call: &mut __rt::Incoming<'_>,
        ) -> __rt::Result<()> {
            match id {
                _ => ::core::result::Result::Err(__rt::unknown(id)),
            }
        }
        fn getters() -> ::std::vec::Vec<&'static __rt::Method> {
            ::std::vec![]
        }
    }
};
/// A call to `Sim` as a value, for `Handle::request`.
#[derive(::procworker::__private::PlainData)]
#[plain_data(::procworker)]
#[allow(private_bounds, private_interfaces)]
#[non_exhaustive]
pub enum SimRequest {
    /// Calls `step`.
    Step {
        /// The argument `force`.
        force: f32,
    },
}
/// The result of a [`SimRequest`], in the variant of the same name.
#[derive(::procworker::__private::PlainData)]
#[plain_data(::procworker)]
#[allow(private_bounds, private_interfaces)]
#[non_exhaustive]
pub enum SimResponse {
    /// What `step` returned.
    Step(f32),
}
#[allow(private_bounds, private_interfaces, rustdoc::broken_intra_doc_links)]
const _: () = {
    use ::procworker::__private as __rt;
    const __METHOD_0: &__rt::Method = &__rt::Method {
        id: 0,
        name: "step",
        arguments: &["force"],
        streams: false,
        callbacks: 0,
        timeout: ::core::option::Option::None,
    };
    impl SimProxy {
        /// The spec of a worker that `build(args)` builds, of any type that has the trait.
        #[must_use = "a spec starts nothing until `spawn` is called on it"]
        pub fn from_fn<__A: __rt::Message, __S: Sim + 'static>(
            args: __A,
            build: fn(__A) -> __S,
        ) -> __rt::Spec<dyn Sim> {
            __rt::from_fn::<dyn Sim, _, _>(args, build)
        }
        /// Calls `Sim::step` in the worker.
        pub fn step(&self, force: f32) -> __rt::Result<f32> {
            __rt::Caller::<dyn Sim, (f32,), f32>::NEW
                .block(__rt::Base::handle(self), __METHOD_0, &(force,))
        }
    }
    pub struct __View<__M, __G>(__M, __G);
    impl<__M: __rt::Mode<Worker = dyn Sim>, __G> __View<__M, __G> {
        /// Calls `Sim::step` in the worker.
        pub fn step(&self, force: f32) -> __M::Output<f32> {
            __rt::Caller::<dyn Sim, (f32,), f32>::NEW.call(self.0, __METHOD_0, &(force,))
        }
    }
    impl<__M, __G> ::core::ops::Deref for __View<__M, __G> {
        type Target = __G;
        fn deref(&self) -> &__G {
            &self.1
        }
    }
    impl __rt::Proxy for SimProxy {
        type Worker = dyn Sim;
        fn handle(&self) -> &__rt::Handle<dyn Sim> {
            __rt::Base::handle(self)
        }
        fn from_handle(handle: __rt::Handle<dyn Sim>) -> Self {
            <Self as __rt::Fields<dyn Sim>>::wrap(::core::convert::From::from(handle))
        }
    }
    impl __rt::Worker for dyn Sim {
        type Proxy = SimProxy;
        type Request = SimRequest;
        type Response = SimResponse;
        type View<__M> = __View<__M, <SimProxy as __rt::Fields<Self>>::View<__M>>;
        type Executor = __rt::Plain;
        const NAME: &'static str = <SimProxy as __rt::Fields<Self>>::NAME;
        const CODEC: __rt::Codec = __rt::Codec::Compact;
        fn view<__M: ::core::marker::Copy>(mode: __M) -> Self::View<__M> {
            __View(mode, <SimProxy as __rt::Fields<Self>>::view(mode))
        }
        fn dispatch(
            &mut self,
            id: u16,
            call: &mut __rt::Incoming<'_>,
        ) -> __rt::Result<()> {
            match id {
                0 => {
                    __rt::argument::<f32>();
                    __rt::result::<f32>();
                    let callee = __rt::Callee::<(f32,), f32>::NEW;
                    let (arg0,) = callee.args(call)?;
                    let value: f32 = <Self as Sim>::step(self, arg0);
                    callee.reply(call, &value)
                }
                _ => <SimProxy as __rt::Fields<Self>>::get(self, id, call),
            }
        }
        fn construct(
            id: u16,
            call: &mut __rt::Incoming<'_>,
        ) -> __rt::Result<::std::boxed::Box<Self>> {
            match id {
                _ => ::core::result::Result::Err(__rt::unknown(id)),
            }
        }
        fn request(
            handle: &__rt::Handle<Self>,
            request: SimRequest,
        ) -> __rt::Pending<SimResponse> {
            match request {
                SimRequest::Step { force: arg0 } => {
                    __rt::Caller::<dyn Sim, (f32,), f32>::NEW
                        .request(handle, __METHOD_0, &(arg0,), SimResponse::Step)
                }
            }
        }
        fn methods() -> ::std::vec::Vec<&'static __rt::Method> {
            [::std::vec![__METHOD_0,], <SimProxy as __rt::Fields<Self>>::getters()]
                .concat()
        }
        fn constructors() -> ::std::vec::Vec<&'static __rt::Method> {
            ::std::vec![]
        }
    }
    impl<__S: Sim + 'static> __rt::Dispatch<__S> for dyn Sim {
        fn upcast(worker: &mut __S) -> &mut Self {
            worker
        }
        fn dispatch(
            worker: &mut __S,
            id: u16,
            call: &mut __rt::Incoming<'_>,
        ) -> __rt::Result<()> {
            match id {
                _ => <Self as __rt::Worker>::dispatch(worker, id, call),
            }
        }
    }
};
