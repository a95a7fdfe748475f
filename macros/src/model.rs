//! What the macro knows about an annotated item.

use proc_macro2::Span;
use std::time::Duration;
use syn::{Attribute, Error, Generics, Ident, Path, Signature, Type, Visibility};

/// An annotated item.
pub struct Item {
    pub subject: Subject,
    /// What a struct or a trait says.
    pub declaration: Option<Declaration>,
    /// What an impl or a trait says.
    pub interface: Option<Interface>,
}

/// The type that becomes a worker.
pub struct Subject {
    /// The path of `procworker`.
    pub krate: Path,
    /// `Stack`.
    pub name: Ident,
    /// `Stack<T>`, as an impl would write it. For a trait this lacks the `dyn`.
    pub path: Path,
    pub is_trait: bool,
    pub generics: Generics,
    /// The lints that the user allows on the item, which also holds for the code made from it.
    pub allows: Vec<Attribute>,
}

/// The part that declares the proxy.
pub struct Declaration {
    pub vis: Visibility,
    pub getters: Vec<Function>,
    /// Why this type cannot be a worker.
    pub mistake: Option<Error>,
}

/// The part that gives the proxy its methods.
pub struct Interface {
    pub self_describing: bool,
    pub has_tokio: bool,
    pub functions: Vec<Function>,
    /// The functions that save and restore the state, and that run in a fork. One that is on the proxy is in
    /// both lists.
    pub hooks: Vec<Function>,
    /// The first method that is off the proxy only because it is not `pub`.
    pub first_private: Option<Ident>,
}

/// A method, constructor or getter of the proxy, or a hook.
pub struct Function {
    pub role: Role,
    /// Its number on the wire.
    pub id: u16,
    pub name: Ident,
    pub vis: Visibility,
    pub attrs: Attrs,
    pub args: Vec<Argument>,
    /// What the caller gets, or each item of it if the method streams.
    pub result: Carried,
    /// It returns an iterator.
    pub streams: bool,
    /// If it streams, it may make items that its reader has not asked for yet.
    pub runs_ahead: bool,
    pub is_async: bool,
    /// It cannot be called through `dyn Trait`.
    pub needs_sized: bool,
    /// Where the `Result` is written whose `Err` becomes `ErrorKind::Failed`.
    pub flattened: Option<Span>,
    /// It is a hook as well, and the entry among the hooks checks its types.
    pub is_hook_too: bool,
    /// As an `after_fork`, it gives each fork its own of whatever the struct holds.
    pub owns_resources: bool,
    /// It is declared `-> !`.
    pub diverges: bool,
    pub timeout: Option<Duration>,
    /// As the user wrote it, but with `impl Bound` for each type parameter that stands for no more than that. A
    /// getter has none.
    pub signature: Option<Signature>,
    /// Why it cannot be called. Such a function expands to this error and a stub.
    pub mistake: Option<Error>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Method,
    Constructor,
    Getter,
    Save,
    Restore,
    AfterFork,
}

/// The attributes that generated code repeats.
pub struct Attrs {
    pub cfgs: Vec<Attribute>,
    pub docs: Vec<Attribute>,
    pub allows: Vec<Attribute>,
    pub deprecated: Option<Attribute>,
}

pub struct Argument {
    /// Its name on the proxy and in the request enum.
    pub name: Ident,
    /// As the user wrote it, with `Self` spelled out.
    pub declared: Type,
    pub passing: Passing,
    /// What is sent for it. For a callback that is `()`.
    pub ty: Carried,
}

/// How an argument gets to the function.
pub enum Passing {
    /// It is sent as it is.
    Value,
    /// `&mut T` is sent as `&T`, and comes back with the reply.
    Mutable,
    /// `impl AsRef<T>` is sent as `&T`.
    AsRef,
    /// `impl Into<T>` is sent as `T`.
    Into,
    /// `impl IntoIterator<Item = T>` is sent as `Vec<T>`.
    IntoIterator,
    /// It stays with the caller, who runs it when the worker asks.
    Callback(Box<Callback>),
}

pub struct Callback {
    /// `Fn`, `FnMut` or `FnOnce`.
    pub kind: Ident,
    pub args: Vec<Argument>,
    pub result: Carried,
}

/// A type that is sent, or a part of one, with `Self` spelled out.
pub struct Carried {
    pub form: Form,
    pub ty: Type,
}

/// How a type differs from the owned one that arrives.
pub enum Form {
    /// Not at all.
    Owned,
    /// `&T` arrives as `T` does.
    Borrowed(Box<Carried>),
    /// `Cow<'_, T>` arrives as `T` does too.
    Cow(Box<Carried>),
    /// `[T]` arrives as a `Vec`.
    Slice(Box<Carried>),
    /// `str` arrives as `String`.
    Str,
    /// It is named like one of std's other unsized types, such as `Path`.
    Lent,
    /// It has a borrow among its elements or its type arguments, which are these.
    Parts(Container, Vec<Carried>),
}

#[derive(Clone, Copy)]
pub enum Container {
    Option,
    Result,
    Tuple,
    Array,
    /// A `Vec` or a set.
    Sequence,
    Map,
}

impl Function {
    /// Whether its caller has to wait, to run a callback or to take an argument back.
    pub fn only_blocks(&self) -> bool {
        self.args
            .iter()
            .any(|argument| matches!(argument.passing, Passing::Mutable | Passing::Callback(_)))
    }
}

impl Argument {
    pub fn callback(&self) -> Option<&Callback> {
        if let Passing::Callback(callback) = &self.passing { Some(callback) } else { None }
    }
}

impl Carried {
    pub fn is_owned(&self) -> bool {
        matches!(self.form, Form::Owned)
    }

    pub fn is_unsized(&self) -> bool {
        matches!(self.form, Form::Slice(_) | Form::Str | Form::Lent)
    }

    /// Whether what arrives for it can be written over it.
    pub fn is_assignable(&self) -> bool {
        match &self.form {
            Form::Slice(element) => element.is_owned(),
            // Nobody takes a `&mut` of std's `Path`, so it is a type of the user's.
            form => matches!(form, Form::Owned | Form::Lent),
        }
    }

    /// The parts that have no parts.
    pub fn leaves(&self) -> Vec<&Self> {
        self.with_all_parts().into_iter().filter(|part| part.parts().is_empty()).collect()
    }

    /// The references in it, itself included.
    pub fn references(&self) -> impl Iterator<Item = &Type> {
        let all = self.with_all_parts().into_iter();
        all.filter(|part| matches!(part.form, Form::Borrowed(_))).map(|part| &part.ty)
    }

    fn with_all_parts(&self) -> Vec<&Self> {
        [self].into_iter().chain(self.parts().iter().flat_map(Self::with_all_parts)).collect()
    }

    fn parts(&self) -> &[Self] {
        match &self.form {
            Form::Owned | Form::Str | Form::Lent => &[],
            Form::Borrowed(inner) | Form::Cow(inner) | Form::Slice(inner) => {
                std::slice::from_ref(inner)
            }
            Form::Parts(_, parts) => parts,
        }
    }
}
