//! Writes a handle to a message, and reads it from one.

use super::handle::Handle;
use crate::controller::{Controller, Lodger, Target};
use crate::error::{Error, Result};
use crate::loan::{Passed, WorkerType};
use crate::serve::Local;
use crate::service::Import;
use crate::wire::{Audience, Codec, Held, ObjectId, Words, kind_of, scope};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use std::any::type_name;
use std::sync::Arc;
use std::time::Duration;

/// A handle as a message.
pub(super) struct Passing<W: ?Sized>(pub(super) Handle<W>);

/// The form in which a handle travels. The message's [`Audience`] decides between these.
enum Form {
    /// A loan, which any process can use.
    Lent(Box<Passed>),
    /// An object on its way to its worker's caller, and its index among those of the message.
    Exported(u64, Type),
    /// An object on its way back to the life that has it.
    Returned(ObjectId),
}

/// An object's type.
#[derive(Clone, Copy)]
struct Type {
    kind: u64,
    /// The hash of the type's bare name, which is all that another build can know it by.
    name: u32,
}

/// A handle as it is encoded: its [`Form`], its codec, and the limit of `with_timeout`. It is
/// packed by hand, since a derived encoding would cost each object as much as a small call.
///
/// The first word has the form's tag in its lowest byte, the codec in the next, and the name of a [`Type`] in
/// its upper half. The other two words are the form's numbers.
type Message = (Words<3>, Option<Box<Passed>>, Option<Duration>);

const LENT: u8 = 0;
const EXPORTED: u8 = 1;
const RETURNED: u8 = 2;

impl<W: ?Sized + 'static> Serialize for Passing<W> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let Handle { target, limit, .. } = &self.0;
        let form =
            form_of(target, kind_of::<Self>(), type_name::<W>()).map_err(ser::Error::custom)?;
        write(form, target.format.codec, *limit).serialize(to)
    }
}

impl<'de, W: ?Sized + 'static> Deserialize<'de> for Passing<W> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let (words, passed, limit) = Message::deserialize(from)?;
        let (form, codec) =
            read(words, passed).ok_or_else(|| de::Error::custom("it is no proxy"))?;
        let is_exported = matches!(form, Form::Exported(..));
        let target =
            target_of(form, kind_of::<Self>(), type_name::<W>()).map_err(de::Error::custom)?;
        // A worker in a sandbox has no say in how long its objects may take.
        let limit = limit.filter(|_| !(is_exported && target.format.is_for_sandbox));
        Ok(Self(Handle::new(target.speaking(codec), limit)))
    }
}

#[inline]
fn write(form: Form, codec: Codec, limit: Option<Duration>) -> Message {
    let head = |tag: u8, name: u32| u64::from(tag) | (codec as u64) << 8 | u64::from(name) << 32;
    match form {
        Form::Lent(passed) => (Words([head(LENT, 0), 0, 0]), Some(passed), limit),
        Form::Exported(index, Type { kind, name }) => {
            (Words([head(EXPORTED, name), index, kind]), None, limit)
        }
        Form::Returned(id) => (Words([head(RETURNED, 0), id.life, id.number]), None, limit),
    }
}

/// Undoes [`write()`].
#[inline]
fn read(
    Words([head, first, second]): Words<3>,
    passed: Option<Box<Passed>>,
) -> Option<(Form, Codec)> {
    let form = match head as u8 {
        LENT => Form::Lent(passed?),
        EXPORTED => Form::Exported(first, Type { kind: second, name: (head >> 32) as u32 }),
        RETURNED => Form::Returned(ObjectId { life: first, number: second }),
        _ => return None,
    };
    Some((form, Codec::from_byte((head >> 8) as u8)?))
}

/// Chooses the form of `target` in the message that is being encoded.
fn form_of(target: &Target, kind: u64, name: &str) -> Result<Form> {
    match target.lodger() {
        Some(Lodger { object, class, .. })
            if object.is_here() && Audience::CALLER.is_addressed() =>
        {
            Ok(Form::Exported(scope::hold(object.clone()), Type { kind, name: class.name_hash }))
        }
        Some(_) if Audience::STORE.is_addressed() => {
            Err(Error::config("an object ends with its worker, and cannot be saved; save its data"))
        }
        _ => {
            let target = target.reach_from_afar()?;
            match target.import().filter(|import| goes_home(import)) {
                Some(import) => Ok(Form::Returned(import.id)),
                None => Ok(Form::Lent(Passed::of(target, WorkerType::new(kind, name))?.into())),
            }
        }
    }
}

/// Whether the message that is being encoded goes to the life of `import`. If any life of that
/// service could take the message, the first object in it decides which one does.
fn goes_home(import: &Arc<Import>) -> bool {
    if !import.service_audience().is_addressed() {
        return import.life_audience().is_addressed();
    }
    let Some(first) = scope::held(0) else {
        scope::hold(import.clone());
        return true;
    };
    first.downcast_ref::<Import>().is_some_and(|first| first.id.life == import.id.life)
}

/// Undoes [`form_of`]. An object of this thread is called directly, in whichever form it has come.
fn target_of(form: Form, kind: u64, name: &str) -> Result<Target> {
    let missing = || Error::config("no object came with it");
    let object = match form {
        Form::Lent(passed) => match passed.object.and_then(Local::of_export) {
            Some(object) => object,
            None => return passed.into_target(&WorkerType::new(kind, name)),
        },
        Form::Returned(id) => Local::of_export(id).ok_or_else(missing)?,
        Form::Exported(index, theirs) => {
            let held = scope::held(index).filter(|_| scope::is_decoding()).ok_or_else(missing)?;
            match held.downcast() {
                Ok(object) => object,
                Err(import) => return imported(import, theirs, kind, name),
            }
        }
    };
    let class = object.class()?;
    check_type((class.kind)() == kind)?;
    Ok(Target::of_local(object, class))
}

/// The target of an object that a life has exported to this process.
fn imported(import: Held, theirs: Type, kind: u64, name: &str) -> Result<Target> {
    let import: Arc<Import> =
        import.downcast().expect("an object is either this thread's or a life's");
    let controller =
        Controller::of_import(&import).ok_or_else(|| Error::config("its worker is gone"))?;
    check_type(match controller.options().launch.settings.codec {
        Codec::BetweenBuilds => theirs.name == hash_of(bare_name(name)),
        _ => theirs.kind == kind,
    })?;
    Ok(Target::of_import(controller, import))
}

fn check_type(is_right: bool) -> Result<()> {
    if is_right { Ok(()) } else { Err(Error::config("it is the proxy of another type")) }
}

/// `Sim` from what `type_name` gives for `dyn a::Sim<u8>`.
fn bare_name(type_name: &str) -> &str {
    let (path, _) = type_name.split_once('<').unwrap_or((type_name, ""));
    path.rsplit([':', ' ']).next().unwrap_or(path)
}

/// The FNV-1a hash of `name`, which is the same in every build.
pub(super) const fn hash_of(name: &str) -> u32 {
    let mut hash: u32 = 0x811C_9DC5;
    let mut rest = name.as_bytes();
    while let [byte, after @ ..] = rest {
        hash = (hash ^ *byte as u32).wrapping_mul(0x0100_0193);
        rest = after;
    }
    hash
}
