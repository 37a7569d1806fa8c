//! What a flow's attempts say is wrong.

use regatta_record::flow::Flow;

use super::totals::{Sums, Totals};
use crate::finding::{Finding, FindingKind, Fix};
use crate::unit::Unit;

/// Below this, starting a process and its directory is a good part of a task.
const SHORT_TASK_S: f64 = 0.05;
/// Fewer short tasks than this waste too little to matter.
const MANY_TASKS: u64 = 200;
/// A batch job is worth its queueing when it runs for this long.
const SHORT_JOB_S: f64 = 60.0;
const MANY_JOBS: u64 = 10;
/// Walltimes up to this are granted as readily as shorter ones.
const SMALL_WALLTIME_S: f64 = 1800.0;

fn seconds(value: f64) -> String {
    Unit::Seconds.format(value)
}

fn finding(kind: FindingKind, text: String, advice: String) -> Finding {
    Finding::new(kind, text, Fix::Advice(advice))
}

pub(super) fn all(flow: &Flow, totals: &Totals, has_pilots: bool) -> Vec<Finding> {
    let sites = || totals.sites.iter().map(|(name, site)| (name.as_str(), &site.sums));
    let is_batch =
        |name: &str| flow.sites.iter().any(|site| site.name == name && site.submits_each_task);
    let is_queued = has_pilots || sites().any(|(name, _)| is_batch(name));
    let jobs =
        sites().filter(|(name, _)| is_batch(name)).find_map(|(name, sums)| short_jobs(name, sums));
    let short = jobs
        .or_else(|| totals.apps.iter().find_map(|(name, sums)| short_tasks(name, sums, totals)));
    let walltimes =
        totals.apps.iter().filter_map(|(name, sums)| walltime(name, sums, is_queued)).take(3);
    let failing = sites().filter_map(|(name, sums)| failing_site(name, sums, totals)).take(5);
    failing.chain(walltimes).chain(short).collect()
}

fn short_jobs(site: &str, sums: &Sums) -> Option<Finding> {
    let overhead = sums.turnaround_s - sums.run_s;
    if sums.done < MANY_JOBS || sums.quantile(0.5) >= SHORT_JOB_S || overhead <= sums.run_s {
        return None;
    }
    let text = format!(
        "On `{site}`, each of {} tasks was a batch job that ran for about {} and spent {} more \
         being submitted, queued and collected.",
        Unit::Count.of(sums.done),
        seconds(sums.quantile(0.5)),
        seconds(overhead / sums.started.max(1) as f64)
    );
    let advice =
        format!("Run them inside pilot jobs: set `site.{site}.execution.type` to \"coaster\".");
    Some(finding(FindingKind::ShortTasks, text, advice))
}

fn short_tasks(app: &str, sums: &Sums, totals: &Totals) -> Option<Finding> {
    let all_s: f64 = totals.apps.values().map(|other| other.run_s).sum();
    if sums.done < MANY_TASKS || sums.quantile(0.5) >= SHORT_TASK_S || sums.run_s < all_s / 10.0 {
        return None;
    }
    let text = format!(
        "The {} tasks of `{app}` ran for about {} each, so much of the time went to starting them.",
        Unit::Count.of(sums.done),
        seconds(sums.quantile(0.5))
    );
    let advice =
        format!("Give each call of `{app}` more to do, such as a range of inputs instead of one.");
    Some(Finding { app: Some(app.into()), ..finding(FindingKind::ShortTasks, text, advice) })
}

fn clock(seconds: f64) -> String {
    let whole = seconds.ceil().max(1.0) as u64;
    format!("{:02}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60)
}

fn walltime(app: &str, sums: &Sums, is_queued: bool) -> Option<Finding> {
    let limit = sums.walltime_s?;
    let longest = sums.quantile(1.0);
    let (text, better) = if sums.expired > 0 {
        (
            format!(
                "`{app}` was stopped for running past its maxWallTime of {} in {} of {} attempts.",
                seconds(limit),
                sums.expired,
                sums.attempts
            ),
            4.0 * limit,
        )
    } else if longest > limit {
        (
            format!(
                "`{app}` ran for up to {}, past its maxWallTime of {}; \
                 a batch system would end it there.",
                seconds(longest),
                seconds(limit)
            ),
            1.5 * longest,
        )
    } else if is_queued && sums.done > 0 && limit > SMALL_WALLTIME_S.max(10.0 * longest) {
        (
            format!(
                "`{app}` asks for {} and never took more than {}. \
                 Long requests wait longer in the queue.",
                seconds(limit),
                seconds(longest)
            ),
            (3.0 * longest).max(60.0),
        )
    } else {
        return None;
    };
    let advice = format!("Set the app's `maxWallTime` to \"{}\".", clock(better));
    Some(Finding { app: Some(app.into()), ..finding(FindingKind::Walltime, text, advice) })
}

/// An app that fails everywhere is no site's fault.
fn failing_site(site: &str, sums: &Sums, totals: &Totals) -> Option<Finding> {
    let others = totals.sites.iter().filter(|(name, other)| *name != site && other.sums.done > 0);
    let best = others.map(|(_, other)| other.sums.failure_share()).reduce(f64::min);
    let share = sums.failure_share();
    let bad = sums.failed + sums.lost;
    let text = match best {
        Some(_) if sums.started == 0 && bad == 0 => {
            format!("None of the {} attempts sent to `{site}` ever started.", sums.attempts)
        }
        Some(best) if bad >= 2 && share >= 0.2 && share > 2.0 * best => {
            let [share, best] = [share, best].map(|share| Unit::Share.format(share));
            format!(
                "On `{site}`, {bad} of {} attempts failed ({share}), \
                 against {best} on the best other site.",
                sums.done + bad
            )
        }
        _ if sums.lost >= 3 && sums.lost * 5 >= sums.attempts => {
            format!("`{site}` lost {} of {} attempts.", sums.lost, sums.attempts)
        }
        _ => return None,
    };
    Some(finding(
        FindingKind::FailingSite,
        text,
        format!("Find the cause with `regatta sites check`, or leave `{site}` out of `-sites`."),
    ))
}
