//! The report of a run that failed.

use regatta_testkit::Run;

use crate::rig::User;

#[test]
fn a_failed_run_never_looks_healthy() {
    let user = User::new();
    let run = user
        .shell("$R run -n 1 --report sh -c 'exit 3'")
        .run()
        .exits(3)
        .says("failed with status 3: ");
    user.scratch.regatta("report -o page.html").ok();
    for text in [run.stderr, user.scratch.read("page.html")] {
        assert!(!text.contains("Nothing to fix") && !text.contains("no findings"));
    }
}
