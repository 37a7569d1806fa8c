//! ELF's records in either word size and byte order, and the constants we use.

pub(crate) const ET_EXEC: u16 = 2;
pub(crate) const ET_DYN: u16 = 3;

pub(crate) const EM_386: u16 = 3;
pub(crate) const EM_MIPS: u16 = 8;
pub(crate) const EM_PPC64: u16 = 21;
pub(crate) const EM_X86_64: u16 = 62;
pub(crate) const EM_AARCH64: u16 = 183;
pub(crate) const EM_RISCV: u16 = 243;

pub(crate) const PT_LOAD: u64 = 1;
pub(crate) const PT_DYNAMIC: u64 = 2;
pub(crate) const PT_INTERP: u64 = 3;
pub(crate) const PF_X: u64 = 1;
pub(crate) const PF_W: u64 = 2;
pub(crate) const PF_R: u64 = 4;

pub(crate) const SHT_PROGBITS: u64 = 1;
pub(crate) const SHT_STRTAB: u64 = 3;
pub(crate) const SHT_DYNAMIC: u64 = 6;
pub(crate) const SHT_NOBITS: u64 = 8;
pub(crate) const SHT_DYNSYM: u64 = 11;
pub(crate) const SHF_WRITE: u64 = 1;
pub(crate) const SHF_ALLOC: u64 = 2;
pub(crate) const SHF_EXECINSTR: u64 = 4;
pub(crate) const SHF_TLS: u64 = 0x400;

pub(crate) const DT_NEEDED: u64 = 1;
pub(crate) const DT_HASH: u64 = 4;
pub(crate) const DT_STRTAB: u64 = 5;
pub(crate) const DT_SYMTAB: u64 = 6;
pub(crate) const DT_RELA: u64 = 7;
pub(crate) const DT_RELASZ: u64 = 8;
pub(crate) const DT_STRSZ: u64 = 10;
pub(crate) const DT_SONAME: u64 = 14;
pub(crate) const DT_RPATH: u64 = 15;
pub(crate) const DT_RUNPATH: u64 = 29;
pub(crate) const DT_GNU_HASH: u64 = 0x6fff_fef5;
pub(crate) const DT_CONFIG: u64 = 0x6fff_fefa;
pub(crate) const DT_DEPAUDIT: u64 = 0x6fff_fefb;
pub(crate) const DT_AUDIT: u64 = 0x6fff_fefc;
pub(crate) const DT_VERSYM: u64 = 0x6fff_fff0;
pub(crate) const DT_FLAGS_1: u64 = 0x6fff_fffb;
pub(crate) const DT_VERDEF: u64 = 0x6fff_fffc;
pub(crate) const DT_VERNEED: u64 = 0x6fff_fffe;
pub(crate) const DT_AUXILIARY: u64 = 0x7fff_fffd;
pub(crate) const DT_FILTER: u64 = 0x7fff_ffff;
pub(crate) const DF_1_NODEFLIB: u64 = 0x800;
pub(crate) const DF_1_PIE: u64 = 0x800_0000;

/// What two files must share for one to load the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Arch {
    pub(crate) wide: bool,
    pub(crate) big_endian: bool,
    pub(crate) machine: u16,
}

impl Arch {
    /// The size of an address.
    pub(crate) fn word(self) -> usize {
        if self.wide { 8 } else { 4 }
    }

    pub(crate) fn decode(self, bytes: &[u8]) -> u64 {
        let push = |value: u64, byte: &u8| value << 8 | u64::from(*byte);
        if self.big_endian { bytes.iter().fold(0, push) } else { bytes.iter().rfold(0, push) }
    }

    pub(crate) fn encode(self, value: u64, size: usize) -> Vec<u8> {
        if self.big_endian {
            value.to_be_bytes()[8 - size..].to_vec()
        } else {
            value.to_le_bytes()[..size].to_vec()
        }
    }

    /// Splits a record into fields of the given sizes.
    pub(crate) fn fields<const N: usize>(self, mut bytes: &[u8], sizes: [usize; N]) -> [u64; N] {
        sizes.map(|size| self.decode(bytes.split_off(..size).unwrap_or_default()))
    }
}

