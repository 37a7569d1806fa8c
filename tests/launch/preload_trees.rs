//! `--preload` and `--preload-dir`, for a user without root whose software is on a shared file system.

use std::process::Command;
use std::time::Duration;

use regatta_testkit::{Run, Scratch, need, root_dir, scratch};

/// Files that have changed more recently are not cached from one run to the next.
const SETTLING_TIME: Duration = Duration::from_secs(4);

/// The user `nobody` in a scratch folder, whose `disk` is shown at `shared` by a counting file system.
pub(crate) struct Site {
    pub(crate) scratch: Scratch,
}

impl Site {
    /// Runs `install` as her in `disk`, and mounts that.
    pub(crate) fn with(install: &str) -> Self {
        Self::with_delay(install, 0)
    }

    /// The same, for a file system that takes so long over each request.
    pub(crate) fn with_delay(install: &str, milliseconds: u32) -> Self {
        let site = Self { scratch: scratch!() };
        let scratch = &site.scratch;
        scratch.script("rsh", "export TMPDIR=$HOME/$1; shift; mkdir -p $TMPDIR; eval exec \"$*\"");
        // She may not be able to reach the checkout.
        let prepare = "mkdir -m 777 disk; chmod 777 .; ln \"$0\" regatta || cp \"$0\" regatta";
        scratch.command("sh").args(["-ec", prepare]).arg(scratch.binary()).ok();
        site.shell(&format!("cd disk; {install}")).ok();
        site.count_fs(&format!("up disk shared --whole-seconds --delay {milliseconds}")).ok();
        site
    }

    fn count_fs(&self, words: &str) -> Command {
        let mut command = self.scratch.command(root_dir().join("tests/rigs/count-fs"));
        command.args(words.split(' '));
        command
    }

    /// A script of hers, in which `$RUN` starts a job on two hosts.
    pub(crate) fn shell(&self, script: &str) -> Command {
        let mut command = self.scratch.command("setpriv");
        command.args(["--reuid=65534", "--regid=65534", "--clear-groups", "bash", "-ec", script]);
        let folder = self.scratch.dir();
        command.env("HOME", folder).env("PATH", format!("{}:/usr/bin:/bin", folder.display()));
        command.env("TMPDIR", folder).env_remove("LD_LIBRARY_PATH");
        command.env("RUN", "regatta run --rsh ./rsh --hosts 127.0.0.2,127.0.0.3");
        command
    }

    /// What a script prints, and the opens and all requests that it costs the shared file system.
    fn counted(&self, script: &str) -> (String, u64, u64) {
        self.count_fs("reset shared").ok();
        let ran = self.shell(script).ok();
        assert_eq!(ran.stderr, "");
        let counts = self.count_fs("counts shared").ok().json();
        (ran.stdout, counts["opens"].as_u64().unwrap(), counts["total"].as_u64().unwrap())
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.count_fs("down shared").run();
    }
}

pub(crate) const NUMPY: &str = "/usr/lib/python3/dist-packages/numpy";

/// Makes a venv with numpy in the working directory.
pub(crate) fn make_venv() -> String {
    format!("python3 -m venv --without-pip --copies .; cp -a {NUMPY} lib/python3*/site-packages")
}

#[test]
fn a_venv_is_read_once_for_all_ranks_and_keeps_its_paths() {
    need!(root, "cc", NUMPY);
    let site = Site::with(&make_venv());
    let facts = "sys.prefix, numpy.__file__, os.readlink('/proc/self/exe'), os.getuid(), \
                 os.path.realpath(numpy.__path__[0] + '/py.typed'), os.stat(numpy.__file__).st_mtime";
    site.scratch
        .write("job.py", format!("import numpy, os, sys; os.write(1, b'%a\\n' % [{facts}])"));
    std::thread::sleep(SETTLING_TIME);
    let (seen, one_opens, one_total) = site.counted("shared/bin/python -B job.py");
    let job = "$RUN -n 4 --preload shared/bin/python -B job.py";
    let (first, first_opens, _) = site.counted(job);
    let (second, second_opens, second_total) = site.counted(job);
    assert_eq!([first, second], [seen.repeat(4), seen.repeat(4)]);
    assert!(first_opens < one_opens * 3 / 2, "{first_opens} and {one_opens}");
    assert!(second_opens < 10, "{second_opens}");
    assert!(second_total < 3 * one_total, "{second_total} and {one_total}");
}

