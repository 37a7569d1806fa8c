//! What is built into one particular loader, read from its file rather than by running it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use super::cache::Cache;
use super::cpu::Cpu;
use crate::atomic::Opened;
use crate::elf::format::{Arch, EM_386, EM_AARCH64, EM_PPC64, EM_RISCV, EM_X86_64};
use crate::object::{Object, short};

/// Far more than any loader, or the cache of a machine with every package installed.
const MAX_FILE: u64 = 32 << 20;

/// A dynamic loader.
#[derive(Debug, Default)]
pub(crate) struct Loader {
    pub(crate) path: PathBuf,
    pub(crate) exists: bool,
    pub(crate) is_musl: bool,
    /// The folders searched last.
    pub(crate) default_folders: Vec<OsString>,
    /// What is tried inside each folder; see [`Cpu::subfolders`].
    pub(crate) subfolders: Vec<String>,
    pub(crate) cache: Cache,
    /// The contents of `ld.so.preload`.
    pub(crate) preload: Vec<u8>,
    /// The value of `$LIB`.
    lib: Vec<u8>,
    /// The value of `$PLATFORM`.
    platform: &'static str,
}

fn contents(path: impl AsRef<Path>) -> Option<Vec<u8>> {
    let image = Opened::new(path.as_ref()).ok()?.image();
    image.read(0, image.len().min(MAX_FILE)).ok()
}

/// The names an architecture goes by: glibc's loader, and the first word of its triplet.
fn conventions(arch: Arch) -> (&'static str, &'static str) {
    match arch.machine {
        EM_X86_64 => ("/lib64/ld-linux-x86-64.so.2", "x86_64"),
        EM_AARCH64 => ("/lib/ld-linux-aarch64.so.1", "aarch64"),
        EM_PPC64 => ("/lib64/ld64.so.2", "powerpc64le"),
        EM_RISCV => ("/lib/ld-linux-riscv64-lp64d.so.1", "riscv64"),
        EM_386 => ("/lib/ld-linux.so.2", "i386"),
        _ => ("/lib/ld.so.1", "unknown"),
    }
}

impl Loader {
    /// The loader that a program names, or the usual one for a library's C library.
    pub(crate) fn path_for(object: &Object) -> PathBuf {
        let (glibc, cpu) = conventions(object.arch);
        let is_musl =
            |name: &OsString| name == "libc.so" || name.as_bytes().starts_with(b"libc.musl");
        match &object.interpreter {
            Some(path) => path.clone(),
            None if object.names.needed.iter().any(is_musl) => {
                format!("/lib/ld-musl-{cpu}.so.1").into()
            }
            None => glibc.into(),
        }
    }

    pub(crate) fn is_musl(path: &Path) -> bool {
        short(path.as_os_str()).as_bytes().starts_with(b"ld-musl")
    }

    pub(crate) fn read(path: &Path, arch: Arch) -> Self {
        let loader = Self { path: path.to_owned(), exists: path.is_file(), ..Self::default() };
        if Self::is_musl(path) {
            loader.with_musl_settings(arch)
        } else {
            loader.with_glibc_settings(arch)
        }
    }

    fn with_musl_settings(self, arch: Arch) -> Self {
        let prefix = self.path.ancestors().nth(2).unwrap_or(Path::new("/"));
        let list = contents(prefix.join(format!("etc/ld-musl-{}.path", conventions(arch).1)));
        let list = list.unwrap_or_else(|| b"/lib:/usr/local/lib:/usr/lib".to_vec());
        Self {
            is_musl: true,
            default_folders: split(&list, b":\n").map(Into::into).collect(),
            ..self
        }
    }

    fn with_glibc_settings(self, arch: Arch) -> Self {
        let file = contents(&self.path).unwrap_or_default();
        let strings: Vec<&str> = (file.split(|byte| *byte == 0).filter(|text| text.len() > 3))
            .filter_map(|text| str::from_utf8(text).ok())
            .collect();
        let minor = strings.iter().find_map(|text| {
            let (_, rest) = text.split_once("release version 2.")?;
            rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
        });
        let setting = |name: &str| {
            let found = strings.iter().find(|text| text.starts_with('/') && text.ends_with(name));
            contents(found.copied().unwrap_or(name)).unwrap_or_default()
        };
        let folders = default_folders(&strings, arch);
        // `$LIB` is the first folder's last part, or its last two on a multiarch system.
        let first = folders.first().map_or("lib", String::as_str);
        let lib = first.rfind("/lib").map_or(first, |at| &first[at + 1..]);
        let cpu = Cpu::for_arch(arch);
        // A loader does not state its release before 2.33.
        let minor = minor.unwrap_or(28);
        let has_levels = minor >= 33 || strings.iter().any(|text| text.contains("glibc-hwcaps"));
        Self {
            lib: lib.into(),
            default_folders: folders.iter().map(Into::into).collect(),
            subfolders: cpu.subfolders(minor, has_levels),
            cache: Cache::parse(&setting("/etc/ld.so.cache")).unwrap_or_default(),
            preload: setting("/etc/ld.so.preload"),
            platform: cpu.platform,
            ..self
        }
    }

