//! `regatta rank`: what another launcher starts in place of each observed rank. It is not for users.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The run's folder
    folder: PathBuf,
    /// What the observers are made from
    observers: String,
    /// The rank's program and its arguments
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    argv: Vec<OsString>,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let status = regatta_run::observed_rank::run(&args.argv, &args.folder, &args.observers)?;
    Ok(ExitCode::from(status as u8))
}
