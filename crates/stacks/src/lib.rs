//! Where a user's own processes are, in their programmer's words, with no privilege.
//!
//! | To | Use |
//! | --- | --- |
//! | Name an offset in a program or library | [`Symbols`], or [`Binary`] and [`Mappings`] |
//! | Read the stacks of a node's ranks | [`Capturer`] |
//! | Merge those of many nodes | [`Capture`] |
//! | Merge those of a flow's tasks | [`TaskStacks`] |
//! | Say whether a job is hung, and whom to blame | [`Stacks::diagnose`] |
//! | Learn why ranks died | [`DeathObserver`], [`Deaths`] |
//! | Profile ranks | [`Sampler`] |
//!
//! A running thread is paused with ptrace just long enough to copy its registers and stack. That
//! copy is unwound by the binary's own tables, and Python's frames are put in their places.
//!
//! Internal to regatta: this API may change in any release.

mod activity;
mod binary;
mod breakpoint;
mod capture;
mod capturer;
mod crash;
mod deaths;
mod debug_info;
mod demangle;
mod diagnosis;
mod elf;
mod frame;
mod fuzzing;
mod inspector;
mod last_lines;
mod mappings;
mod memory;
mod memory_cgroup;
mod mpi;
mod pause;
mod python;
mod registers;
mod sampler;
mod tasks;
mod text;
mod thread;
mod unwind;

pub use binary::{Binary, Symbols};
pub use capture::{Activity, Capture, Group, Place};
pub use capturer::{Capturer, LocalRank};
pub use deaths::{Crash, DeathObserver, Deaths, OutOfMemory};
pub use diagnosis::{Diagnosis, Occasion, Stacks, Verdict};
pub use elf::BinaryError;
pub use frame::Frame;
#[doc(hidden)]
pub use fuzzing::exercise;
pub use last_lines::LastLines;
pub use mappings::{FileId, Mapping, Mappings};
pub use sampler::{NoProfile, Sampler};
pub use tasks::{TaskGroup, TaskStacks};
pub use text::{name_ranks, stack_lines};
