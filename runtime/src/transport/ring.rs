//! A queue of tagged chunks in shared memory, with one writer and one reader.
//!
//! Each chunk takes one cell, the size of a cache line. The cell's stamp says that it is new, and a
//! small chunk lies right beside the stamp, so that it crosses to the other core in one transfer. A
//! larger chunk lies in the bulk area. Each side keeps its own position and checks what it reads.
#![allow(unsafe_code)]

use super::region::{BULK, CELLS, Cell, INLINE, Region, Ring};
use super::route::Route;
use crate::wire::{Corruption, RawBytes};
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Release};

/// A fraction of the bulk area, so that one side copies in while the other copies out.
pub(crate) const MAX_CHUNK: usize = 32 << 10;
/// In place of a length: the chunk is in the bulk area, and the cell holds its length.
const IN_BULK: u8 = u8::MAX;

/// What a chunk is. The ring only carries it.
pub(super) type Tag = (u8, u16);

#[derive(Clone, Copy, Debug)]
pub(super) enum Direction {
    Requests,
    Replies,
}

/// Wrapping counts of cells and of bulk bytes.
#[derive(Clone, Copy, Debug, Default)]
struct Position {
    cells: u32,
    bulk: u32,
}

#[derive(Debug)]
pub(super) struct Writer {
    ring: RingRef,
    at: Position,
    /// Where the reader was when we last looked.
    reader: Position,
}

impl Writer {
    pub(super) fn new(region: Region, direction: Direction) -> Self {
        Self {
            ring: RingRef::new(region, direction),
            at: Position::default(),
            reader: Position::default(),
        }
    }

    /// Appends a chunk, if it fits in a cell and one is known to be free. Nearly all do.
    #[inline(always)]
    pub(super) fn push_small(&mut self, tag: Tag, data: &[u8]) -> bool {
        if data.len() > INLINE || self.at.since(self.reader).0 >= CELLS {
            return false;
        }
        // SAFETY: the reader is done with this cell, and the length was checked above.
        unsafe { copy_small(data, self.cell().data.get().cast()) };
        self.publish(tag, data.len() as u8, 0);
        true
    }

    /// Appends a chunk of at most [`MAX_CHUNK`] bytes. False if there is no room for it.
    #[inline]
    pub(super) fn push(&mut self, tag: Tag, data: &[u8]) -> Result<bool, Corruption> {
        self.push_by(Route::Caches, tag, data)
    }

    pub(super) fn push_by(
        &mut self,
        route: Route,
        tag: Tag,
        data: &[u8],
    ) -> Result<bool, Corruption> {
        assert!(data.len() <= MAX_CHUNK);
        if !self.has_room(data.len()) {
            self.look_at_reader()?;
            if !self.has_room(data.len()) {
                return Ok(false);
            }
        }
        if self.push_small(tag, data) {
            return Ok(true);
        }
        // SAFETY: the reader is done with this cell and with this part of the bulk area, and the
        // lengths were checked above.
        unsafe {
            self.ring.write_bulk(self.at.bulk, data, route);
            self.cell().data.get().cast::<u32>().write(data.len() as u32);
        }
        self.publish(tag, IN_BULK, data.len());
        Ok(true)
    }

    #[inline(always)]
    fn cell(&self) -> &Cell {
        &self.ring.cells[self.at.cells as usize % CELLS]
    }

    /// Stamps the next cell, whose chunk has `in_bulk` bytes in the bulk area.
    #[inline(always)]
    fn publish(&mut self, tag: Tag, len: u8, in_bulk: usize) {
        let stamp = self.at.cells.wrapping_add(1);
        let rest = u32::from(len) | u32::from(tag.0) << 8 | u32::from(tag.1) << 16;
        let written = &self.ring.written;
        self.cell().header.store(u64::from(stamp) | u64::from(rest) << 32, Release);
        written.store(stamp, Release);
        self.at.advance(in_bulk);
    }

    pub(super) fn is_unused(&self) -> bool {
        self.at.cells == 0
    }

    /// Whether the reader has consumed everything.
    pub(super) fn is_drained(&mut self) -> Result<bool, Corruption> {
        self.look_at_reader()?;
        Ok(self.at.cells == self.reader.cells)
    }

    /// How many chunks have been pushed, wrapping.
    pub(super) fn pushed(&self) -> u32 {
        self.at.cells
    }

    /// Whether the reader has consumed all that there was when [`Self::pushed`] gave `count`.
    pub(super) fn is_read_up_to(&mut self, count: u32) -> Result<bool, Corruption> {
        self.look_at_reader()?;
        Ok(self.at.since(self.reader).0 <= self.at.cells.wrapping_sub(count) as usize)
    }

    #[inline]
    fn has_room(&self, len: usize) -> bool {
        let (cells, bulk) = self.at.since(self.reader);
        cells < CELLS && bulk + bulk_size(len) <= BULK
    }

