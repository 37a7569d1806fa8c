//! The program and libraries that are loaded, read in place: their segments, symbols and relocations.

use std::ffi::{CStr, c_char, c_void};
use std::ops::{ControlFlow, Range};

use crate::symbols::{HashTable, Symbol, SymbolTable};

/// The loader's `struct dl_phdr_info`.
#[repr(C)]
struct LoaderEntry {
    base: usize,
    name: *const c_char,
    headers: *const Segment,
    header_count: u16,
    /// How many objects were ever loaded.
    loads: u64,
}

type Callback = unsafe extern "C" fn(*const LoaderEntry, usize, *mut c_void) -> i32;

unsafe extern "C" {
    fn dl_iterate_phdr(callback: Callback, state: *mut c_void) -> i32;
}

/// An ELF program header.
#[repr(C)]
pub struct Segment {
    kind: u32,
    pub flags: u32,
    offset: usize,
    address: usize,
    _physical_address_and_file_size: [usize; 2],
    size: usize,
    _alignment: usize,
}

/// The kinds of segment.
pub mod segment {
    pub const LOAD: u32 = 1;
    pub const DYNAMIC: u32 = 2;
    pub const UNWIND_INDEX: u32 = 0x6474_e550;
    pub const READ_ONLY_AFTER_LINKING: u32 = 0x6474_e552;
}

/// The tags of the dynamic section.
mod tag {
    pub const PLT_RELOCATIONS_SIZE: usize = 2;
    pub const HASH: usize = 4;
    pub const STRINGS: usize = 5;
    pub const SYMBOLS: usize = 6;
    pub const RELOCATIONS: usize = 7;
    pub const RELOCATIONS_SIZE: usize = 8;
    pub const SONAME: usize = 14;
    pub const RPATH: usize = 15;
    pub const PLT_RELOCATIONS: usize = 23;
    pub const RUNPATH: usize = 29;
    pub const GNU_HASH: usize = 0x6fff_fef5;
    pub const VERSIONS: usize = 0x6fff_fff0;
    pub const RELATIVE_COUNT: usize = 0x6fff_fff9;
}

/// An ELF relocation with an addend.
#[repr(C)]
struct Relocation {
    offset: usize,
    _kind: u32,
    symbol: u32,
    _addend: isize,
}

/// A loaded program or library. It must not be used once it is unloaded.
#[derive(Clone, Copy)]
pub struct Object {
    pub base: usize,
    /// The path that it was loaded by, which is empty for the program.
    pub path: &'static [u8],
    segments: &'static [Segment],
    loads: u64,
}

/// Shows `visitor` each loaded object in the search order, until it breaks with a value.
pub fn visit<T>(mut visitor: impl FnMut(&Object) -> ControlFlow<T>) -> Option<T> {
    type Step<'a> = &'a mut dyn FnMut(&Object) -> bool;
    unsafe extern "C" fn callback(entry: *const LoaderEntry, _: usize, step: *mut c_void) -> i32 {
        let entry = &*entry;
        let path = entry.name.as_ref().map(|name| CStr::from_ptr(name)).unwrap_or_default();
        let segments = std::slice::from_raw_parts(entry.headers, entry.header_count.into());
        let object =
            Object { base: entry.base, path: path.to_bytes(), segments, loads: entry.loads };
        (*step.cast::<Step>())(&object).into()
    }
    let mut result = None;
    let mut step: Step = &mut |object| {
        result = visitor(object).break_value();
        result.is_some()
    };
    // SAFETY: the callback gets back the pointer to `step`, which outlives the call.
    unsafe { dl_iterate_phdr(callback, (&raw mut step).cast()) };
    result
}

/// The first loaded object for which `test` holds.
pub fn find(test: impl Fn(&Object) -> bool) -> Option<Object> {
    visit(
        |object| if test(object) { ControlFlow::Break(*object) } else { ControlFlow::Continue(()) },
    )
}

/// The address of the first definition of a name, which is the one that the program uses.
pub fn first_definition(name: &[u8]) -> Option<usize> {
    visit(|object| object.address_of(name).map_or(ControlFlow::Continue(()), ControlFlow::Break))
}

/// A number that changes whenever a library is loaded.
pub fn load_count() -> u64 {
    find(|_| true).map_or(0, |program| program.loads)
}

impl Object {
    /// Whether it is this very recorder.
    pub fn is_recorder(&self) -> bool {
        self.segment_of(load_count as *const () as usize).is_some()
    }

