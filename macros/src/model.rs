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
    /// The functions that save and restore the state. One that is on the proxy is in both lists.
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
    /// It is a hook as well, and that one answers for its types.
    pub is_hook_too: bool,
    /// It is declared `-> !`.
    pub diverges: bool,
    pub timeout: Option<Duration>,
    /// As the user wrote it. A getter has none.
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
    pub ty: Carried,
}

/// The type of an argument or a result, with `Self` spelled out.
pub struct Carried {
    pub form: Form,
    /// The `T` of `form`.
    pub ty: Type,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// `T`.
    Owned,
    /// `&T`, which arrives as `T`.
    Borrowed,
    /// `&[T]`, which arrives as `Vec<T>`.
    Slice,
    /// `&T` where `T` is `str`, which arrives as `String`.
    Str,
    /// `&T` where `T` is named like one of std's other unsized types, such as `Path`.
    Lent,
}
