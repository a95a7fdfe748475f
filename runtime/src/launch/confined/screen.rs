//! The attachments that may come out of a sandbox.

use crate::error::ErrorKind;
use crate::sys::{self, Confinement, Resource, SharedMemory};
use crate::transport::Screen;
use crate::wire::{Attaches, Attachment, Buffer, Cargo, Fault, Offspring, SealedMark};
use std::sync::Arc;

/// Admits nothing but sealed memory, and from a template the two sockets that lead to its fork.
///
/// It takes no id and no size from the worker. So nothing that this admits can stand for another's resource.
#[derive(Debug)]
pub(super) struct SealedOnly {
    pub(super) confinement: Arc<Confinement>,
    pub(super) max_message: usize,
    /// The id of the worker's process, if that is a template.
    pub(super) template: Option<u32>,
}

/// The most `Sealed`s in one message. Each takes a descriptor.
const MOST_SEALED: usize = 64;

impl Screen for SealedOnly {
    fn admit(&self, labels: &[u8], resources: Vec<Resource>) -> Result<Vec<Attachment>, Fault> {
        let labels = Vec::from_iter(Attachment::kinds_and_resources(labels));
        let are_all = |wanted: u64| labels.iter().all(|(kind, _)| *kind == wanted);
        if let Some(origin) = self.template.filter(|_| are_all(Offspring::KIND)) {
            let sockets = <[Resource; 2]>::try_from(resources).map_err(|_| forbidden())?;
            let [control, parent] = sockets.map(|socket| Arc::new(socket).into());
            return Ok(
                Offspring { control, parent, confined_origin: Some(origin) }.into_attachments()
            );
        }
        if !are_all(SealedMark::kind()) {
            return Err(forbidden());
        }
        if resources.len() > MOST_SEALED {
            let cause =
                format!("a sandbox can send at most {MOST_SEALED} `Sealed`s in one message");
            return Err(Fault::new(ErrorKind::TooLarge, cause));
        }
        let sealed = self.accept(resources)?;
        labels.iter().map(|(_, index)| sealed.get(*index).cloned().ok_or_else(lost)).collect()
    }
}

impl SealedOnly {
    /// An attachment for each of the `resources`.
    fn accept(&self, resources: Vec<Resource>) -> Result<Vec<Attachment>, Fault> {
        let mut room = self.max_message as u64;
        let mut accept = |resource| {
            let (resource, size) =
                self.confinement.accept_sealed(resource).ok_or_else(forbidden)?;
            room = room.checked_sub(size).ok_or_else(|| self.too_large())?;
            let id = sys::unique_number();
            let resource = sys::share(resource, Some(id)).map_err(|_| lost())?;
            let cargo = Cargo::Buffer(Buffer::of(SharedMemory { id, resource }));
            Ok(Attachment { kind: SealedMark::kind(), words: [id, size], cargo })
        };
        resources.into_iter().map(&mut accept).collect()
    }

    fn too_large(&self) -> Fault {
        let limit = self.max_message;
        let cause =
            format!("its `Sealed`s have more bytes than the `max_message` of {limit}; raise that");
        Fault::new(ErrorKind::TooLarge, cause)
    }
}

fn forbidden() -> Fault {
    let cause = "a worker in a sandbox can send data, objects and `Sealed` buffers, but no `Func`, `Fd`, \
                 `Shared`, channel or proxy";
    Fault::new(ErrorKind::Codec, cause)
}

fn lost() -> Fault {
    Fault::new(
        ErrorKind::Codec,
        format!("a `Sealed` in it did not arrive: {}", sys::OUT_OF_RESOURCES),
    )
}
