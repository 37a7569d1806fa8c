//! Reading parts of an ELF file.
//!
//! Files are read, never mapped: a mapped file that its owner truncates would kill the reader.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use object::read::elf::ElfFile64;
use object::{CompressionFormat, Endianness, ObjectSection, ReadCache};

/// The largest section that is read, so that a damaged or huge file cannot exhaust memory.
const LARGEST_SECTION: u64 = 1 << 30;

/// A 64-bit ELF file whose parts are read as they are needed.
pub(crate) type Elf<'a> = ElfFile64<'a, Endianness, &'a ReadCache<&'a File>>;

/// The bytes of a section, as gimli reads them.
pub(crate) type Reader = gimli::EndianArcSlice<gimli::NativeEndian>;

/// Why a program or library cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum BinaryError {
    /// The file cannot be opened.
    #[error("{}: {cause}", path.display())]
    Open {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The file is damaged, or of another format.
    #[error("{}: not a 64-bit ELF file: {cause}", path.display())]
    Format {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: object::Error,
    },
}

/// The content of a section, decompressed. One that is absent or unreadable is empty.
pub(crate) fn section(elf: &Elf<'_>, name: &str) -> Reader {
    let bytes = section_bytes(elf, name).unwrap_or_default();
    Reader::new(bytes, gimli::NativeEndian::default())
}

fn section_bytes(elf: &Elf<'_>, name: &str) -> Option<Arc<[u8]>> {
    let section = object::Object::section_by_name(elf, name)?;
    let size = section.compressed_file_range().ok()?.uncompressed_size;
    if size > LARGEST_SECTION {
        return None;
    }
    let stored = section.compressed_data().ok()?;
    let bytes = match stored.format {
        CompressionFormat::None => return Some(stored.data.into()),
        CompressionFormat::Zlib => {
            miniz_oxide::inflate::decompress_to_vec_zlib_with_limit(stored.data, size as usize).ok()
        }
        CompressionFormat::Zstandard => zstd::bulk::decompress(stored.data, size as usize).ok(),
        _ => None,
    };
    bytes.map(Arc::from)
}
