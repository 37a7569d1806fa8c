//! `regatta run`: starts a job and keeps its record.

mod args;
mod command_line;
mod job;
mod placement;

use std::process::ExitCode;

use regatta_record::Home;

pub(crate) use args::Args;
pub(crate) use command_line::read;

use crate::observe;

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let home = Home::from_env();
    let ended = job::plan(&args)?.run(&home)?;
    let status = ExitCode::from(ended.outcome.code as u8);
    if let Some(failure) = &ended.outcome.failure {
        regatta_node::terminal::say_error(failure);
    }
    if let Some(run) = ended.finish_record() {
        observe::after_run(&args.observe.options(), &home, &run);
    }
    Ok(status)
}
