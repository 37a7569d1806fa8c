//! `regatta run`: starts a job and keeps its record.

mod args;
mod diagnosis;
pub(crate) mod foreign;
mod job;
mod preload;
mod record;

use std::process::ExitCode;

use anyhow::Context;
use regatta_launch::session::Outcome;
use regatta_launch::{Console, Launcher, attend};
use regatta_node::Guard;
use regatta_record::Home;

pub(crate) use args::{Args, seconds};

use crate::live;
use record::Recording;

pub(crate) fn run(mut args: Args) -> anyhow::Result<ExitCode> {
    let (mut spec, cluster) = job::plan(&mut args)?;
    let home = Home::from_env();
    let pool = args.pool.as_deref().map(|name| live::pool(&home, name)).transpose()?;
    // The guard forks, so it comes before the record's thread.
    let guard = Guard::for_ranks()?;
    let cargo = preload::cargo(&args, &mut spec, guard.folder())?;
    let front = guard.pid();
    let (launcher, _guard) = match cluster {
        Some(cluster) => {
            (Some(Launcher::new(guard, cluster).context("opening the launcher's port")?), None)
        }
        None => (None, Some(guard)),
    };
    let contact = launcher
        .as_ref()
        .map(|launcher| launcher.contact().clone())
        .or(pool)
        .context("no launcher")?;
    let recording = Recording::start(&home, &args, &contact);
    spec.run = recording.writer.id().to_string();
    let ledger = foreign::adapt(&mut spec, &recording.writer);
    // Another launcher's ranks are not our children.
    spec.diagnoses &= !spec.foreign_launcher;
    if spec.diagnoses {
        diagnosis::look_before_batch_limit(contact.clone(), spec.run.clone());
    }
    let (keeper, tag_output) = (recording.clone(), args.tag_output);
    let is_observed = ledger.is_some() || !spec.observe.is_empty();
    let client = move |channel| {
        let (outcome, mut recording) =
            Console::new(channel, keeper, tag_output, front).run(spec, cargo);
        // With nothing more to add, the record is written while the agent cleans up.
        if !is_observed && outcome.code == 0 {
            recording.end(&outcome);
        }
        (outcome, recording)
    };
    let ended = match launcher {
        Some(launcher) => {
            launcher.run(false, regatta_observe::make, client).context("starting the launcher")
        }
        None => attend(&contact, client).context("reaching the pool"),
    };
    let failed =
        |code, failure| (Outcome { code, failure, ..Outcome::default() }, recording.clone());
    let (mut outcome, recording) = match ended {
        Ok(Some(ended)) => ended,
        // A signal ended the run while nobody was reading its output.
        Ok(None) => failed(128 + rustix::process::Signal::TERM.as_raw(), None),
        Err(error) => failed(1, Some(format!("{error:#}"))),
    };
    if let Some(ledger) = ledger {
        foreign::collect(&ledger, &mut outcome);
    }
    if let Some(failure) = &outcome.failure {
        crate::say(&format!("error: {failure}"));
    }
    recording.finish(&home, &args.observe.options(), &outcome);
    Ok(ExitCode::from(outcome.code as u8))
}
