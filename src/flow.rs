//! `regatta flow`: runs a Swift workflow. Swift's flags are not clap's, so the words are passed on.

use std::process::ExitCode;

/// Run a Swift workflow
#[derive(clap::Args)]
#[command(disable_help_flag = true, override_help = regatta_flow::HELP)]
pub(crate) struct Args {
    /// Swift's flags, the script, and its -name=value arguments
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    words: Vec<String>,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    Ok(regatta_flow::run(&args.words, crate::report::after_run).into())
}
