//! What goes wrong on a cluster, on a real Slurm.

use std::process::Command;

use regatta_testkit::{Slurm, eventually, is_alive, need};
use rustix::process::Signal;

use super::manual::{blocks, shell};
use super::*;

/// Its first attempt tells its worker, its job and itself, and never ends.
const STALLS: &str = r#"file o <"out"> =
    sh("mkdir ~/once && echo $PPID $SLURM_JOB_ID $$ > ~/first && exec sleep 600; touch $1");"#;

fn on(slurm: &Slurm, scratch: &Scratch, words: &str) -> Command {
    let mut command = flow(scratch, words);
    command.env("SLURM_CONF", slurm.conf());
    command
}

fn jobs(slurm: &Slurm, scratch: &Scratch, states: &str) -> usize {
    slurm.command(scratch, "squeue").args(["-h", "-t", states]).ok().stdout.lines().count()
}

fn first_attempt(scratch: &Scratch) -> Vec<String> {
    wait_for_line(scratch, "first").split_whitespace().map(String::from).collect()
}

#[test]
fn a_killed_worker_a_cancelled_job_and_a_spent_pilot_each_lead_to_a_retry() {
    need!(root, "sbatch");
    let slurm = Slurm::up(2);
    for (words, which) in [(&["kill", "-9"][..], 0), (&["scancel"], 1)] {
        let scratch = project(STALLS);
        let running = on(&slurm, &scratch, "-sites slurm -verbose main.swift").start();
        let first = first_attempt(&scratch);
        slurm.command(&scratch, words[0]).args(&words[1..]).arg(&first[which]).ok();
        running.wait().exits(0).says(&format!("did not finish, because its job {}", first[1]));
        assert_eq!(report(&scratch)["tasks"]["retried"], 1);
        eventually("the first attempt to end", || !is_alive(first[2].parse().unwrap()));
    }
    let scratch = project(STALLS);
    scratch.write("swift.conf", "site.slurm.execution.options.maxJobTime: \"00:00:04\"");
    on(&slurm, &scratch, "-sites slurm -verbose main.swift").ok().says("reached its walltime");
    scratch.write("swift.conf", scratch.read("swift.conf") + "\napp.ALL.maxWallTime: 1");
    on(&slurm, &scratch, "-sites slurm main.swift")
        .run()
        .exits(2)
        .says("the longest pilot has 4 s");
}

