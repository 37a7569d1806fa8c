//! What a run asks of a node's probe, and what it gets.

use regatta_probe::Lost;
use regatta_record::io::Io;
use regatta_record::profile::Profile;
use serde::{Deserialize, Serialize};

/// What a run asks for besides its I/O account.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Request {
    /// Samples of its CPU stacks.
    pub profile: bool,
    /// Its MPI calls.
    pub spans: bool,
}

/// What was seen of a run on one node.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    /// Its I/O account.
    pub io: Io,
    /// Its CPU samples, if it asked for them and they could be taken.
    pub profile: Option<Profile>,
    /// What went wrong with samples or spans.
    pub warnings: Vec<String>,
}

impl Outcome {
    /// Tells of what the probe lost while the account was open. Losses are counted for the whole
    /// probe, so under `watch` some may be another job's.
    pub(crate) fn note_lost(&mut self, Lost { kind, count }: Lost, request: Request) {
        match kind {
            _ if count == 0 => {}
            "span" if request.spans => {
                self.warnings.push(format!("{count} MPI calls came too fast to trace"));
            }
            "sample" if request.profile => {
                self.warnings.push(format!("{count} CPU samples were lost"));
            }
            "span" | "sample" | "cgroup" => {}
            "file" | "path" => {
                self.io.more_files |= kind == "file";
                self.add_gap(
                    "Files came too fast for all to be listed; the totals of mounts are whole.",
                );
            }
            _ => self.add_gap(&format!(
                "Up to {count} calls or threads of this node could not be counted."
            )),
        }
    }

    fn add_gap(&mut self, gap: &str) {
        if !self.io.gaps.iter().any(|known| known == gap) {
            self.io.gaps.push(gap.into());
        }
    }
}