#[test]
fn further_hosts_open_nothing_on_the_shared_file_system() {
    need!(root, "cc");
    let site = Site::with("mkdir conda-meta bin; cp /bin/true bin/solver");
    std::thread::sleep(SETTLING_TIME);
    let opens_on = |hosts: u32| {
        let names = Vec::from_iter((0..hosts).map(|host| format!("127.0.0.{}", host + 2)));
        let nodes = format!("--rsh ./rsh --hosts {} -n {hosts}", names.join(","));
        site.counted(&format!("regatta run {nodes} --preload shared/bin/solver")).1
    };
    opens_on(2);
    assert_eq!(opens_on(2), opens_on(6));
}

#[test]
fn the_tasks_of_a_flow_share_one_mirror_and_the_next_flow_uses_its_cache() {
    need!(root, "cc", NUMPY);
    let site = Site::with(&make_venv());
    let script = r#"type file;
        app (file o) where() { python "-Bc" "import numpy; print(numpy.__file__)" stdout=@o; }
        foreach i in [1:6] { file o <single_file_mapper; file=strcat("out/", i)>; o = where(); }"#;
    site.scratch.write("main.swift", script);
    std::thread::sleep(SETTLING_TIME);
    let path = "export PATH=$PWD/shared/bin:$PATH";
    let one = format!("{path}; python -Bc 'import numpy; print(numpy.__file__)'");
    let (seen, one_opens, _) = site.counted(&one);
    let flow = format!("{path}; regatta flow -preload main.swift >log 2>&1; cat out/*; rm -r out");
    let (first, first_opens, _) = site.counted(&flow);
    let (second, second_opens, _) = site.counted(&flow);
    assert_eq!([first, second], [seen.repeat(6), seen.repeat(6)]);
    assert!(!site.scratch.read("log").contains("warning"));
    assert!(first_opens < one_opens * 3 / 2, "{first_opens} and {one_opens}");
    assert!(second_opens < 20, "{second_opens}");
}

#[test]
fn every_change_is_seen_by_the_next_run() {
    need!(root, "cc");
    let site =
        Site::with("mkdir sub; echo 1 >kept; echo 1 >edited; echo 1 >sub/removed; ln -s kept link");
    std::thread::sleep(SETTLING_TIME);
    for change in [
        "true",
        "cp -p edited ../time; echo 2 >edited; touch -r ../time edited",
        "echo 3 >edited",
        "echo 4 >edited; rm sub/removed; echo 5 >sub/added; ln -sf edited link; chmod 700 kept",
    ] {
        site.shell(&format!("cd disk; {change}")).ok();
        let show =
            "cd shared; find . -printf \"%p %y %m %Ts\\n\" | sort; cat $(find -L . -type f | sort)";
        let served = site.shell(&format!("$RUN -n 1 --preload-dir shared sh -c '{show}'")).ok();
        assert_eq!(served.stdout, site.shell(show).ok().stdout, "{change}");
        assert_eq!(served.stderr, "");
    }
}

#[test]
fn a_write_fails_clearly_or_reaches_the_real_tree() {
    need!(root, "cc");
    let site = Site::with("mkdir include; echo old >data; head -c 17M /dev/zero >large");
    // The command stays the same, so each run learns from those before it.
    let run = |script: &str| {
        site.scratch.write("job.sh", script);
        site.shell("$RUN -n 1 --preload-dir shared sh job.sh").run()
    };
    for write in ["echo new >shared/data", "mkdir shared/new", "rm shared/data"] {
        let refused = run(write).says("Read-only file system");
        assert_ne!(refused.code, 0);
    }
    run("echo new >shared/include/header; cat shared/large >copy").exits(0);
    assert_eq!(site.scratch.read("disk/include/header"), "new\n");
    // By now the large file comes from the node's cache, which must stay as it is.
    run("cmp shared/large copy && echo new >>shared/large").says("Read-only file system");
    assert_eq!(site.scratch.read("disk/data"), "old\n");
}

#[test]
fn programs_and_files_that_were_not_foreseen_are_found() {
    need!(root, "cc");
    let site = Site::with(
        "echo 'int main(void) { return 0; }' | cc -xc -static -o tool0 -
        for n in $(seq 20); do cp tool0 tool$n; done; echo secret >closed; chmod 0 closed",
    );
    let job = "$RUN -n 4 --preload-dir shared sh -ec 'for tool in shared/tool*; do $tool; done'";
    assert_eq!(site.shell(job).ok().stderr, "");
    site.shell("$RUN -n 1 --preload-dir shared cat shared/closed").run().exits(1).says("denied");
    site.shell("$RUN --preload-dir absent true").run().exits(1).says("absent: No such file");
}

