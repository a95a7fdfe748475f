pub struct Env {
    steps: u64,
}
/// Calls a [`Env`] that runs as a worker.
///
/// Clones call the same worker, also from another process that they are sent to. Dropping
/// the last one shuts it down. Beside the methods below it has `send()`, `with_timeout(limit)`
/// and `handle()`, from `procworker::Proxy`.
pub struct EnvProxy(::procworker::__private::Base<Env>);
#[allow(private_bounds, private_interfaces, rustdoc::broken_intra_doc_links)]
const _: () = {
    use ::procworker::__private as __rt;
    __rt::has_impl::<Env>();
    #[automatically_derived]
    impl __rt::serde::Serialize for EnvProxy {
        fn serialize<__S: __rt::serde::Serializer>(
            &self,
            to: __S,
        ) -> ::core::result::Result<__S::Ok, __S::Error> {
            __rt::serde::Serialize::serialize(&self.0, to)
        }
    }
    #[automatically_derived]
    impl<'__de> __rt::serde::Deserialize<'__de> for EnvProxy {
        fn deserialize<__D: __rt::serde::Deserializer<'__de>>(
            from: __D,
        ) -> ::core::result::Result<Self, __D::Error> {
            __rt::serde::Deserialize::deserialize(from).map(Self)
        }
    }
    #[automatically_derived]
    impl ::core::clone::Clone for EnvProxy {
        fn clone(&self) -> Self {
            Self(::core::clone::Clone::clone(&self.0))
        }
    }
    #[automatically_derived]
    impl ::core::fmt::Debug for EnvProxy {
        fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
            f.debug_tuple("EnvProxy").field(&self.0).finish()
        }
    }
    impl ::core::ops::Deref for EnvProxy {
        type Target = __rt::Base<Env>;
        fn deref(&self) -> &Self::Target {
            &self.0
        }
    }
    const __GETTER_32768: &__rt::Method = &__rt::Method {
        id: 32768,
        name: "steps",
        arguments: &[],
        streams: false,
        callbacks: 0,
        timeout: ::core::option::Option::None,
    };
    pub struct __Getters<__M>(__M);
    impl EnvProxy {
        /// Reads `Env::steps` in the worker.
        pub fn steps(&self) -> __rt::Result<u64> {
            __rt::Caller::<Env, (), u64>::NEW
                .block(__rt::Base::handle(self), __GETTER_32768, &())
        }
    }
    impl<__M: __rt::Mode<Worker = Env>> __Getters<__M> {
        /// Reads `Env::steps` in the worker.
        pub fn steps(&self) -> __M::Output<u64> {
            __rt::Caller::<Env, (), u64>::NEW.call(self.0, __GETTER_32768, &())
        }
    }
    #[doc(hidden)]
    impl __rt::Fields<Env> for EnvProxy {
        type View<__M> = __Getters<__M>;
        const NAME: &'static str = "Env";
        fn wrap(base: __rt::Base<Env>) -> Self {
            Self(base)
        }
        fn view<__M>(mode: __M) -> __Getters<__M> {
            __Getters(mode)
        }
        fn get(
            worker: &Env,
            id: u16,
            call: &mut __rt::Incoming<'_>,
        ) -> __rt::Result<()> {
            match id {
                32768 => {
                    __rt::getter::<u64>();
                    let callee = __rt::Callee::<(), u64>::NEW;
                    let () = callee.args(call)?;
                    callee.reply(call, &worker.steps)
                }
                _ => ::core::result::Result::Err(__rt::unknown(id)),
            }
        }
        fn getters() -> ::std::vec::Vec<&'static __rt::Method> {
            ::std::vec![__GETTER_32768,]
        }
    }
};
impl Env {
    pub fn new(steps: u64) -> Self {
        Self { steps }
    }
    /// Takes one step.
    pub fn step(&mut self, action: &str) -> u64 {
        self.steps += action.len() as u64;
        self.steps
    }
    pub async fn history(&self) -> impl Iterator<Item = u64> {
        0..self.steps
    }
    fn save(&self) -> u64 {
        self.steps
    }
    fn restore(&mut self, steps: u64) {
        self.steps = steps;
    }
}
fn _only_one_impl_of_Env_can_have_worker() {}
/// A call to `Env` as a value, for `Handle::request`.
#[derive(::procworker::__private::PlainData)]
#[plain_data(::procworker)]
#[allow(private_bounds, private_interfaces)]
#[non_exhaustive]
pub enum EnvRequest {
    /// Calls `step`.
    Step {
        /// The argument `action`.
        action: ::std::string::String,
    },
    /// Calls `history`.
    History,
}
/// The result of a [`EnvRequest`], in the variant of the same name.
#[derive(::procworker::__private::PlainData)]
#[plain_data(::procworker)]
#[allow(private_bounds, private_interfaces)]
#[non_exhaustive]
pub enum EnvResponse {
    /// What `step` returned.
    Step(u64),
    /// What `history` returned.
    History(::procworker::Items<u64>),
}
#[::procworker::__private::the_struct_needs_worker_too(EnvProxy)]
#[allow(private_bounds, private_interfaces, rustdoc::broken_intra_doc_links)]
const _: () = {
    use ::procworker::__private as __rt;
    const __CONSTRUCTOR_0: &__rt::Method = &__rt::Method {
        id: 0,
        name: "new",
        arguments: &["steps"],
        streams: false,
        callbacks: 0,
        timeout: ::core::option::Option::None,
    };
    const __METHOD_0: &__rt::Method = &__rt::Method {
        id: 0,
        name: "step",
        arguments: &["action"],
        streams: false,
        callbacks: 0,
        timeout: ::core::option::Option::None,
    };
    const __METHOD_49152: &__rt::Method = &__rt::Method {
        id: 49152,
        name: "history",
        arguments: &[],
        streams: true,
        callbacks: 0,
        timeout: ::core::option::Option::None,
    };
    const __SAVE: &__rt::Method = &__rt::Method {
        id: __rt::Method::SAVE,
        name: "save",
        arguments: &[],
        streams: false,
        callbacks: 0,
        timeout: ::core::option::Option::None,
    };
    const __RESTORE: &__rt::Method = &__rt::Method {
        id: __rt::Method::RESTORE,
        name: "restore",
        arguments: &["steps"],
        streams: false,
        callbacks: 0,
        timeout: ::core::option::Option::None,
    };
    impl EnvProxy {
        /// The spec of a worker that `Env::new` builds.
        #[must_use = "a spec starts nothing until `spawn` is called on it"]
        pub fn new(steps: u64) -> __rt::Spec<Env> {
            __rt::Caller::<Env, (u64,), ()>::NEW.spec(__CONSTRUCTOR_0, &(steps,))
        }
        /// Takes one step.
        pub fn step(&self, action: &str) -> __rt::Result<u64> {
            __rt::Caller::<Env, (::std::string::String,), u64>::NEW
                .block(__rt::Base::handle(self), __METHOD_0, &(action,))
        }
        /// Calls `Env::history` in the worker.
        pub fn history(&self) -> __rt::Result<::procworker::Items<u64>> {
            __rt::Caller::<Env, (), ::procworker::Items<u64>>::NEW
                .block(__rt::Base::handle(self), __METHOD_49152, &())
        }
    }
    pub struct __View<__M, __G>(__M, __G);
    impl<__M: __rt::Mode<Worker = Env>, __G> __View<__M, __G> {
        /// Takes one step.
        pub fn step(&self, action: &str) -> __M::Output<u64> {
            __rt::Caller::<Env, (::std::string::String,), u64>::NEW
                .call(self.0, __METHOD_0, &(action,))
        }
        /// Calls `Env::history` in the worker.
        pub fn history(&self) -> __M::Output<::procworker::Items<u64>> {
            __rt::Caller::<Env, (), ::procworker::Items<u64>>::NEW
                .call(self.0, __METHOD_49152, &())
        }
    }
    impl<__M, __G> ::core::ops::Deref for __View<__M, __G> {
        type Target = __G;
        fn deref(&self) -> &__G {
            &self.1
        }
    }
    impl __rt::Proxy for EnvProxy {
        type Worker = Env;
        fn handle(&self) -> &__rt::Handle<Env> {
            __rt::Base::handle(self)
        }
        fn from_handle(handle: __rt::Handle<Env>) -> Self {
            <Self as __rt::Fields<Env>>::wrap(::core::convert::From::from(handle))
        }
    }
    impl __rt::Worker for Env {
        type Proxy = EnvProxy;
        type Request = EnvRequest;
        type Response = EnvResponse;
        type View<__M> = __View<__M, <EnvProxy as __rt::Fields<Self>>::View<__M>>;
        type Executor = __rt::Plain;
        const NAME: &'static str = <EnvProxy as __rt::Fields<Self>>::NAME;
        const CODEC: __rt::Codec = __rt::Codec::Compact;
        fn view<__M: ::core::marker::Copy>(mode: __M) -> Self::View<__M> {
            __View(mode, <EnvProxy as __rt::Fields<Self>>::view(mode))
        }
        fn dispatch(
            &mut self,
            id: u16,
            call: &mut __rt::Incoming<'_>,
        ) -> __rt::Result<()> {
            match id {
                0 => {
                    __rt::argument::<::std::string::String>();
                    __rt::result::<u64>();
                    let callee = __rt::Callee::<(::std::string::String,), u64>::NEW;
                    let (arg0,) = callee.args(call)?;
                    let value: u64 = Self::step(self, &arg0);
                    callee.reply(call, &value)
                }
                49152 => {
                    __rt::item::<u64>();
                    let callee = __rt::Callee::<(), u64>::NEW;
                    let () = callee.args(call)?;
                    let items = <<Self as __rt::Worker>::Executor as __rt::Executor>::block_on(
                        Self::history(self),
                    );
                    callee.stream(call, items, __rt::Pace::Ahead)
                }
                __rt::Method::SAVE => {
                    __rt::state::<u64>();
                    let callee = __rt::Callee::<(), u64>::NEW;
                    let value: u64 = Self::save(self);
                    callee.reply(call, &(value,))
                }
                __rt::Method::RESTORE => {
                    __rt::same_state::<u64, u64>();
                    let callee = __rt::Callee::<(u64,), ()>::NEW;
                    let (arg0,) = callee.args(call)?;
                    let value: () = Self::restore(self, arg0);
                    callee.reply(call, &value)
                }
                _ => <EnvProxy as __rt::Fields<Self>>::get(self, id, call),
            }
        }
        fn hand_out<'__a>(
            &'__a mut self,
            id: u16,
            call: &'__a mut __rt::Incoming<'_>,
        ) -> __rt::Generator<'__a> {
            match id {
                49152 => {
                    ::std::boxed::Box::pin(async move {
                        let callee = __rt::Callee::<(), u64>::NEW;
                        let () = callee.args(call)?;
                        let items = <<Self as __rt::Worker>::Executor as __rt::Executor>::block_on(
                            Self::history(self),
                        );
                        callee.hand_out(call, items).await
                    })
                }
                _ => {
                    ::std::boxed::Box::pin(
                        ::core::future::ready(
                            ::core::result::Result::Err(__rt::unknown(id)),
                        ),
                    )
                }
            }
        }
        fn construct(
            id: u16,
            call: &mut __rt::Incoming<'_>,
        ) -> __rt::Result<::std::boxed::Box<Self>> {
            match id {
                0 => {
                    __rt::argument::<u64>();
                    let callee = __rt::Callee::<(u64,), ()>::NEW;
                    let (arg0,) = callee.args(call)?;
                    ::core::result::Result::Ok(::std::boxed::Box::new(Self::new(arg0)))
                }
                _ => ::core::result::Result::Err(__rt::unknown(id)),
            }
        }
        fn request(
            handle: &__rt::Handle<Self>,
            request: EnvRequest,
        ) -> __rt::Pending<EnvResponse> {
            match request {
                EnvRequest::Step { action: arg0 } => {
                    __rt::Caller::<Env, (::std::string::String,), u64>::NEW
                        .request(handle, __METHOD_0, &(arg0,), EnvResponse::Step)
                }
                EnvRequest::History => {
                    __rt::Caller::<Env, (), ::procworker::Items<u64>>::NEW
                        .request(handle, __METHOD_49152, &(), EnvResponse::History)
                }
            }
        }
        fn methods() -> ::std::vec::Vec<&'static __rt::Method> {
            [
                ::std::vec![__METHOD_0, __METHOD_49152, __SAVE, __RESTORE,],
                <EnvProxy as __rt::Fields<Self>>::getters(),
            ]
                .concat()
        }
        fn constructors() -> ::std::vec::Vec<&'static __rt::Method> {
            ::std::vec![__CONSTRUCTOR_0,]
        }
    }
};
