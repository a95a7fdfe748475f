struct Stack<T>(Vec<T>);
/// Calls a [`Stack`] that runs as a worker.
///
/// Clones call the same worker, also from another process that they are sent to. Dropping
/// the last one shuts it down. Beside the methods below it has `send()`, `with_timeout(limit)`
/// and `handle()`, from `procworker::Proxy`.
struct StackProxy<T>(pw::__private::Base<Stack<T>>);
#[allow(private_bounds, private_interfaces, rustdoc::broken_intra_doc_links)]
const _: () = {
    use pw::__private as __rt;
    #[automatically_derived]
    impl<T> __rt::serde::Serialize for StackProxy<T>
    where
        T: 'static,
    {
        fn serialize<__S: __rt::serde::Serializer>(
            &self,
            to: __S,
        ) -> ::core::result::Result<__S::Ok, __S::Error> {
            __rt::serde::Serialize::serialize(&self.0, to)
        }
    }
    #[automatically_derived]
    impl<'__de, T> __rt::serde::Deserialize<'__de> for StackProxy<T>
    where
        T: 'static,
    {
        fn deserialize<__D: __rt::serde::Deserializer<'__de>>(
            from: __D,
        ) -> ::core::result::Result<Self, __D::Error> {
            __rt::serde::Deserialize::deserialize(from).map(Self)
        }
    }
    #[automatically_derived]
    impl<T> ::core::clone::Clone for StackProxy<T> {
        fn clone(&self) -> Self {
            Self(::core::clone::Clone::clone(&self.0))
        }
    }
    #[automatically_derived]
    impl<T> ::core::fmt::Debug for StackProxy<T> {
        fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
            f.debug_tuple("StackProxy").field(&self.0).finish()
        }
    }
    impl<T> ::core::ops::Deref for StackProxy<T> {
        type Target = __rt::Base<Stack<T>>;
        fn deref(&self) -> &Self::Target {
            &self.0
        }
    }
    pub struct __Getters<__M>(__M);
    #[doc(hidden)]
    impl<T> __rt::Fields<Stack<T>> for StackProxy<T> {
        type View<__M> = __Getters<__M>;
        const NAME: &'static str = "Stack";
        fn wrap(base: __rt::Base<Stack<T>>) -> Self {
            Self(base)
        }
        fn view<__M>(mode: __M) -> __Getters<__M> {
            __Getters(mode)
        }
        fn get(
            worker: &Stack<T>,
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
impl<T: Clone> Stack<T> {
    pub fn extend(&mut self, items: &[T]) {
        self.0.extend_from_slice(items);
    }
    #[cfg(unix)]
    pub(crate) fn save(&self, path: &Path) -> io::Result<()> {
        fs::write(path, self.0.len().to_string())
    }
    pub fn top(&self) -> Option<&T> {
        self.0.last()
    }
}
fn _only_one_impl_of_Stack_can_have_worker() {}
/// A call to `Stack` as a value, for `Handle::request`.
#[derive(pw::__private::PlainData)]
#[plain_data(pw)]
#[allow(private_bounds, private_interfaces)]
#[non_exhaustive]
pub enum StackRequest<T: Clone> {
    /// Calls `extend`.
    Extend {
        /// The argument `items`.
        items: ::std::vec::Vec<T>,
    },
    #[cfg(unix)]
    /// Calls `save`.
    #[non_exhaustive]
    Save {
        /// The argument `path`.
        path: <Path as pw::__private::Lend>::Owned,
    },
}
/// The result of a [`StackRequest`], in the variant of the same name.
#[derive(pw::__private::PlainData)]
#[plain_data(pw)]
#[allow(private_bounds, private_interfaces)]
#[non_exhaustive]
pub enum StackResponse<T: Clone> {
    /// What `extend` returned.
    Extend(()),
    #[cfg(unix)]
    /// What `save` returned.
    Save(()),
    #[doc(hidden)]
    __Unused(::core::convert::Infallible, ::core::marker::PhantomData<fn(&T)>),
}
#[pw::__private::the_struct_needs_worker_too(StackProxy)]
#[allow(private_bounds, private_interfaces, rustdoc::broken_intra_doc_links)]
const _: () = {
    use pw::__private as __rt;
    const __METHOD_0: &__rt::Method = &__rt::Method {
        id: 0,
        name: "extend",
        arguments: &["items"],
        streams: false,
        callbacks: 0,
        timeout: ::core::option::Option::None,
    };
    #[cfg(unix)]
    const __METHOD_1: &__rt::Method = &__rt::Method {
        id: 1,
        name: "save",
        arguments: &["path"],
        streams: false,
        callbacks: 0,
        timeout: ::core::option::Option::Some(
            ::core::time::Duration::new(1u64, 500000000u32),
        ),
    };
    impl<T: Clone> StackProxy<T>
    where
        T: __rt::Message,
        T: 'static,
        StackProxy<T>: __rt::Fields<Stack<T>>,
    {
        /// Calls `Stack::extend` in the worker.
        pub fn extend(&self, items: &[T]) -> __rt::Result<()> {
            __rt::Caller::<Stack<T>, (::std::vec::Vec<T>,), ()>::NEW
                .block(__rt::Base::handle(self), __METHOD_0, &(items,))
        }
        #[cfg(unix)]
        /// Calls `Stack::save` in the worker.
        pub(crate) fn save(&self, path: &Path) -> __rt::Result<()> {
            __rt::Caller::<Stack<T>, (<Path as pw::__private::Lend>::Owned,), ()>::NEW
                .block(__rt::Base::handle(self), __METHOD_1, &(path,))
        }
    }
    pub struct __View<__M, __G>(__M, __G);
    impl<T: Clone, __M: __rt::Mode<Worker = Stack<T>>, __G> __View<__M, __G>
    where
        T: __rt::Message,
        T: 'static,
        StackProxy<T>: __rt::Fields<Stack<T>>,
    {
        /// Calls `Stack::extend` in the worker.
        pub fn extend(&self, items: &[T]) -> __M::Output<()> {
            __rt::Caller::<Stack<T>, (::std::vec::Vec<T>,), ()>::NEW
                .call(self.0, __METHOD_0, &(items,))
        }
        #[cfg(unix)]
        /// Calls `Stack::save` in the worker.
        pub(crate) fn save(&self, path: &Path) -> __M::Output<()> {
            __rt::Caller::<Stack<T>, (<Path as pw::__private::Lend>::Owned,), ()>::NEW
                .call(self.0, __METHOD_1, &(path,))
        }
    }
    impl<__M, __G> ::core::ops::Deref for __View<__M, __G> {
        type Target = __G;
        fn deref(&self) -> &__G {
            &self.1
        }
    }
    impl<T: Clone> __rt::Proxy for StackProxy<T>
    where
        T: __rt::Message,
        T: 'static,
        StackProxy<T>: __rt::Fields<Stack<T>>,
    {
        type Worker = Stack<T>;
        fn handle(&self) -> &__rt::Handle<Stack<T>> {
            __rt::Base::handle(self)
        }
        fn from_handle(handle: __rt::Handle<Stack<T>>) -> Self {
            <Self as __rt::Fields<Stack<T>>>::wrap(::core::convert::From::from(handle))
        }
    }
    impl<T: Clone> __rt::Worker for Stack<T>
    where
        T: __rt::Message,
        T: 'static,
        StackProxy<T>: __rt::Fields<Stack<T>>,
    {
        type Proxy = StackProxy<T>;
        type Request = StackRequest<T>;
        type Response = StackResponse<T>;
        type View<__M> = __View<__M, <StackProxy<T> as __rt::Fields<Self>>::View<__M>>;
        type Executor = __rt::Plain;
        const NAME: &'static str = <StackProxy<T> as __rt::Fields<Self>>::NAME;
        const CODEC: __rt::Codec = __rt::Codec::SelfDescribing;
        fn view<__M: ::core::marker::Copy>(mode: __M) -> Self::View<__M> {
            __View(mode, <StackProxy<T> as __rt::Fields<Self>>::view(mode))
        }
        fn dispatch(
            &mut self,
            id: u16,
            call: &mut __rt::Incoming<'_>,
        ) -> __rt::Result<()> {
            match id {
                0 => {
                    __rt::argument::<T>();
                    __rt::result::<()>();
                    let callee = __rt::Callee::<(::std::vec::Vec<T>,), ()>::NEW;
                    let (arg0,) = callee.args(call)?;
                    let value: () = Self::extend(self, &arg0);
                    callee.reply(call, &value)
                }
                #[cfg(unix)]
                1 => {
                    __rt::argument::<<Path as pw::__private::Lend>::Owned>();
                    __rt::result::<()>();
                    let callee = __rt::Callee::<
                        (<Path as pw::__private::Lend>::Owned,),
                        (),
                    >::NEW;
                    let (arg0,) = callee.args(call)?;
                    let value: () = Self::save(self, &arg0)
                        .map_err(|error| {
                            let failure = __rt::Failure::new(error);
                            failure.with_value(failure.to_error())
                        })?;
                    callee.reply(call, &value)
                }
                _ => <StackProxy<T> as __rt::Fields<Self>>::get(self, id, call),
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
            request: StackRequest<T>,
        ) -> __rt::Pending<StackResponse<T>> {
            match request {
                StackRequest::Extend { items: arg0 } => {
                    __rt::Caller::<Stack<T>, (::std::vec::Vec<T>,), ()>::NEW
                        .request(handle, __METHOD_0, &(arg0,), StackResponse::Extend)
                }
                #[cfg(unix)]
                StackRequest::Save { path: arg0 } => {
                    __rt::Caller::<
                        Stack<T>,
                        (<Path as pw::__private::Lend>::Owned,),
                        (),
                    >::NEW
                        .request(handle, __METHOD_1, &(arg0,), StackResponse::Save)
                }
            }
        }
        fn methods() -> ::std::vec::Vec<&'static __rt::Method> {
            [
                ::std::vec![__METHOD_0, #[cfg(unix)] __METHOD_1,],
                <StackProxy<T> as __rt::Fields<Self>>::getters(),
            ]
                .concat()
        }
        fn constructors() -> ::std::vec::Vec<&'static __rt::Method> {
            ::std::vec![]
        }
    }
};