#[test]
fn a_program_that_was_not_foreseen_runs_while_other_ranks_are_still_starting() {
    need!(root, "cc");
    let site = Site::with("for n in $(seq 0 47); do cp /bin/true tool$n; done");
    let job =
        "regatta run -n 48 --oversubscribe --preload-dir shared sh -c 'shared/tool$PMIX_RANK'";
    assert_eq!(site.shell(job).ok().stderr, "");
}

#[test]
fn a_file_that_is_removed_during_the_run_is_refused_and_never_read_as_zeros() {
    need!(root, "cc");
    let site = Site::with("echo data >file");
    let ran =
        site.shell("$RUN -n 1 --preload-dir shared sh -c 'rm disk/file; cat shared/file'").run();
    assert_eq!(ran.exits(1).says("file cannot be preloaded").stdout, "");
}

#[test]
#[ignore = "takes a minute; run by `make test-long`"]
fn a_job_outlasts_a_file_system_that_hangs_for_longer_than_a_lease() {
    need!(root, "cc");
    let site = Site::with("echo data >file");
    let script = "cd shared; echo ready; until [ -e $HOME/go ]; do sleep 0.1; done; cat file";
    let mut job = site.shell(&format!("$RUN -n 2 --preload-dir shared sh -c '{script}'")).start();
    job.wait_for("ready\nready");
    site.count_fs("hang shared").ok();
    site.scratch.write("go", "");
    std::thread::sleep(Duration::from_secs(50));
    site.count_fs("resume shared").ok();
    assert_eq!(job.wait().exits(0).stdout, "ready\nready\ndata\ndata\n");
}

