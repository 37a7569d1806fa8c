//! The subfolders that glibc tries in every search folder, for this processor.

use std::ffi::OsStr;

use crate::elf::format::{Arch, EM_386, EM_AARCH64, EM_PPC64, EM_RISCV, EM_X86_64};

/// Whether some release of glibc, on some processor, looks for libraries in a subfolder of this name.
pub(crate) fn is_for_a_processor(name: &OsStr) -> bool {
    const NAMES: [&str; 10] = [
        "glibc-hwcaps",
        "tls",
        "x86_64",
        "haswell",
        "xeon_phi",
        "avx512_1",
        "i686",
        "sse2",
        "aarch64",
        "atomics",
    ];
    NAMES.iter().any(|known| name == *known) || name.as_encoded_bytes().starts_with(b"power")
}

/// What glibc makes of a processor.
#[derive(Debug, Default)]
pub(crate) struct Cpu {
    /// The value of `$PLATFORM`.
    pub(crate) platform: &'static str,
    /// The supported folders under `glibc-hwcaps`, best first.
    levels: Vec<&'static str>,
    /// The capability names that glibc searched by until 2.36.
    capabilities: Vec<&'static str>,
}

impl Cpu {
    /// This processor if it runs `arch`, and the most basic one that does otherwise.
    pub(crate) fn for_arch(arch: Arch) -> Self {
        let basic = |platform| Self { platform, ..Self::default() };
        match arch.machine {
            #[cfg(target_arch = "x86_64")]
            EM_X86_64 => x86_64(),
            #[cfg(not(target_arch = "x86_64"))]
            EM_X86_64 => Self { capabilities: vec!["x86_64"], ..basic("x86_64") },
            #[cfg(target_arch = "aarch64")]
            EM_AARCH64 if std::arch::is_aarch64_feature_detected!("lse") => {
                Self { capabilities: vec!["atomics"], ..basic("aarch64") }
            }
            EM_AARCH64 => basic("aarch64"),
            EM_386 => Self { capabilities: vec!["sse2"], ..basic("i686") },
            EM_PPC64 => basic("power8"),
            EM_RISCV => basic("riscv64"),
            _ => Self::default(),
        }
    }

    /// Subfolders in the order that glibc 2.`minor` tries them. Each ends in `/`; the last is empty.
    /// `has_levels` says that it knows `glibc-hwcaps`, which came in 2.33, and to RHEL 8's 2.28.
    pub(crate) fn subfolders(&self, minor: u32, has_levels: bool) -> Vec<String> {
        let mut folders = Vec::new();
        if has_levels {
            folders.extend(self.levels.iter().map(|level| format!("glibc-hwcaps/{level}/")));
        }
        let mut parts = Vec::new();
        if minor < 37 {
            parts.extend(self.capabilities.iter().chain(&[self.platform, "tls"]));
            parts.retain(|part: &&str| !part.is_empty());
        }
        for subset in (0..1_u32 << parts.len()).rev() {
            let chosen = parts.iter().enumerate().rev().filter(|(bit, _)| subset >> bit & 1 == 1);
            folders.push(chosen.flat_map(|(_, part)| [part, "/"]).collect());
        }
        folders
    }
}

#[cfg(target_arch = "x86_64")]
fn x86_64() -> Cpu {
    macro_rules! has {
        ($($feature:tt),+) => { $(std::arch::is_x86_feature_detected!($feature))&&+ };
    }
    let haswell = has!("avx2", "fma", "bmi1", "bmi2", "lzcnt", "movbe", "popcnt");
    let avx512 = has!("avx512f", "avx512cd", "avx512bw", "avx512dq", "avx512vl");
    let v2 = has!("cmpxchg16b", "popcnt", "sse3", "ssse3", "sse4.1", "sse4.2");
    let v3 = v2 && haswell && has!("avx", "f16c");
    let levels = [(v3 && avx512, "x86-64-v4"), (v3, "x86-64-v3"), (v2, "x86-64-v2")];
    // glibc gives these two names to Intel's processors only.
    let intel = std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() == *b"Genu";
    Cpu {
        platform: if intel && haswell { "haswell" } else { "x86_64" },
        levels: levels.into_iter().filter(|(has, _)| *has).map(|(_, name)| name).collect(),
        capabilities: if intel && avx512 { vec!["x86_64", "avx512_1"] } else { vec!["x86_64"] },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_subfolders_depend_on_the_release() {
        let cpu = Cpu { platform: "haswell", levels: vec!["x86-64-v2"], capabilities: vec![] };
        assert_eq!(cpu.subfolders(28, false), ["tls/haswell/", "tls/", "haswell/", ""]);
        assert_eq!(cpu.subfolders(28, true)[..2], ["glibc-hwcaps/x86-64-v2/", "tls/haswell/"]);
        assert_eq!(cpu.subfolders(36, true)[..2], ["glibc-hwcaps/x86-64-v2/", "tls/haswell/"]);
        assert_eq!(cpu.subfolders(37, true), ["glibc-hwcaps/x86-64-v2/", ""]);
    }
}
