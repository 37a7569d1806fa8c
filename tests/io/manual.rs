//! The manual's page on a file system that is being hurt.

use regatta_testkit::{Page, Run, eventually, need, scratch};

use crate::rig::{Cgroup, Watch, as_user};

#[test]
fn the_job_that_hurts_the_file_system_is_found_while_it_runs_and_afterwards() {
    need!(root, "setpriv");
    let (page, scratch, node) = (Page::open("file-system-is-slow.md"), scratch!(), Cgroup::v2());
    scratch.write("job.sh", page.batch_script());
    let nobody = as_user(&scratch, 65534);
    let _watch = Watch::start(&scratch, &node, "--reports reports");
    let outside = Cgroup::v2();
    let type_in = |commands: &[&str]| {
        let script = format!("regatta() {{ {nobody} $R \"$@\"; }}\n{}", commands.join("\n"));
        outside.shell(&scratch, &[], &script).ok()
    };
    let commands = page.commands();
    let (while_it_runs, afterwards) = commands.split_at(1);

    let job = node.child("slurmstepd.scope/job_4711");
    let running = job.shell(&scratch, &[], &format!("{nobody} bash job.sh")).start();
    eventually("the job is listed", || type_in(while_it_runs).stdout.contains("4711 (nobody)"));
    page.agrees_with(&type_in(while_it_runs), &["4711 (nobody)", "META  MISSES", "k/s"]);
    running.wait().exits(0);
    drop(job);

    eventually("its report is stored", || {
        scratch.regatta("report --reports reports --job 4711 --json").run().code == 0
    });
    let outputs = ["metadata-heavy\n  job 4711 of nobody: The job made", "Fix metadata-heavy"];
    page.agrees_with(&type_in(afterwards), &outputs);
    assert!(scratch.read("home-65534/jobs/4711.html").contains("results/done"));
}
