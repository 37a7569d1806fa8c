//! What the running kernel has, and the parts of the probe that may be left out when it lacks
//! something. The kernel's own description of its types and functions (BTF) tells; its version says
//! little where features are backported.

use libbpf_rs::btf::{Btf, types};

use crate::error::Error;
use crate::options::Options;

/// A group of programs without which the rest still count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Feature {
    InFlight,
    Uring,
    PagingIn,
    Dirtying,
    Samples,
    Spans,
}

impl Feature {
    /// The feature that a program belongs to, by the first word of its name.
    pub(crate) fn of_program(name: &str) -> Option<Self> {
        match name.split('_').next()? {
            "flight" => Some(Self::InFlight),
            "uring" => Some(Self::Uring),
            "page" => Some(Self::PagingIn),
            "dirty" => Some(Self::Dirtying),
            "sample" => Some(Self::Samples),
            "span" => Some(Self::Spans),
            _ => None,
        }
    }

    /// The features that a probe with these options has a use for.
    pub(crate) fn wanted(options: &Options) -> Vec<Self> {
        let mut wanted = vec![Self::Uring, Self::PagingIn, Self::Dirtying];
        if !options.roots.is_empty() {
            wanted.push(Self::InFlight);
        }
        if options.samples {
            wanted.push(Self::Samples);
        }
        if options.spans {
            wanted.push(Self::Spans);
        }
        wanted
    }

    /// What goes unseen without it.
    pub(crate) fn blind_spot(self) -> &'static str {
        match self {
            Self::InFlight => "calls in flight",
            Self::Uring => "io_uring",
            Self::PagingIn => "paging in of mapped files",
            Self::Dirtying => "writes to mapped files",
            Self::Samples => "CPU samples",
            Self::Spans => "MPI calls",
        }
    }
}

/// The running kernel's description of itself.
pub(crate) struct Kernel(Btf<'static>);

impl Kernel {
    pub(crate) fn read() -> Result<Self, Error> {
        Btf::from_vmlinux().map(Self).map_err(|_| Error::NoBtf)
    }

    pub(crate) fn has_function(&self, name: &str) -> bool {
        self.0.type_by_name::<types::Func>(name).is_some()
    }

    fn has_tracepoint(&self, name: &str) -> bool {
        self.0.type_by_name::<types::Typedef>(&format!("btf_trace_{name}")).is_some()
    }

    fn has_field(&self, structure: &str, field: &str) -> bool {
        let Some(structure) = self.0.type_by_name::<types::Struct>(structure) else { return false };
        structure.iter().any(|member| member.name == Some(field.as_ref()))
    }

    /// Whether it has what a program attaches to, given the program's ELF section.
    pub(crate) fn has_target(&self, section: &str) -> bool {
        match section.split_once('/') {
            Some(("fentry" | "fexit", function)) => self.has_function(function),
            Some(("tp_btf", tracepoint)) => self.has_tracepoint(tracepoint),
            _ => true,
        }
    }

    /// Whether a feature's programs would count rightly here, if they load.
    pub(crate) fn suits(&self, feature: Feature) -> bool {
        match feature {
            // Before this field, a completion did not say which request it was of.
            Feature::Uring => self.has_field("io_kiocb", "cqe"),
            Feature::Spans => self.has_function("bpf_uprobe_multi_link_attach"),
            Feature::InFlight | Feature::PagingIn | Feature::Dirtying | Feature::Samples => true,
        }
    }

    /// Whether the VFS set's main functions exist, and were not inlined by the kernel's compiler.
    pub(crate) fn has_vfs_functions(&self) -> bool {
        let needed = ["vfs_read", "vfs_write", "complete_walk", "terminate_walk"];
        needed.iter().all(|name| self.has_function(name))
            && (self.has_function("do_filp_open") || self.has_function("do_file_open"))
    }

    /// Whether an open file says that its open created it. RHEL 8 keeps that in a variable, which
    /// it passes to `finish_open` as a fourth argument.
    pub(crate) fn marks_created_files(&self) -> bool {
        let parameters = || {
            let function = self.0.type_by_name::<types::Func>("finish_open")?;
            let prototype = types::FuncProto::try_from(function.next_type()?).ok()?;
            Some(prototype.iter().count())
        };
        parameters() != Some(4)
    }

    /// Whether a timer's program may use a hash whose entries are allocated as they are added.
    pub(crate) fn allocates_in_interrupts(&self) -> bool {
        self.has_function("bpf_mem_cache_alloc")
    }

    /// The index of a cgroup v1 controller in a task's list of cgroups.
    pub(crate) fn controller_index(&self, controller: &str) -> Option<i32> {
        let name = format!("{}_cgrp_id", if controller == "blkio" { "io" } else { controller });
        let controllers = self.0.type_by_name::<types::Enum>("cgroup_subsys_id")?;
        let member = controllers.iter().find(|member| member.name == Some(name.as_ref()))?;
        Some(member.value as i32)
    }
}
