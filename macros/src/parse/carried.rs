//! Reads a type that is sent, and finds the borrows in it.

use crate::model::{Carried, Container, Form};
use crate::syntax::{is_named, last_segment, peel, type_arguments};
use syn::{GenericArgument, PathArguments, Type};

/// A type that cannot be taken apart counts as owned, and `check` looks inside it for borrows.
pub fn carried(ty: &Type) -> Carried {
    let ty = peel(ty);
    let form = match ty {
        Type::Reference(reference) if reference.mutability.is_none() => {
            Form::Borrowed(referent(&reference.elem).into())
        }
        Type::Tuple(tuple) => {
            Form::Parts(Container::Tuple, tuple.elems.iter().map(carried).collect())
        }
        Type::Array(array) => Form::Parts(Container::Array, vec![carried(&array.elem)]),
        _ => match (container(ty), &type_arguments(ty)[..]) {
            (None, [borrowed]) if is_borrowing_cow(ty) => Form::Cow(referent(borrowed).into()),
            (None, _) => Form::Owned,
            (Some(container), parts) => {
                Form::Parts(container, parts.iter().copied().map(carried).collect())
            }
        },
    };
    let is_owned = matches!(&form, Form::Parts(_, parts) if parts.iter().all(Carried::is_owned));
    Carried { form: if is_owned { Form::Owned } else { form }, ty: ty.clone() }
}

/// Reads the `T` of a `&T`.
pub fn referent(ty: &Type) -> Carried {
    let form = match peel(ty) {
        Type::Slice(slice) => Form::Slice(carried(&slice.elem).into()),
        ty if is_named(ty, &["str"]) => Form::Str,
        ty if is_named(ty, &["Path", "OsStr", "CStr"]) => Form::Lent,
        ty => return carried(ty),
    };
    Carried { form, ty: peel(ty).clone() }
}

/// A macro sees only names, so these are taken for std's.
fn container(ty: &Type) -> Option<Container> {
    let name = last_segment(ty)?.ident.to_string();
    match (name.as_str(), type_arguments(ty).len()) {
        ("Option", 1) => Some(Container::Option),
        ("Result", 1 | 2) => Some(Container::Result),
        ("Vec" | "VecDeque" | "BTreeSet", 1) | ("HashSet", 1 | 2) => Some(Container::Sequence),
        ("BTreeMap", 2) | ("HashMap", 2 | 3) => Some(Container::Map),
        _ => None,
    }
}

/// A `Cow<'static, T>` is a message as it is.
fn is_borrowing_cow(ty: &Type) -> bool {
    last_segment(ty).is_some_and(|last| match &last.arguments {
        PathArguments::AngleBracketed(list) if last.ident == "Cow" => {
            !matches!(list.args.first(), Some(GenericArgument::Lifetime(first)) if first.ident == "static")
        }
        _ => false,
    })
}
