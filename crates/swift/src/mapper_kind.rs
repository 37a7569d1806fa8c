//! The mappers that a script can name, and their parameters.

/// Which mapper a declaration names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MapperKind {
    SingleFile,
    Simple,
    Concurrent,
    Filesys,
    Array,
    Regexp,
    Csv,
    Ext,
    Test,
}

impl MapperKind {
    /// Each mapper's older name and its newer one.
    pub(crate) const NAMES: [(&str, &str, MapperKind); 11] = [
        ("single_file_mapper", "SingleFileMapper", Self::SingleFile),
        ("simple_mapper", "SimpleMapper", Self::Simple),
        ("concurrent_mapper", "ConcurrentMapper", Self::Concurrent),
        ("filesys_mapper", "FilesysMapper", Self::Filesys),
        ("fixed_array_mapper", "FixedArrayMapper", Self::Array),
        ("array_mapper", "ArrayMapper", Self::Array),
        ("regexp_mapper", "RegexpMapper", Self::Regexp),
        ("structured_regexp_mapper", "StructuredRegexpMapper", Self::Regexp),
        ("csv_mapper", "CSVMapper", Self::Csv),
        ("ext", "Ext", Self::Ext),
        ("test_mapper", "TestMapper", Self::Test),
    ];

    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::NAMES.iter().find(|(old, new, _)| name == *old || name == *new).map(|entry| entry.2)
    }

    /// The parameters that must be given, and those that may be.
    pub(crate) fn parameters(self) -> (&'static [&'static str], &'static [&'static str]) {
        match self {
            Self::SingleFile => (&["file"], &[]),
            Self::Simple => (
                &[],
                &["location", "prefix", "suffix", "pattern", "padding", "separator", "noauto"],
            ),
            Self::Concurrent | Self::Filesys => {
                (&[], &["location", "prefix", "suffix", "pattern", "noauto"])
            }
            Self::Array => (&["files"], &[]),
            Self::Regexp => (&["source", "match", "transform"], &[]),
            Self::Csv => (&["file"], &["header", "skip", "delim", "hdelim"]),
            Self::Ext => (&["exec"], &[]),
            Self::Test => (&["file"], &["temp", "remappable", "static"]),
        }
    }
}
