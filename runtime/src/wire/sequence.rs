//! Writes a sequence whose items come one by one, as those of an `ndarray` or a `VecDeque` do.
//!
//! Many numbers of one type are gathered into a run, so that their reader can take them in one copy.

use super::blob::Blob;
use super::bulk;
use super::compound::{Compound, Shape};
use super::encoder::{BLOB_SIZE, Encoder};
use super::error::{CodecError, Result};
use super::token::{Number, with_numbers};
use serde::ser::{Serialize, SerializeSeq};

pub(super) struct Sequence<'e, 'a> {
    items: Compound<'e, 'a>,
    /// The items so far, if they are all numbers of one type. None is written then.
    run: Option<Blob>,
}

impl<'e, 'a> Sequence<'e, 'a> {
    #[inline]
    pub(super) fn open(encoder: &'e mut Encoder<'a>, promised: usize) -> Result<Self> {
        Ok(Self { items: Compound::open(encoder, Shape::Seq, promised)?, run: None })
    }
}

impl SerializeSeq for Sequence<'_, '_> {
    type Ok = ();
    type Error = CodecError;

    // Nothing out of line may borrow `self`, or the caller's loop could not keep it in registers.
    #[inline(always)]
    fn serialize_element<T: Serialize + ?Sized>(&mut self, item: &T) -> Result<()> {
        if self.items.count == 0
            && let Some((number, bytes)) = bulk::as_number(item)
        {
            if self.run.is_none() {
                self.run = room_for(self.items.encoder, number, self.items.promised);
            }
            if let Some(run) = &mut self.run
                && run.element() == number
                && run.missing() >= bytes.len()
            {
                run.append(bytes.into());
                return Ok(());
            }
        }
        if let Some(run) = self.run.take() {
            self.items.count = put_each(self.items.encoder, run)?;
        }
        self.items.put_item(1, item)
    }

    #[inline(always)]
    fn end(self) -> Result<()> {
        match self.run {
            Some(run) => put_run(self.items.undo(), run),
            None => self.items.close(),
        }
    }
}

/// `None` if so many numbers are better written one by one, or are past the limit.
#[inline]
fn room_for(encoder: &Encoder<'_>, number: Number, count: usize) -> Option<Blob> {
    let size = count.checked_mul(number.layout().size()).filter(|size| *size >= BLOB_SIZE)?;
    encoder.may_widen(number, size).then(|| Blob::with_capacity(number as u8, size))?
}

#[inline(never)]
fn put_run(encoder: &mut Encoder<'_>, run: Blob) -> Result<()> {
    encoder.put_run(run.element(), run.as_bytes())
}

macro_rules! typed_numbers {
    ($($tag:literal $name:ident: $type:ty => $token:ident,)*) => {
        /// Writes the numbers as items after all, and gives their count.
        #[cold]
        fn put_each(encoder: &mut Encoder<'_>, run: Blob) -> Result<usize> {
            let mut numbers = run.as_bytes().chunks_exact(run.element().layout().size());
            let count = numbers.len();
            numbers.try_for_each(|bytes| match run.element() {
                Number::Text | Number::Bytes => unreachable!("no item is one of these"),
                $(Number::$name => encoder.put(&bytemuck::pod_read_unaligned::<$type>(bytes)),)*
            })?;
            Ok(count)
        }
    };
}

with_numbers!(typed_numbers);
