//! Writes the code for a checked item.
//!
//! Only the proxy, the two enums and a function that detects a second impl get names in the user's
//! module. All else is in an unnamed constant, where `__rt` is the runtime's hidden module.

mod carried;
mod declaration;
mod enums;
mod exchange;
mod function;
mod interface;
mod types;

use crate::model::{Item, Subject};
use proc_macro2::TokenStream;
use quote::quote;

pub fn item(item: &Item) -> TokenStream {
    let subject = &item.subject;
    let declared = item.declaration.as_ref().map(|declared| declaration::expand(subject, declared));
    let implemented = item.interface.as_ref().map(|offered| interface::expand(subject, offered));
    quote!(#declared #implemented)
}

fn unnamed_scope(subject: &Subject, items: &TokenStream) -> TokenStream {
    let Subject { krate, allows, .. } = subject;
    quote! {
        #(#allows)*
        #[allow(private_bounds, private_interfaces, rustdoc::broken_intra_doc_links)]
        const _: () = {
            use #krate::__private as __rt;
            #items
        };
    }
}
