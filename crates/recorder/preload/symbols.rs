//! Looks a name up in a loaded object, as the loader does.

/// An ELF symbol.
#[repr(C)]
pub struct Symbol {
    name: u32,
    _kind: u16,
    /// Zero if the object only uses the symbol.
    section: u16,
    /// Its address, less the object's base.
    pub value: usize,
    pub size: usize,
}

/// The index of a symbol table, in one of its two formats.
pub enum HashTable {
    Gnu(*const u32),
    Old(*const u32),
}

/// The loader's own tables of one object's symbols.
pub struct SymbolTable {
    /// The object's base.
    pub base: usize,
    pub symbols: *const Symbol,
    pub strings: *const u8,
    /// The version of each symbol, if the object has versions.
    pub versions: Option<*const u16>,
    pub index: HashTable,
}

impl SymbolTable {
    /// The symbol that is defined under a name, which is given in parts. Of several versions it is
    /// the present one.
    pub fn find(&self, name: &[&[u8]]) -> Option<*const Symbol> {
        const SUPERSEDED: u16 = 0x8000;
        let letters = || name.iter().flat_map(|part| part.iter().copied());
        // SAFETY: the tables are walked as the loader walks them.
        unsafe {
            let is_wanted = |index: u32| {
                let symbol = &*self.symbols.add(index as usize);
                let version = self.versions.map_or(0, |versions| *versions.add(index as usize));
                let text = self.strings.add(symbol.name as usize);
                let mut wanted = letters().chain([0]).enumerate();
                symbol.section != 0
                    && version & SUPERSEDED == 0
                    && wanted.all(|(at, letter)| *text.add(at) == letter)
            };
            let index = match self.index {
                HashTable::Gnu(table) => search_gnu_table(table, letters(), is_wanted),
                HashTable::Old(table) => search_old_table(table, letters(), is_wanted),
            };
            Some(self.symbols.add(index? as usize))
        }
    }

    /// The address of what is defined under a name.
    pub fn address_of(&self, name: &[u8]) -> Option<usize> {
        // SAFETY: the symbol is in the loaded table.
        self.find(&[name]).map(|symbol| self.base.wrapping_add(unsafe { (*symbol).value }))
    }
}

/// Finds a symbol's index in a `DT_GNU_HASH` table.
unsafe fn search_gnu_table(
    table: *const u32,
    name: impl Iterator<Item = u8>,
    is_wanted: impl Fn(u32) -> bool,
) -> Option<u32> {
    let hash =
        name.fold(5381_u32, |hash, letter| hash.wrapping_mul(33).wrapping_add(letter.into()));
    let [bucket_count, first_symbol, filter_words] = *table.cast::<[u32; 3]>();
    let buckets = table.add(4 + 2 * filter_words as usize);
    let hashes = buckets.add(bucket_count as usize);
    let mut index = *buckets.add(hash.checked_rem(bucket_count)? as usize);
    while index != 0 {
        // The lowest bit of a stored hash marks the end of its bucket.
        let stored = *hashes.add(index.checked_sub(first_symbol)? as usize);
        if stored | 1 == hash | 1 && is_wanted(index) {
            return Some(index);
        }
        index = if stored & 1 == 0 { index + 1 } else { 0 };
    }
    None
}

/// Finds a symbol's index in a `DT_HASH` table.
unsafe fn search_old_table(
    table: *const u32,
    name: impl Iterator<Item = u8>,
    is_wanted: impl Fn(u32) -> bool,
) -> Option<u32> {
    let mut hash = 0_u32;
    for letter in name {
        hash = (hash << 4).wrapping_add(letter.into());
        hash = (hash ^ (hash >> 24 & 0xf0)) & 0x0fff_ffff;
    }
    let bucket_count = *table;
    let (buckets, chains) = (table.add(2), table.add(2 + bucket_count as usize));
    let mut index = *buckets.add(hash.checked_rem(bucket_count)? as usize);
    while index != 0 && !is_wanted(index) {
        index = *chains.add(index as usize);
    }
    (index != 0).then_some(index)
}