#[test]
fn workers_that_cannot_start_are_tried_a_few_times_and_quoted() {
    need!(root, "sbatch");
    let (slurm, scratch) = (Slurm::up(2), project(r#"foreach i in [1:50] { file f = sh(":"); }"#));
    let conf = "site.slurm { scratch: /dev/null/x, execution.options.maxJobs: 4 }";
    scratch.write("swift.conf", conf);
    let failed = on(&slurm, &scratch, "-sites slurm main.swift").run().exits(2);
    failed.says("its workers do not start").says("cannot make a directory in /dev/null/x");
    assert!((3..=6).contains(&jobs(&slurm, &scratch, "all")));
    let check =
        slurm.command(&scratch, scratch.binary()).args(["sites", "check", "slurm,local"]).run();
    check.exits(1).prints("slurm: failed").prints("in /dev/null/x").prints("local: ok");
}

#[test]
fn no_job_outlives_an_interrupted_or_killed_run_and_a_resume_finishes_it() {
    need!(root, "sbatch");
    let slurm = Slurm::up(1);
    for signal in [Signal::INT, Signal::KILL] {
        let scratch = project(
            r#"file o[] <simple_mapper; location="o">;
            foreach i in [1:6] { o[i] = sh("echo > ~/ready; test -e ~/go || sleep 600; touch $1"); }"#,
        );
        let running = on(&slurm, &scratch, "-sites slurm main.swift").start();
        wait_for_line(&scratch, "ready");
        eventually("a pilot to be queued", || jobs(&slurm, &scratch, "PD") > 0);
        running.signal(signal);
        running.wait().exits(128 + signal.as_raw());
        assert!(signal == Signal::KILL || jobs(&slurm, &scratch, "PD,R") == 0);
        eventually("the jobs to go", || jobs(&slurm, &scratch, "PD,R") == 0);
        // As if the whole host had died with this job in the queue.
        let name =
            format!("--job-name=regatta-{}-0.1-99", report(&scratch)["run"].as_str().unwrap());
        slurm.command(&scratch, "sbatch").args([&name, "--hold", "--wrap=true"]).ok();
        scratch.write("go", "");
        on(&slurm, &scratch, "-resume last").ok();
        assert_eq!(
            (scratch.path("o").read_dir().unwrap().count(), jobs(&slurm, &scratch, "PD,R")),
            (6, 0)
        );
    }
}

#[test]
fn a_thousand_tasks_each_finish_once_beside_a_failing_site_and_a_stuck_one() {
    need!(root, "sbatch");
    let scratch = project(
        r#"file o[] <simple_mapper; location="o">;
        foreach i in [1:1000] {
            o[i] = sh("test $SITE-" + i %% 2 + " != flaky-0 && echo " + i + " >> ~/done && : > $1");
        }"#,
    );
    let conf = "sites: [sound, flaky, stuck], executionRetries: 1, replicationMinQueueTime: 5
        site.sound { maxParallelTasks: 4, app.ALL.env.SITE: sound }
        site.flaky { maxParallelTasks: 12, app.ALL.env.SITE: flaky }
        site.stuck.execution { type: slurm, options.jobOptions.begin: tomorrow }";
    scratch.write("swift.conf", conf.replace("tomorrow", "\"now+1day\""));
    let slurm = Slurm::up(1);
    on(&slurm, &scratch, "main.swift").ok();
    let mut done: Vec<u32> =
        scratch.read("done").lines().map(|line| line.parse().unwrap()).collect();
    done.sort_unstable();
    assert_eq!(done, Vec::from_iter(1..=1000));
    let summary = report(&scratch);
    assert!(summary["tasks"]["retried"].as_u64().unwrap() < 150, "{summary}");
    let findings = summary["findings"].to_string();
    assert!(
        findings.contains("On `flaky`") && findings.contains("`stuck` ever started"),
        "{findings}"
    );
    scratch.regatta("report -o page.html").ok();
    assert!(scratch.read("page.html").contains("Load on flaky"));
    assert_eq!(jobs(&slurm, &scratch, "PD"), 0);
}

#[test]
fn a_submission_is_made_once_and_with_its_settings_as_they_are() {
    need!(root, "sbatch");
    let scratch = project(
        r#"app (file o) comment() {
            profile "jobOptions.comment" = arg("text");
            sh "-c" "squeue -h -j $SLURM_JOB_ID -o %k" stdout=@o;
        }
        file o <"out"> = comment();"#,
    );
    let (slurm, path) = (Slurm::up(1), std::env::var("PATH").unwrap());
    scratch.write("swift.conf", "sites: [jobs], site.jobs.execution.type: slurm");
    scratch.script(
        "bin/sbatch",
        "PATH=${PATH#*:} sbatch \"$@\" > /dev/null; echo Socket timed out >&2; exit 1",
    );
    let run = |text: &str| {
        let mut command = on(&slurm, &scratch, "main.swift");
        command.env("REGATTA_HOME", scratch.path("it's $(touch ~/bad); a home"));
        command.env("PATH", format!("{}:{path}", scratch.path("bin").display()));
        command.arg(format!("-text={text}")).run()
    };
    run("'; touch ~/bad $(touch ~/bad) --hold").exits(0);
    assert_eq!(scratch.read("out"), "'; touch ~/bad $(touch ~/bad) --hold\n");
    run("a\n#SBATCH --hold").exits(2).says("it must be one line");
    assert!(jobs(&slurm, &scratch, "all") == 1 && !scratch.path("bad").exists());
}

#[test]
fn mpi_apps_run_inside_pilots_on_one_node_or_several() {
    need!(root, "sbatch", "lmp");
    let (slurm, scratch) = (Slurm::up(2), super::examples::example("lammps-sweep"));
    on(&slurm, &scratch, "-sites slurm sweep.swift -steps=10 -ranks=2").ok();
    assert_eq!(scratch.read("table.txt").lines().count(), 7);
    assert!(scratch.read("logs/T1.0-rho0.6.log").contains("with 2 MPI tasks"));
    assert_eq!(report(&scratch)["kind"], "flow");
    let script = r#"type file; file o <"nodes"> = nodes();
        app (file o) nodes() { profile "ranks" = 4; sh "-c" "echo $PMIX_HOSTNAME" stdout=@o; }"#;
    scratch.write("wide.swift", script);
    on(&slurm, &scratch, "-sites slurm wide.swift").ok();
    let nodes = scratch.read("nodes");
    assert_eq!(["n1\n", "n2\n"].map(|name| nodes.matches(name).count()), [2, 2], "{nodes}");
}

/// What each job that Slurm has had asked of a node, as `CORES MEMORY GRES`, sorted.
fn requests(slurm: &Slurm, scratch: &Scratch) -> Vec<String> {
    let listed = slurm.command(scratch, "squeue").args(["-h", "-t", "all", "-o", "%C %m %b"]).ok();
    listed.sorted_lines().into_iter().map(String::from).collect()
}

#[test]
fn jobs_and_pilots_ask_slurm_for_what_their_tasks_need() {
    need!(root, "sbatch");
    let scratch = project(
        r#"app (file o) work(int cores, int gpus) {
            profile "cores" = cores; profile "memory" = "300 MB"; profile "gpus" = gpus;
            sh "-c" "echo $REGATTA_CORES $REGATTA_MEMORY_BYTES ${#CUDA_VISIBLE_DEVICES}" stdout=@o;
        }
        file wide <"wide"> = work(2, 0); file gpu <"gpu"> = work(1, 1);"#,
    );
    scratch.write("swift.conf", "site.jobs.execution.type: slurm");
    for site in ["jobs", "slurm"] {
        let slurm = Slurm::with_gpus(2, 2);
        on(&slurm, &scratch, &format!("-sites {site} main.swift")).ok();
        let told = [scratch.read("wide"), scratch.read("gpu")];
        assert_eq!(told, ["2 314572800 0\n", "1 314572800 1\n"], "{site}");
        assert_eq!(requests(&slurm, &scratch), ["1 300M gres:gpu:1", "2 300M N/A"], "{site}");
    }
}

