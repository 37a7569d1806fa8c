//! Libraries that are never pinned, because the right one differs from node to node.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The user-space halves of GPU drivers, which must match the node's kernel module.
const DRIVERS: &[&str] = &[
    "libcuda.so*",
    "libcudadebugger.so*",
    "libnvidia-*",
    "libnvcuvid.so*",
    "libnvoptix.so*",
    "lib*_nvidia.so*",
    "libamdocl*",
    "libhsakmt.so*",
    "libze_intel_gpu.so*",
];

/// Where NixOS, WSL and Apptainer put the host's drivers.
const DRIVER_FOLDERS: &[&str] = &["/run/opengl-driver", "/usr/lib/wsl", "/.singularity.d/libs"];

/// Why a library is left to the loader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exclusion {
    Driver,
    Stub,
    Asked,
    /// The loader would expand part of its path.
    Token,
}

impl Exclusion {
    pub(crate) fn of(name: &OsStr, path: Option<&Path>, patterns: &[OsString]) -> Option<Self> {
        let name = name.as_bytes();
        let path = path.unwrap_or(Path::new(""));
        let whole = path.as_os_str().as_bytes();
        let asked = |pattern: &OsString| {
            let pattern = pattern.as_bytes();
            // `libmpi` and `libmpi.so` both mean `libmpi.so.40`.
            let stem = name.strip_prefix(pattern).is_some_and(|rest| rest.starts_with(b"."));
            stem || matches(pattern, if pattern.contains(&b'/') { whole } else { name })
        };
        let tokens = ["ORIGIN", "LIB", "PLATFORM", "{"];
        let is_token = |rest: &[u8]| tokens.iter().any(|token| rest.starts_with(token.as_bytes()));
        if patterns.iter().any(asked) {
            Some(Self::Asked)
        } else if path.parent().is_some_and(|folder| folder.ends_with("stubs")) {
            Some(Self::Stub)
        } else if DRIVERS.iter().any(|pattern| matches(pattern.as_bytes(), name))
            || DRIVER_FOLDERS.iter().any(|folder| path.starts_with(folder))
        {
            Some(Self::Driver)
        } else {
            whole.split(|byte| *byte == b'$').skip(1).any(is_token).then_some(Self::Token)
        }
    }

    pub(crate) fn why(self) -> &'static str {
        match self {
            Self::Driver => "a GPU driver differs from node to node",
            Self::Stub => "the one found is a stub",
            Self::Asked => "it is excluded",
            Self::Token => "the loader would expand the `$` in its path",
        }
    }
}

/// Matches with `*` for any run of bytes and `?` for one.
fn matches(pattern: &[u8], text: &[u8]) -> bool {
    let mut p = 0;
    let mut t = 0;
    let mut star = None;
    while t < text.len() {
        match (pattern.get(p), star) {
            (Some(b'*'), _) => (p, star) = (p + 1, Some((p + 1, t))),
            (Some(byte), _) if *byte == b'?' || *byte == text[t] => (p, t) = (p + 1, t + 1),
            (_, Some((after, from))) => (p, t, star) = (after, from + 1, Some((after, from + 1))),
            (_, None) => return false,
        }
    }
    pattern[p..].iter().all(|byte| *byte == b'*')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(path: &str, pattern: &str) -> Option<Exclusion> {
        let path = Path::new(path);
        Exclusion::of(path.file_name().unwrap(), Some(path), &[pattern.into()])
    }

    #[test]
    fn the_driver_is_excluded_but_not_the_runtime() {
        assert_eq!(of("/lib/libcuda.so.1", "x"), Some(Exclusion::Driver));
        assert_eq!(of("/lib/libGLX_nvidia.so.0", "x"), Some(Exclusion::Driver));
        assert_eq!(of("/cuda/lib64/stubs/libcublas.so", "x"), Some(Exclusion::Stub));
        assert_eq!(of("/cuda/lib64/libcudart.so.12", "x"), None);
    }

    #[test]
    fn a_pattern_is_a_name_a_stem_a_wildcard_or_a_path() {
        for pattern in ["libmpi.so.40", "libmpi", "libmpi.so", "*mpi*", "libm?i.*", "/opt/*"] {
            assert_eq!(of("/opt/lib/libmpi.so.40", pattern), Some(Exclusion::Asked), "{pattern}");
        }
        for pattern in ["libm", "libmpi.so.4", "/usr/*", "*.so"] {
            assert_eq!(of("/opt/lib/libmpi.so.40", pattern), None, "{pattern}");
        }
    }
}