    /// Whether `name` means the loader itself, which is never searched for.
    pub(crate) fn answers_to(&self, name: &OsStr) -> bool {
        if self.is_musl {
            let built_in =
                ["libc.", "libpthread.", "librt.", "libm.", "libdl.", "libutil.", "libxnet."];
            name == self.path
                || built_in.iter().any(|it| name.as_bytes().starts_with(it.as_bytes()))
        } else {
            name == self.path || name == short(self.path.as_os_str())
        }
    }

    /// Replaces `$ORIGIN` and the other tokens. `None` means that the loader discards the text.
    pub(crate) fn expand(&self, text: &OsStr, origin: &Path) -> Option<OsString> {
        let origin = ("ORIGIN", origin.as_os_str().as_bytes());
        let all = [origin, ("LIB", &self.lib), ("PLATFORM", self.platform.as_bytes())];
        let tokens = if self.is_musl { &all[..1] } else { &all };
        let mut parts = text.as_bytes().split(|byte| *byte == b'$');
        let mut result = parts.next()?.to_vec();
        for part in parts {
            let replaced = tokens.iter().find_map(|(token, value)| {
                let word_goes_on = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
                let bare = part.strip_prefix(token.as_bytes());
                let bare =
                    bare.filter(|rest| self.is_musl || !rest.first().is_some_and(word_goes_on));
                Some([*value, bare.or(part.strip_prefix(format!("{{{token}}}").as_bytes()))?])
            });
            if replaced.is_none() && self.is_musl {
                return None;
            }
            result.extend(replaced.unwrap_or([b"$", part]).concat());
        }
        Some(OsString::from_vec(result))
    }

    /// Replaces `$ORIGIN` alone, for a file that is about to move.
    pub(crate) fn expand_origin(text: &OsStr, origin: &Path) -> OsString {
        let keeper = Self { lib: b"${LIB}".into(), platform: "${PLATFORM}", ..Self::default() };
        keeper.expand(text, origin).unwrap_or_default()
    }

    /// The folders of a search path, as the loader spells them. An empty one is the current folder.
    pub(crate) fn folders(&self, list: &OsStr, separators: &[u8], origin: &Path) -> Vec<OsString> {
        if self.is_musl {
            let list = self.expand(list, origin).unwrap_or_default();
            return split(list.as_bytes(), b":\n").map(Into::into).collect();
        }
        let mut seen = rustc_hash::FxHashSet::default();
        let entries = list.as_bytes().split(|byte| separators.contains(byte));
        (entries.filter(|_| !list.is_empty()))
            .filter_map(|entry| self.expand(OsStr::from_bytes(entry), origin))
            .map(|folder| {
                let mut folder = folder.into_vec();
                while folder.len() > 1 && folder.ends_with(b"/") {
                    folder.pop();
                }
                OsString::from_vec(folder)
            })
            .filter(|folder| seen.insert(folder.clone()))
            .collect()
    }
}

/// glibc keeps its folders as consecutive strings that start and end with a slash.
fn default_folders(strings: &[&str], arch: Arch) -> Vec<String> {
    let is_folder = |text: &&&str| {
        text.starts_with('/') && text.ends_with('/') && text.contains("/lib") && !text.contains(' ')
    };
    let mut folders: Vec<String> = Vec::new();
    for text in strings.iter().skip_while(|text| !is_folder(text)).take_while(is_folder) {
        let folder = text.trim_end_matches('/').to_owned();
        if !folders.contains(&folder) {
            folders.push(folder);
        }
    }
    if folders.is_empty() {
        let multiarch = format!("lib/{}-linux-gnu", conventions(arch).1);
        for lib in [&multiarch, "lib64", "lib"] {
            folders.extend([format!("/{lib}"), format!("/usr/{lib}")]);
        }
    }
    folders
}

/// The non-empty words of a list.
pub(crate) fn split<'a>(list: &'a [u8], separators: &'a [u8]) -> impl Iterator<Item = &'a OsStr> {
    let words = list.split(|byte| separators.contains(byte));
    words.filter(|word| !word.is_empty()).map(OsStr::from_bytes)
}

#[cfg(target_arch = "x86_64")]
#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_loader_that_was_taught_the_newer_folders_tries_them() {
        let folder = tempfile::tempdir().unwrap();
        let tries_them = |strings: &str| {
            let path = folder.path().join("ld-linux-x86-64.so.2");
            std::fs::write(&path, strings).unwrap();
            let arch = Arch { wide: true, big_endian: false, machine: EM_X86_64 };
            Loader::read(&path, arch).subfolders.contains(&"glibc-hwcaps/x86-64-v2/".to_owned())
        };
        assert!(tries_them("stable release version 2.28.\0glibc-hwcaps/\0"));
        assert!(!tries_them("/lib64/\0"));
    }
}
