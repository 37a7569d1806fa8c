//! A job that lets itself be preempted: `regatta run -n 2 checkpoint STEPS`, then `regatta preempt`.
//! On the notice each rank saves its step and says so. Run again, it goes on from there.

use std::fs;
use std::time::Duration;

use regatta_pmix::{Client, Info, Range, Rank, Status, keys};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let steps: u64 = std::env::args().nth(1).ok_or("usage: checkpoint STEPS")?.parse()?;
    let pmix = Client::connect()?;
    let file = format!("checkpoint.{}", pmix.me().rank);
    let first = fs::read_to_string(&file).map_or(Ok(0), |text| text.parse())?;
    pmix.subscribe(&[Status::PREEMPT_ALERT])?;
    pmix.control(&[], &[Info::new(keys::JOB_CTRL_PREEMPTIBLE, true)])?;
    let leads = pmix.me().rank == Rank(0);
    if leads {
        println!("starting at step {first}");
    }
    for step in first..steps {
        // The wait stands for a step's work.
        if pmix.next_event(Duration::from_millis(10)).is_ok() {
            fs::write(&file, (step + 1).to_string())?;
            pmix.notify(Status::CHECKPOINT_COMPLETE, Range::ResourceManager, &[])?;
            return Ok(pmix.finalize()?);
        }
    }
    if leads {
        println!("finished");
    }
    Ok(pmix.finalize()?)
}
