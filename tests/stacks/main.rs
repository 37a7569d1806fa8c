//! `regatta stacks`, and what is said of jobs that hang or die.

mod deaths;
mod hangs;
mod live;
mod peers;
mod profile;
mod rig;