    fn addresses_of(&self, segment: &Segment) -> Range<usize> {
        let start = self.base.wrapping_add(segment.address);
        start..start + segment.size
    }

    /// The addresses of its first segment of a kind.
    pub fn addresses(&self, kind: u32) -> Option<Range<usize>> {
        Some(self.addresses_of(self.segments.iter().find(|segment| segment.kind == kind)?))
    }

    /// The loaded segment that holds an address.
    pub fn segment_of(&self, address: usize) -> Option<&Segment> {
        let mut loaded = self.segments.iter().filter(|segment| segment.kind == segment::LOAD);
        loaded.find(|segment| self.addresses_of(segment).contains(&address))
    }

    /// Where in its file the byte at an address comes from.
    pub fn file_offset(&self, address: usize) -> Option<usize> {
        let segment = self.segment_of(address)?;
        Some(address - self.addresses_of(segment).start + segment.offset)
    }

    fn dynamic_value(&self, wanted: usize) -> Option<usize> {
        let addresses = self.addresses(segment::DYNAMIC)?;
        let count = addresses.len() / size_of::<[usize; 2]>();
        // SAFETY: the dynamic segment is loaded, and holds pairs of a tag and a value.
        let entries =
            unsafe { std::slice::from_raw_parts(addresses.start as *const [usize; 2], count) };
        let mut used = entries.iter().take_while(|[tag, _]| *tag != 0);
        used.find(|[tag, _]| *tag == wanted).map(|[_, value]| *value)
    }

    /// Some loaders add the base to the dynamic section's addresses, and some do not.
    fn dynamic_table<T>(&self, tag: usize) -> Option<*const T> {
        let value = self.dynamic_value(tag)?;
        let mut candidates = [value, self.base.wrapping_add(value)].into_iter();
        candidates.find(|&address| self.segment_of(address).is_some()).map(|address| address as _)
    }

    /// Whether it names folders in which to look for its libraries.
    pub fn has_search_path(&self) -> bool {
        self.dynamic_value(tag::RUNPATH).or(self.dynamic_value(tag::RPATH)).is_some()
    }

    /// The name by which programs ask for it.
    pub fn soname(&self) -> Option<&[u8]> {
        let strings = self.dynamic_table::<c_char>(tag::STRINGS)?;
        // SAFETY: the loader has read the same string.
        Some(unsafe { CStr::from_ptr(strings.add(self.dynamic_value(tag::SONAME)?)) }.to_bytes())
    }

    /// The symbols that it offers to others.
    pub fn symbols(&self) -> Option<SymbolTable> {
        Some(SymbolTable {
            base: self.base,
            symbols: self.dynamic_table(tag::SYMBOLS)?,
            strings: self.dynamic_table(tag::STRINGS)?,
            versions: self.dynamic_table(tag::VERSIONS),
            index: match self.dynamic_table(tag::GNU_HASH) {
                Some(table) => HashTable::Gnu(table),
                None => HashTable::Old(self.dynamic_table(tag::HASH)?),
            },
        })
    }

    /// The symbol that it defines under a name, which is given in parts.
    pub fn symbol(&self, name: &[&[u8]]) -> Option<*const Symbol> {
        self.symbols()?.find(name)
    }

    /// The address of what it defines under a name.
    pub fn address_of(&self, name: &[u8]) -> Option<usize> {
        self.symbols()?.address_of(name)
    }

    /// The places that the loader has filled, or will fill, with the address of some symbol.
    pub fn links(&self) -> impl Iterator<Item = usize> {
        let relocations = |table: usize, size: usize| {
            let count = self.dynamic_value(size)? / size_of::<Relocation>();
            // SAFETY: the loader has read the same table.
            Some(unsafe {
                std::slice::from_raw_parts(self.dynamic_table::<Relocation>(table)?, count)
            })
        };
        let of_calls =
            relocations(tag::PLT_RELOCATIONS, tag::PLT_RELOCATIONS_SIZE).unwrap_or_default();
        let of_data = relocations(tag::RELOCATIONS, tag::RELOCATIONS_SIZE).unwrap_or_default();
        let without_symbol = self.dynamic_value(tag::RELATIVE_COUNT).unwrap_or(0);
        let all = of_calls.iter().chain(of_data.iter().skip(without_symbol));
        all.filter(|link| link.symbol != 0).map(|link| self.base.wrapping_add(link.offset))
    }
}
