//! Where the tasks that ran out of time were.

use maud::html;
use regatta_stacks::TaskStacks;

use crate::finding::FindingKind;
use crate::page::Panel;
use crate::report::Report;
use crate::sections::stacks::{location, shown_frames};

/// Adds the stacks to the page, and to the `walltime` findings that the report has already.
pub(super) fn add(mut stacks: TaskStacks, report: &mut Report) {
    stacks.groups.retain(|group| group.is_out_of_time);
    if stacks.groups.is_empty() {
        return;
    }
    for finding in report.findings.iter_mut().filter(|it| it.kind == FindingKind::Walltime) {
        let own = stacks.groups.iter().filter(|group| finding.app.as_ref() == Some(&group.app));
        if let Some(commonest) = own.max_by_key(|group| group.tasks.len()) {
            finding.at = commonest.place.at.as_ref().map(location);
            finding.evidence = shown_frames(&commonest.place.frames);
        }
    }
    report.json.insert("stacks".into(), stacks.to_json());
    let body = html! { pre { (stacks.lines().join("\n")) } };
    report.panels.insert(0, Panel::new("Where tasks ran out of time", body));
}
