//! `regatta agent`: what a launcher starts on each other node. It is not for users.

use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The file with the launcher's address and key, where standard input cannot bring them
    invitation: Option<PathBuf>,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    regatta_launch::run_agent(args.invitation.as_deref(), regatta_observe::make)?;
    Ok(ExitCode::SUCCESS)
}
