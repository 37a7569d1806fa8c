//! `regatta run` and the commands around it, with real MPI libraries, libpmix, sshd and Slurm.

mod client;
mod endings;
mod escapes;
mod flags;
mod libpmix;
mod libraries;
mod log;
mod manual;
mod many_ranks;
mod mpi;
mod nodes;
mod other_launchers;
mod pools;
mod preload;
mod preload_trees;
mod programs;
mod records;
mod slurm;
mod streams;
mod troubles;
