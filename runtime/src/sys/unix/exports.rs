//! Reads the dynamic symbols of a loaded library from memory, with no lock and no allocation.

use nix::libc::{Elf64_Sym, c_char};
use std::ffi::CStr;
use std::{ptr, slice};

/// The symbols that a library exports and imports.
pub(super) struct Symbols<'a> {
    base: usize,
    table: &'a [Elf64_Sym],
    names: *const c_char,
}

const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const STT_FUNC: u8 = 2;

impl<'a> Symbols<'a> {
    /// # Safety
    /// `dynamic` must be zero, or the address of the dynamic section of an image that is loaded at
    /// `base` for all of `'a`.
    pub(super) unsafe fn read(base: usize, dynamic: usize) -> Option<Self> {
        let first = (dynamic != 0).then(|| ptr::with_exposed_provenance::<[usize; 2]>(dynamic))?;
        // SAFETY: the section is a list of tags and values that ends with a tag of zero.
        let entries = (0..).map(|index| unsafe { *first.add(index) });
        let find = |wanted| {
            let mut entries = entries.clone().take_while(|[tag, _]| *tag != 0);
            let [_, value] = entries.find(|[tag, _]| *tag == wanted)?;
            // glibc adds the base to these, unless the section is read-only. musl never does.
            let both = [value, value.wrapping_add(base)].into_iter();
            both.min_by_key(|at| at.abs_diff(dynamic)).map(ptr::with_exposed_provenance::<u32>)
        };
        // SAFETY: the tags name these tables. The second word of the older hash table is the count.
        let table = unsafe {
            let count = match find(DT_HASH) {
                Some(hash) => *hash.add(1) as usize,
                None => count_symbols(find(DT_GNU_HASH)?),
            };
            slice::from_raw_parts(find(DT_SYMTAB)?.cast(), count)
        };
        Some(Self { base, table, names: find(DT_STRTAB)?.cast() })
    }

    /// The exported function that holds `address`.
    pub(super) fn function_at(&self, address: usize) -> Option<&'a str> {
        let offset = address.wrapping_sub(self.base) as u64;
        let holds = |symbol: &&Elf64_Sym| {
            offset.wrapping_sub(symbol.st_value) < symbol.st_size
                && symbol.st_info & 0xf == STT_FUNC
                && symbol.st_shndx != 0
        };
        self.name(self.table.iter().find(holds)?).to_str().ok()
    }

    pub(super) fn imports(&self, name: &CStr) -> bool {
        self.table.iter().any(|symbol| symbol.st_shndx == 0 && self.name(symbol) == name)
    }

    fn name(&self, symbol: &Elf64_Sym) -> &'a CStr {
        // SAFETY: a symbol of this table has the offset of a string in `names`.
        unsafe { CStr::from_ptr(self.names.add(symbol.st_name as usize)) }
    }
}

/// Counts the symbols by the hash table, in which the last symbol ends the chain that begins last.
///
/// # Safety
/// `hash` must point to a GNU hash table.
unsafe fn count_symbols(hash: *const u32) -> usize {
    // SAFETY: the table has four words, a filter of 64-bit words, the buckets, and then a word for
    // each hashed symbol, which is odd at the end of a chain.
    unsafe {
        let buckets = *hash as usize;
        let unhashed = *hash.add(1) as usize;
        let filter = *hash.add(2) as usize;
        let buckets = slice::from_raw_parts(hash.add(4 + 2 * filter), buckets);
        let chains = hash.add(4 + 2 * filter + buckets.len());
        let last = buckets.iter().max();
        let Some(mut index) = last.and_then(|last| (*last as usize).checked_sub(unhashed)) else {
            return unhashed;
        };
        while *chains.add(index) & 1 == 0 {
            index += 1;
        }
        unhashed + index + 1
    }
}