#[test]
fn a_pool_keeps_a_private_cache_through_concurrent_and_killed_jobs() {
    need!(root, "cc");
    let site = Site::with("for n in $(seq 100); do seq $n 3000 >file$n; done");
    std::thread::sleep(SETTLING_TIME);
    let script = "regatta pool start mine --rsh ./rsh --hosts 127.0.0.2:4,127.0.0.3:4
        trap 'regatta pool stop mine' EXIT
        job='regatta run --pool mine -n 2 --map-by node --preload-dir shared'
        $job sh -c 'cat shared/file1?; kill -9 $$' >/dev/null || true
        for n in 1 2 3; do $job sh -c 'cat shared/* | cksum' & done; wait
        cat disk/* | cksum";
    let ran = site.shell(script).ok();
    let mut sums = ran.sorted_lines();
    assert_eq!(sums.len(), 7, "{ran:?}");
    sums.dedup();
    assert_eq!(sums.len(), 1);
    let (_, opens, _) =
        site.counted("$RUN -n 2 --preload-dir shared sh -c 'cat shared/* >/dev/null'");
    assert_eq!(opens, 0);
    site.shell("stat -c %a 127.0.0.2/regatta-cache-65534").ok().prints("700");
}

#[test]
fn ranks_copy_from_each_others_memory() {
    need!(root, "cc", "mpicc.openmpi", "strace");
    let site = Site::with("true");
    let source = "#include <mpi.h>
        char data[1 << 20];
        int main(void) { MPI_Init(0, 0); MPI_Bcast(data, sizeof data, MPI_CHAR, 0, MPI_COMM_WORLD); MPI_Finalize(); }";
    site.shell("mpicc.openmpi -xc -o disk/copy -").run_on(source.as_bytes()).exits(0);
    let job = "regatta run -n 2 --oversubscribe --preload --mca btl self,vader \
               --mca btl_vader_single_copy_mechanism cma strace -e process_vm_readv shared/copy";
    site.shell(job).ok().says("= 1048576");
}

/// Runs a script as a user of a site that allows no further namespaces.
fn without_namespaces(site: &Site, script: &str) -> Command {
    let forbid = "for kind in user mnt; do echo 0 >/proc/sys/user/max_${kind}_namespaces; done";
    let drop_privilege = "setpriv --bounding-set=-all";
    site.shell(&format!("unshare -rm sh -ec '{forbid}; {drop_privilege} sh -ec \"$0\"' '{script}'"))
}

/// Makes `bin/solver`, which finds its library after a search and writes `result` beside itself.
const SOLVER: &str = r#"mkdir bin lib empty; echo 'int answer = 42;' | cc -xc -shared -o lib/libanswer.so -
    cc -xc -w -o bin/solver - -Llib -lanswer -Wl,-rpath,$HOME/shared/empty:$HOME/shared/lib <<'C'
#include <libgen.h>
#include <stdio.h>
#include <unistd.h>
extern int answer;
int main(void) {
    char self[4096] = "";
    printf("%d\n", answer);
    readlink("/proc/self/exe", self, 4095);
    return chdir(dirname(self)) || !fopen("result", "w");
}
C"#;

#[test]
fn what_a_program_writes_beside_itself_is_kept() {
    need!(root, "cc");
    let site = Site::with(SOLVER);
    for flags in ["--preload", "--bind", "--bind --preload"] {
        let job = format!("regatta run -n 1 {flags} shared/bin/solver; rm disk/bin/result");
        assert_eq!(site.shell(&job).ok().prints("42").stderr, "", "{flags}");
    }
    let bound = "regatta run -n 1 --bind shared/bin/solver; rm disk/bin/result";
    without_namespaces(&site, bound).ok().says("--bind saves nothing");
}

#[test]
fn without_namespaces_or_a_cache_that_executes_the_user_is_told_what_is_lost() {
    need!(root, "cc", "unshare");
    let site = Site::with(&format!("head -c 17M /dev/zero >large; {SOLVER}"));
    // The copy cannot write beside itself, and says so by its status.
    let copied = without_namespaces(&site, "regatta run -n 1 --preload shared/bin/solver").run();
    copied.exits(1).prints("42").says("only copies of the program").says("namespaces are refused");
    let folder = "regatta run -n 1 --preload-dir shared ls shared";
    without_namespaces(&site, folder).ok().prints("large").says("no folder is preloaded");
    let locked = "mkdir locked; mount -t tmpfs -o noexec none locked; export TMPDIR=$PWD/locked
        for run in first second; do regatta run -n 1 --preload-dir shared sh -c \"cksum shared/large; \
        LD_PRELOAD=shared/lib/libanswer.so cat shared/bin/solver | cmp - disk/bin/solver\"; done";
    let ran = site.shell(&format!("unshare -rm sh -ec '{locked}'")).ok().says("mounted noexec");
    assert_eq!(ran.stderr.lines().count(), 1, "{}", ran.stderr);
}

#[test]
fn a_preloaded_or_bound_job_of_hers_is_observed() {
    need!(root, "cc", "setpriv", "python3", "unshare");
    let site = Site::with("python3 -m venv --without-pip --copies .");
    site.scratch.write("write.py", "open('written', 'w').write(12345 * 'x')");
    let check = |mut run: Command| {
        assert!(!run.ok().stderr.contains("ld.so"));
        let io = &site.shell("regatta report last --json").ok().json()["io"];
        assert_eq!(io["source"], "preload");
        let files = io["files"].as_array().unwrap();
        let written = files.iter().find(|it| it["path"].as_str().unwrap().ends_with("/written"));
        assert_eq!(written.unwrap()["write_bytes"], 2 * 12345);
    };
    for flag in ["--preload", "--bind"] {
        check(site.shell(&format!("$RUN --report {flag} shared/bin/python write.py")));
    }
    let run = "regatta run -n 2 --oversubscribe --report --preload shared/bin/python write.py";
    let as_her = site.shell(&format!("TMPDIR=$PWD/noexec {run}"));
    let mount = "mkdir noexec; mount -t tmpfs -o noexec none noexec; exec \"$@\"";
    let mut with_noexec = site.scratch.command("unshare");
    with_noexec.args(["-m", "sh", "-ec", mount, "sh"]).arg(as_her.get_program());
    with_noexec.args(as_her.get_args());
    with_noexec.envs(as_her.get_envs().filter_map(|(name, value)| Some((name, value?))));
    check(with_noexec);
}

#[test]
fn copies_that_are_mounted_from_the_cache_count_as_part_of_the_mirror() {
    need!(root, "cc");
    let site = Site::with("for n in 1 2 3; do head -c 200K /dev/urandom >file$n; done");
    let job = "run -n 1 --report --preload-dir shared sh -c";
    let script = "cat shared/* | cksum; grep -c regatta-cached- /proc/self/mountinfo || true";
    let sum = site.shell("cat disk/* | cksum").ok().stdout;
    // The first run learns which files are used.
    for mounted in [0, 3] {
        assert_eq!(site.scratch.regatta(job).arg(script).ok().stdout, format!("{sum}{mounted}\n"));
    }
    let report = site.scratch.regatta("report last --json").ok().json();
    assert_eq!(report["io"]["source"], "ebpf");
    let mounts = report["io"]["mounts"].as_array().unwrap().iter();
    let served: Vec<_> =
        mounts.filter(|it| it["mount"].as_str().unwrap().contains("shared")).collect();
    assert_eq!(served.len(), 1, "{served:?}");
    assert_eq!(served[0]["read_bytes"], 3 * 200 * 1024);
}