/// A record that is read and written through one list of its fields, in file order.
pub(crate) trait Record: Default + Copy {
    fn layout(&mut self, arch: Arch) -> Vec<(&mut u64, usize)>;

    fn size(arch: Arch) -> u64 {
        Self::default().layout(arch).iter().map(|(_, size)| *size as u64).sum()
    }

    fn decode_all(arch: Arch, bytes: &[u8]) -> Vec<Self> {
        let decode = |mut bytes: &[u8]| {
            let mut record = Self::default();
            for (field, size) in record.layout(arch) {
                *field = arch.decode(bytes.split_off(..size).unwrap_or_default());
            }
            record
        };
        bytes.chunks_exact(Self::size(arch) as usize).map(decode).collect()
    }

    fn encode_all(arch: Arch, records: &[Self]) -> Vec<u8> {
        let mut bytes = Vec::new();
        for mut record in records.iter().copied() {
            for (field, size) in record.layout(arch) {
                bytes.extend(arch.encode(*field, size));
            }
        }
        bytes
    }
}

/// The part of the file header that locates the tables. It starts at [`Header::OFFSET`].
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Header {
    entry: u64,
    pub(crate) segments_at: u64,
    pub(crate) sections_at: u64,
    flags: u64,
    pub(crate) size: u64,
    pub(crate) segment_size: u64,
    pub(crate) segment_count: u64,
    pub(crate) section_size: u64,
    pub(crate) section_count: u64,
}

impl Header {
    pub(crate) const OFFSET: u64 = 24;
}

impl Record for Header {
    fn layout(&mut self, arch: Arch) -> Vec<(&mut u64, usize)> {
        let word = arch.word();
        vec![
            (&mut self.entry, word),
            (&mut self.segments_at, word),
            (&mut self.sections_at, word),
            (&mut self.flags, 4),
            (&mut self.size, 2),
            (&mut self.segment_size, 2),
            (&mut self.segment_count, 2),
            (&mut self.section_size, 2),
            (&mut self.section_count, 2),
        ]
    }
}

/// A program header.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Segment {
    pub(crate) kind: u64,
    pub(crate) flags: u64,
    pub(crate) offset: u64,
    pub(crate) address: u64,
    pub(crate) physical: u64,
    pub(crate) file_size: u64,
    pub(crate) memory_size: u64,
    pub(crate) align: u64,
}

impl Record for Segment {
    fn layout(&mut self, arch: Arch) -> Vec<(&mut u64, usize)> {
        let word = arch.word();
        let mut fields = vec![
            (&mut self.kind, 4),
            (&mut self.offset, word),
            (&mut self.address, word),
            (&mut self.physical, word),
            (&mut self.file_size, word),
            (&mut self.memory_size, word),
            (&mut self.align, word),
        ];
        fields.insert(if arch.wide { 1 } else { 6 }, (&mut self.flags, 4));
        fields
    }
}

/// A section header. The loader ignores these, but `strip` rebuilds a file from them.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Section {
    name: u64,
    pub(crate) kind: u64,
    pub(crate) flags: u64,
    pub(crate) address: u64,
    pub(crate) offset: u64,
    pub(crate) size: u64,
    link: u64,
    info: u64,
    pub(crate) align: u64,
    entry_size: u64,
}

impl Record for Section {
    fn layout(&mut self, arch: Arch) -> Vec<(&mut u64, usize)> {
        let word = arch.word();
        vec![
            (&mut self.name, 4),
            (&mut self.kind, 4),
            (&mut self.flags, word),
            (&mut self.address, word),
            (&mut self.offset, word),
            (&mut self.size, word),
            (&mut self.link, 4),
            (&mut self.info, 4),
            (&mut self.align, word),
            (&mut self.entry_size, word),
        ]
    }
}

/// An entry of the dynamic table.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Entry {
    pub(crate) tag: u64,
    pub(crate) value: u64,
}

impl Record for Entry {
    fn layout(&mut self, arch: Arch) -> Vec<(&mut u64, usize)> {
        vec![(&mut self.tag, arch.word()), (&mut self.value, arch.word())]
    }
}