    #[inline(never)]
    fn look_at_reader(&mut self) -> Result<(), Corruption> {
        let word = self.ring.consumed.load(Acquire);
        let reader = Position { cells: word as u32, bulk: (word >> 32) as u32 };
        // A reader only moves forward, so it cannot lag further behind than when we last looked.
        let now = self.at.since(reader);
        let before = self.at.since(self.reader);
        if now.0 > before.0 || now.1 > before.1 {
            return Err(Corruption("a reader's position is out of range"));
        }
        self.reader = reader;
        Ok(())
    }
}

#[derive(Debug)]
pub(super) struct Reader {
    ring: RingRef,
    at: Position,
    /// Whether every cell has been used, so that none holds its first zeroes.
    lapped: bool,
}

/// What [`Reader::pop_small`] has found.
pub(super) enum Small<T> {
    Empty,
    Taken(T),
    /// Something that only [`Reader::pop`] can judge.
    Other,
}

/// A chunk that is still in the ring. Its bytes may change, so they can only be copied out.
pub(super) struct Chunk<'a> {
    pub(super) tag: Tag,
    pub(super) len: usize,
    cell: &'a Cell,
    reader: &'a Reader,
}

impl Reader {
    pub(super) fn new(region: Region, direction: Direction) -> Self {
        Self { ring: RingRef::new(region, direction), at: Position::default(), lapped: false }
    }

    /// Takes the next chunk into `bytes`, if it lies in its cell and `read_tag` knows its tag. Nearly all do.
    #[inline(always)]
    pub(super) fn pop_small<T>(
        &mut self,
        bytes: &mut Vec<u8>,
        read_tag: impl FnOnce(Tag) -> Option<T>,
    ) -> Small<T> {
        let cell = &self.ring.cells[self.at.cells as usize % CELLS];
        let header = cell.header.load(Acquire);
        let fresh = self.at.cells.wrapping_add(1);
        if header as u32 != fresh {
            return if header as u32 == self.stale_stamp() { Small::Empty } else { Small::Other };
        }
        let len = usize::from((header >> 32) as u8);
        let Some(tag) =
            read_tag(tag_of(header)).filter(|_| len <= INLINE && bytes.capacity() >= INLINE)
        else {
            return Small::Other;
        };
        // SAFETY: both have room for a whole cell's data, which is quicker to copy than a part.
        unsafe {
            bytes.as_mut_ptr().copy_from_nonoverlapping(cell.data.get().cast(), INLINE);
            bytes.set_len(len);
        }
        self.consume(0);
        Small::Taken(tag)
    }

    /// Lends the next chunk, if there is one, to `consume`, and then frees its room.
    #[inline]
    pub(super) fn pop<T>(
        &mut self,
        consume: impl FnOnce(Chunk<'_>) -> T,
    ) -> Result<Option<T>, Corruption> {
        let Some(chunk) = self.peek()? else { return Ok(None) };
        let len = chunk.len;
        let outcome = consume(chunk);
        self.consume(len);
        Ok(Some(outcome))
    }

    /// Frees the room of the next chunk, which has `len` bytes.
    #[inline(always)]
    fn consume(&mut self, len: usize) {
        self.at.advance(len);
        self.lapped |= self.at.cells as usize == CELLS;
        self.publish();
    }

    /// What the next cell is stamped with until its chunk comes.
    #[inline(always)]
    fn stale_stamp(&self) -> u32 {
        if self.lapped { self.at.cells.wrapping_add(1).wrapping_sub(CELLS as u32) } else { 0 }
    }

    /// Finds a chunk that was erased, which both sides would otherwise wait for without end.
    pub(super) fn audit(&self) -> Result<(), Corruption> {
        self.publish();
        let ahead = self.ring.written.load(Acquire).wrapping_sub(self.at.cells).cast_signed();
        if ahead > 0 && self.peek()?.is_none() {
            return Err(Corruption("a message was erased"));
        }
        Ok(())
    }

    #[inline]
    fn peek(&self) -> Result<Option<Chunk<'_>>, Corruption> {
        let cell = &self.ring.cells[self.at.cells as usize % CELLS];
        let header = cell.header.load(Acquire);
        let fresh = self.at.cells.wrapping_add(1);
        if header as u32 != fresh {
            return if header as u32 == self.stale_stamp() {
                Ok(None)
            } else {
                Err(Corruption("a stamp is wrong"))
            };
        }
        let len = match (header >> 32) as u8 {
            len if usize::from(len) <= INLINE => len.into(),
            // SAFETY: the cell's data is aligned and in bounds. It is read once, then checked.
            IN_BULK => match unsafe { cell.data.get().cast::<u32>().read_volatile() } as usize {
                len if len > INLINE && len <= MAX_CHUNK => len,
                _ => return Err(Corruption("a length is out of range")),
            },
            _ => return Err(Corruption("a length is out of range")),
        };
        Ok(Some(Chunk { tag: tag_of(header), len, cell, reader: self }))
    }