#[test]
#[ignore = "downloads two conda environments"]
fn the_sample_sheet_example_gives_the_same_files_here_as_jobs_and_in_pilots() {
    need!(root, "sbatch", "micromamba");
    let scratch = super::examples::example("sample-sheet");
    let conf = "site.jobs.execution.type: slurm, site.local.gpus: 1, app.measure.gpus: 1";
    scratch.write("swift.conf", conf);
    let results = |site: &str| {
        let slurm = Slurm::with_gpus(2, 1);
        // The builder finds its channels' settings in the real home.
        let mut command = scratch.regatta(&format!("flow -sites {site} samples.swift"));
        command.env("SLURM_CONF", slurm.conf()).ok();
        let sums = shell(&scratch, "cksum table.tsv archives/*; rm -r table.tsv archives").ok();
        (sums.stdout, requests(&slurm, &scratch))
    };
    let (expected, _) = results("local");
    for site in ["jobs", "slurm"] {
        let (sums, requests) = results(site);
        assert_eq!(sums, expected, "{site}");
        for request in ["2 200M N/A", "1 100M gres:gpu:1"] {
            assert!(requests.iter().any(|it| it == request), "{site}: {requests:?}");
        }
    }
}

#[test]
fn the_commands_of_the_sites_page_work() {
    need!(root, "sbatch");
    let (slurm, scratch) = (Slurm::up(2), super::examples::example("mandelbrot"));
    let done =
        shell(&scratch, &blocks("sites.md", "sh").concat()).env("SLURM_CONF", slurm.conf()).ok();
    done.prints("main: ok: ran on n").prints("mandelbrot.ppm");
    assert!(scratch.read("swift.conf").contains("options.tasksPerNode: 2"));
    for (language, name, flag) in [("hocon", "a.conf", "-config"), ("xml", "a.xml", "-sites.file")]
    {
        scratch.write(name, blocks("sites.md", language).concat());
        assert_eq!(flow(&scratch, &format!("{flag} {name} -listconfig")).ok().stderr, "");
    }
}
