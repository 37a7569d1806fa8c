//! A program or library, reduced to what decides how it is loaded.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::atomic::{FileId, Opened};
use crate::elf::format::{Arch, DF_1_NODEFLIB, DT_AUXILIARY, DT_FILTER, DT_RUNPATH};
use crate::elf::{Elf, Names};
use crate::error::Result;

/// What the loader needs to know about a program or library.
#[derive(Clone, Debug)]
pub(crate) struct Object {
    pub(crate) id: FileId,
    pub(crate) arch: Arch,
    pub(crate) is_program: bool,
    pub(crate) interpreter: Option<PathBuf>,
    pub(crate) names: Names,
    /// Whether the search path is a `DT_RUNPATH`.
    pub(crate) has_runpath: bool,
    /// Whether the system's folders are out of bounds.
    pub(crate) no_default_folders: bool,
    /// Libraries that stand in front of this one, each with whether it may be absent.
    pub(crate) filtees: Vec<(OsString, bool)>,
}

impl Object {
    pub(crate) fn new(id: FileId, elf: &Elf) -> Result<Self> {
        let filters = elf.strings(DT_FILTER)?.into_iter().map(|name| (name, false));
        let auxiliaries = elf.strings(DT_AUXILIARY)?.into_iter().map(|name| (name, true));
        Ok(Self {
            id,
            arch: elf.arch,
            is_program: elf.is_program(),
            interpreter: elf.interpreter()?.map(PathBuf::from),
            names: elf.names()?,
            has_runpath: elf.value(DT_RUNPATH).is_some(),
            no_default_folders: elf.flags() & DF_1_NODEFLIB != 0,
            filtees: filters.chain(auxiliaries).collect(),
        })
    }

    pub(crate) fn read(opened: &Opened) -> Result<Self> {
        Self::new(FileId::of(&opened.metadata), &Elf::parse(opened.image())?)
    }
}

/// The last part of a library's name or path.
pub(crate) fn short(name: &OsStr) -> &OsStr {
    OsStr::from_bytes(name.as_bytes().rsplit(|byte| *byte == b'/').next().unwrap_or_default())
}