    /// Tells the writer how far this reader has got.
    #[inline]
    fn publish(&self) {
        let word = u64::from(self.at.cells) | u64::from(self.at.bulk) << 32;
        self.ring.consumed.store(word, Release);
    }
}

impl<'a> Chunk<'a> {
    /// Its data, of which the second half is empty unless it wraps around the bulk area.
    pub(super) fn halves(&self) -> [RawBytes<'a>; 2] {
        let halves = match self.len {
            ..=INLINE => [self.len, 0].map(|len| (self.cell.data.get().cast(), len)),
            _ => self.reader.ring.bulk_parts(self.reader.at.bulk, self.len),
        };
        // SAFETY: `peek` has checked the length, so both lie within the ring.
        halves.map(|(start, len)| unsafe { RawBytes::new(start, len) })
    }

    /// Puts its data in place of what `bytes` holds.
    pub(super) fn copy_to(&self, bytes: &mut Vec<u8>) {
        bytes.clear();
        // With room for a whole cell, the next small chunk is quicker to copy.
        bytes.reserve(self.len.max(INLINE));
        for half in self.halves() {
            half.append_to(bytes);
        }
    }
}

/// One ring of a region, whose address is worked out only once.
#[derive(Debug)]
struct RingRef {
    ring: NonNull<Ring>,
    _region: Region,
}

// SAFETY: it stands for a reference into the region, which any thread may have.
unsafe impl Send for RingRef {}
// SAFETY: it gives only shared access to the ring, which is made for two sides that run at once.
unsafe impl Sync for RingRef {}

impl RingRef {
    fn new(region: Region, direction: Direction) -> Self {
        Self { ring: NonNull::from(&region.rings[direction as usize]), _region: region }
    }
}

impl Deref for RingRef {
    type Target = Ring;

    #[inline(always)]
    fn deref(&self) -> &Ring {
        // SAFETY: the region is kept, and its mapping never moves.
        unsafe { self.ring.as_ref() }
    }
}

#[inline(always)]
fn tag_of(header: u64) -> Tag {
    ((header >> 40) as u8, (header >> 48) as u16)
}

/// Copies a few bytes as two words that may overlap, which saves a call to `memcpy`.
///
/// # Safety
/// `to` must be valid for writing `from.len()` bytes, which are at most 64 and do not overlap `from`.
#[inline(always)]
unsafe fn copy_small(from: &[u8], to: *mut u8) {
    let copy_ends = |word: usize| {
        let last = from.len() - word;
        // SAFETY: `word` is at most the length, so both ends lie within it.
        unsafe {
            to.copy_from_nonoverlapping(from.as_ptr(), word);
            to.add(last).copy_from_nonoverlapping(from.as_ptr().add(last), word);
        }
    };
    match from.len() {
        32.. => copy_ends(32),
        16.. => copy_ends(16),
        8.. => copy_ends(8),
        4.. => copy_ends(4),
        2.. => copy_ends(2),
        1 => copy_ends(1),
        0 => {}
    }
}

impl Ring {
    /// # Safety
    /// The reader must be done with `data.len()` bytes from the count `start` on.
    #[inline(never)]
    unsafe fn write_bulk(&self, start: u32, data: &[u8], route: Route) {
        let [(first, head), (second, _)] = self.bulk_parts(start, data.len());
        // SAFETY: both parts lie within the bulk area, and the caller vouches for the rest.
        unsafe {
            route.copy(&data[..head], first);
            route.copy(&data[head..], second);
        }
    }

    /// Where `len` bytes lie, from the count `start` on: up to the end, then from the beginning.
    fn bulk_parts(&self, start: u32, len: usize) -> [(*mut u8, usize); 2] {
        let bulk = self.bulk.get().cast::<u8>();
        let start = start as usize % BULK;
        let head = len.min(BULK - start);
        [(bulk.wrapping_add(start), head), (bulk, len - head)]
    }
}

impl Position {
    #[inline]
    fn advance(&mut self, len: usize) {
        self.cells = self.cells.wrapping_add(1);
        self.bulk = self.bulk.wrapping_add(bulk_size(len) as u32);
    }

    /// How many cells, and how many bytes of the bulk area, lie between `earlier` and this position.
    #[inline]
    fn since(self, earlier: Self) -> (usize, usize) {
        let cells = self.cells.wrapping_sub(earlier.cells);
        (cells as usize, self.bulk.wrapping_sub(earlier.bulk) as usize)
    }
}

/// The room that a chunk takes in the bulk area: whole cache lines.
#[inline]
fn bulk_size(len: usize) -> usize {
    if len <= INLINE { 0 } else { len.next_multiple_of(64) }
}
