//! `regatta watch` and `regatta top`, on cgroups that the tests make.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;

use regatta_testkit::{Run, eventually, need, root_dir, scratch};
use rustix::process::Signal;

use crate::rig::{Cgroup, FILE_CALLS, Fio, MIB, Watch, as_user, certify, compile, entry, get};

/// A cgroup's path, and the job and manager that it must be counted under.
const LAYOUTS: [(&str, &str, &str); 11] = [
    ("slurm_n1/uid_0/job_11/step_0/task_0", "11", "slurm"),
    ("system.slice/n1_slurmstepd.scope/job_12/step_batch/user/task_0", "12", "slurm"),
    ("system.slice/slurmstepd.scope/s5K1KKYAYG5D00/step_0/user/task_0", "13", "slurm"),
    ("kubepods/burstable/pod1a-2b/0123abc", "1a-2b", "k8s"),
    ("kubepods.slice/kubepods-pod3c_4d.slice/cri-containerd-0123.scope", "3c-4d", "k8s"),
    (
        "kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod5e_6f.slice/crio-01.scope",
        "5e-6f",
        "k8s",
    ),
    (
        r"machine.slice/machine-qemu\x2d3\x2dinstance\x2d0000002a.scope/libvirt/emulator",
        "instance-0000002a",
        "libvirt",
    ),
    ("machine/qemu-4-web.libvirt-qemu", "web", "libvirt"),
    ("system.slice/backup.service", "backup.service", "systemd"),
    ("user.slice/user-1000.slice/session-4.scope", "session-4.scope", "systemd"),
    ("plain/inner", "plain", "cgroup"),
];

/// Whether the kernel shows io_uring's requests as they complete, which Linux does since 5.19.
fn kernel_shows_uring() -> bool {
    let release = rustix::system::uname().release().to_str().unwrap().to_owned();
    let version: Vec<u32> =
        release.split(['.', '-']).take(2).map(|it| it.parse().unwrap()).collect();
    version >= vec![5, 19]
}

fn bytes_equal_fios(root: &Cgroup, layouts: &[(&str, &str, &str)]) {
    let scratch = scratch!();
    let watch = Watch::start(&scratch, root, "");
    let says_uring_is_unseen = watch.daemon.stderr().contains("; io_uring");
    assert_eq!(says_uring_is_unseen, !kernel_shows_uring());
    for (index, (path, job, manager)) in layouts.iter().enumerate() {
        let (mut fio, cgroup) = (Fio::new(&scratch, &format!("j{index}")), root.child(path));
        let mut shell = cgroup.shell(
            &scratch,
            &fio.folders(),
            &format!("{}; echo done; read -r _ || :", fio.command()),
        );
        let mut running = shell.env("SLURM_JOB_ID", "13").start_with(std::process::Stdio::piped());
        running.wait_for("done");
        // A SLUID's job id is read from a living process.
        eventually("the job is listed", || watch.scrape().jobs().len() == index + 1);
        drop(running.child.stdin.take());
        running.wait().exits(0);
        drop(cgroup);
        let metrics = watch.scrape();
        if says_uring_is_unseen {
            fio.ignore_uring();
        }
        fio.check(&scratch, |point, name| metrics.io(name, job, point));
        assert!(metrics.jobs().contains(&&*format!(
            "{{job_id=\"{job}\",manager=\"{manager}\",partition=\"\",user=\"root\",account=\"\"}}"
        )));
    }
    assert_eq!(watch.scrape().jobs().len(), layouts.len());
}

#[test]
fn counts_of_every_engine_equal_fios() {
    need!(root, "fio");
    bytes_equal_fios(&Cgroup::v2(), &LAYOUTS[10..]);
}

#[test]
fn every_layout_on_cgroup_v2_equals_fio() {
    need!(root, "fio");
    bytes_equal_fios(&Cgroup::v2(), &LAYOUTS[..10]);
}

#[test]
fn every_layout_on_cgroup_v1_equals_fio() {
    need!(root, "fio");
    if let Some(root) = Cgroup::v1() {
        bytes_equal_fios(&root, &LAYOUTS);
    }
}

#[test]
fn counts_of_each_kind_of_call_are_exact_and_leave_out_other_processes() {
    need!(root);
    let (scratch, root) = (scratch!(), Cgroup::v2());
    let (program, data) = (compile(&scratch, "cc", "file_calls"), scratch.path("data"));
    let (watch, job) = (Watch::start(&scratch, &root, "--ceems"), root.child("job"));
    watch.run(&scratch, &job, &["data"], &format!("{program} {}", data.display()));
    Cgroup::v2().shell(&scratch, &["data"], "cat data/source > data/outsider").ok();

    let metrics = watch.scrape();
    for (name, count) in FILE_CALLS {
        assert_eq!(metrics.io(name, "job", &data), count, "{name}");
    }
    let labels = format!("job_id=\"job\",mountpoint=\"{}\"", data.display());
    assert_eq!(
        metrics.0[&format!("regatta_io_write_size_bytes_bucket{{{labels},le=\"262144\"}}")],
        0.0
    );
    assert_eq!(
        metrics.0[&format!("regatta_io_write_size_bytes_bucket{{{labels},le=\"1048576\"}}")],
        4.0
    );
    assert_eq!(
        metrics.0[&format!("regatta_io_latency_seconds_count{{{labels},op=\"write\"}}")],
        5.0
    );
    assert_eq!(
        metrics.0[&format!("regatta_io_latency_seconds_count{{{labels},op=\"metadata\"}}")],
        58.0
    );
    let host = rustix::system::uname().nodename().to_str().unwrap().to_owned();
    let labels = format!(
        "hostname=\"{host}\",manager=\"cgroup\",uuid=\"job\",mountpoint=\"{}\"",
        data.display()
    );
    assert_eq!(metrics.0[&format!("ceems_ebpf_write_bytes_total{{{labels}}}")], (4 * MIB) as f64);
    assert_eq!(metrics.jobs().len(), 1);
    assert!(!watch.text().contains("absent"), "a path became a label");
}

#[test]
fn counts_in_a_container_carry_its_own_mount_points() {
    need!(root);
    let (scratch, root) = (scratch!(), Cgroup::v2());
    let watch = Watch::start(&scratch, &root, "--no-latency");
    let script =
        "mount -t tmpfs none /mnt; mkdir '/mnt/my disk'; mount -t tmpfs none '/mnt/my disk'
        printf 12345 > '/mnt/my disk/file'";
    root.child("pod").shell(&scratch, &[], script).ok();
    assert_eq!(watch.scrape().io("write_bytes", "pod", "/mnt/my disk"), 5);
    assert!(!watch.text().contains("regatta_io_latency_seconds_bucket"));
}

#[test]
fn a_watched_cgroup_that_is_removed_and_made_again_is_still_counted() {
    need!(root);
    let (scratch, root) = (scratch!(), Cgroup::v2());
    let watch = Watch::start(&scratch, &root, "");
    fs::remove_dir(&root.0).unwrap();
    watch.scrape();
    watch.run(&scratch, &root.child("job"), &["data"], "printf 123 > data/file");
    assert_eq!(watch.scrape().io("write_bytes", "job", scratch.path("data")), 3);
}

#[test]
fn a_guest_is_named_by_its_uuid_and_a_sluid_by_its_step_daemon() {
    need!(root, "bash");
    let (scratch, root) = (scratch!(), Cgroup::v2());
    let watch = Watch::start(&scratch, &root, "");
    // Each is a process before it joins its cgroup, as the real ones are.
    let started = [
        ("machine/qemu-1-instance-01.libvirt-qemu", "exec sh -c \"$0\" -uuid 6f1c-42"),
        (
            "slurmstepd.scope/s5K1KKYAYG5D00/step_0/slurm",
            "exec -a 'slurmstepd: [881.0]' sh -c \"$0\"",
        ),
    ]
    .map(|(path, start)| {
        let cgroup = root.child(path);
        let script = format!(
            "echo $$ > {}/cgroup.procs; echo 1 > file; echo ready; read -r _",
            cgroup.0.display()
        );
        let mut running = scratch
            .command("bash")
            .args(["-c", start, &script])
            .start_with(std::process::Stdio::piped());
        running.wait_for("ready");
        (running, cgroup)
    });
    let expected = [
        r#"{job_id="6f1c-42",manager="libvirt",partition="",user="root",account=""}"#,
        r#"{job_id="881",manager="slurm",partition="",user="root",account=""}"#,
    ];
    eventually("both are listed", || watch.scrape().jobs().len() == 2);
    assert_eq!(watch.scrape().jobs(), expected);
    drop(started);
}

#[test]
fn jobs_of_a_real_slurm_equal_fio_and_an_mpi_program_matches_to_the_byte() {
    need!(root, "fio", "sbatch", "mpicc.openmpi");
    let Some(freezer) = Cgroup::v1_top() else {
        return regatta_testkit::skip("cgroup v1 is not mounted");
    };
    let scratch = scratch!();
    let nodes = ["w1", "w2"].map(|node| Cgroup::at(freezer.join(format!("slurm_{node}"))));
    let (fio, transfers) =
        (Fio::new(&scratch, "slurm"), compile(&scratch, "mpicc.openmpi", "transfers"));
    // Nodes with names of their own have cgroups that no other test's Slurm shares.
    let rig = fs::read_to_string(root_dir().join("tests/rigs/slurm-local")).unwrap();
    let rig = scratch.write("rig", rig.replace("n$i", "w$i").replace("slurm_n", "slurm_w"));
    let mounts = [fio.folders(), vec!["posix", "mpiio"]].concat();
    // The first job stays for a few sweeps, since its partition is read from a living process.
    let script = format!(
        "rig='bash {rig}'; trap '$rig down slurm' EXIT; eval \"$($rig up slurm 2)\"
        srun -w w1 sh -c '{fio} && sleep 4'
        for api in posix mpiio; do srun -w w2 $R run -n 2 --oversubscribe {transfers} $api $api/file; done",
        rig = rig.display(),
        fio = fio.command(),
    );
    let watch = Watch::start(&scratch, &nodes[0], &format!("--cgroup {}", nodes[1].0.display()));
    let settings = [("PORT", "17417"), ("PROCTRACK", "cgroup")];
    Cgroup::v2()
        .shell(&scratch, &mounts, &script)
        .envs(settings.map(|(name, value)| (format!("SLURM_LOCAL_{name}"), value)))
        .ok();

    eventually("slurmd's cgroups are seen to go", || watch.scrape().jobs().len() == 3);
    let metrics = watch.scrape();
    fio.check(&scratch, |point, name| metrics.io(name, "1", point));
    assert_eq!(
        metrics.jobs()[0],
        r#"{job_id="1",manager="slurm",partition="main",user="root",account=""}"#
    );
    for (job, api) in [("2", "posix"), ("3", "mpiio")] {
        for name in ["read_bytes", "write_bytes"] {
            assert_eq!(metrics.io(name, job, scratch.path(api)), 2 * 31 * MIB, "{name} of {api}");
        }
    }
}

#[test]
fn five_thousand_short_jobs_are_all_counted_and_leave_nothing_behind() {
    need!(root);
    let (scratch, root) = (scratch!(), Cgroup::v2());
    let watch = Watch::start(&scratch, &root, "--keep 5");
    let resident = || {
        let status =
            fs::read_to_string(format!("/proc/{}/status", watch.daemon.child.id())).unwrap();
        status
            .split("RssAnon:")
            .nth(1)
            .unwrap()
            .split_whitespace()
            .next()
            .unwrap()
            .parse::<u64>()
            .unwrap()
            << 10
    };
    let steady_metrics = || {
        let mut metrics = watch.scrape().0;
        metrics.retain(|series, _| !series.contains("busy"));
        metrics
    };
    let (before, memory) = (steady_metrics(), resident());

    // One shell passes through them all; the shell's own cgroup is not watched.
    let script = format!(
        "cd {}; for job in $(seq 5000); do echo $$ > $job/cgroup.procs; printf 1234567 >> $OLDPWD/file; done",
        root.0.display()
    );
    (1..=5000).for_each(|job| fs::create_dir(root.0.join(job.to_string())).unwrap());
    Cgroup::v2().shell(&scratch, &[], &script).ok();
    (1..=5000).for_each(|job| fs::remove_dir(root.0.join(job.to_string())).unwrap());
    let text = watch.text();
    let written = text
        .lines()
        .filter(|line| line.starts_with("regatta_io_write_bytes_total{") && line.ends_with(" 7"));
    assert_eq!(written.count(), 5000);

    eventually("the jobs expire", || {
        std::thread::sleep(std::time::Duration::from_secs(1));
        steady_metrics() == before
    });
    eventually("memory returns", || resident() < memory + 2 * MIB);
}

#[test]
fn a_user_gets_a_full_account_and_sees_no_other_users_file_names() {
    need!(root, "setpriv");
    let (scratch, root) = (scratch!(), Cgroup::v2());
    let [ann, bob] = [61001, 61002].map(|uid| as_user(&scratch, uid));
    // The least that the systemd unit says counting needs.
    let caps = "--inh-caps +bpf,+perfmon --ambient-caps +bpf,+perfmon --clear-groups";
    let _watch = Watch::start_as(
        &scratch,
        &root,
        "",
        &as_user(&scratch, 61003).replace("--clear-groups", caps),
    );
    let jobs = [root.child("ann"), root.child("bob")];
    let script = "$R run -n 1 --report sh -c 'echo ready; until test -e go; do sleep 0.02; done; head -c 1m /dev/zero > ann-secret'";
    let mut anns = jobs[0].shell(&scratch, &[], &format!("{ann} {script}")).start();
    anns.wait_for("ready");
    jobs[1]
        .shell(
            &scratch,
            &[],
            &format!("{bob} sh -c 'head -c 1m /dev/zero > bob-secret; for _ in $(seq 50); do test -e bob-lost || :; done'"),
        )
        .ok();
    scratch.write("go", "");
    anns.wait().exits(0);

    let ask = |user: &str, words: &str| {
        Cgroup::v2().shell(&scratch, &[], &format!("{user} $R {words}")).ok()
    };
    let report = ask(&ann, "report --json");
    assert_eq!(report.json()["io"]["source"], "watch");
    assert_eq!(
        entry(&report.json()["io"]["files"], "path", scratch.path("ann-secret"))["write_bytes"],
        MIB
    );
    let own = ask(&ann, "top --json").prints("ann-secret");
    assert!(!report.stdout.contains("bob-") && !own.stdout.contains("bob-"));
    let seen = ask(&bob, "top --json")
        .prints("bob-secret")
        .prints("bob-lost")
        .prints("\"job_id\": \"ann\"");
    assert!(!seen.stdout.contains("ann-secret"));
    // The recorder cannot see a static program, so only `watch` could list its files.
    scratch.write("static.c", "int main(void) { return 0; }");
    scratch.command("cc").args(["-static", "-o", "static", "static.c"]).ok();
    ask(&ann, "run -n 1 --report ./static")
        .says("outside the cgroups that it watches")
        .says("inside a job");
}

#[test]
fn a_set_uid_program_leaves_its_users_account() {
    need!(root, "setpriv");
    let (scratch, root) = (scratch!(), Cgroup::v2());
    let (_watch, user) = (Watch::start(&scratch, &root, ""), as_user(&scratch, 61001));
    let script = format!(
        "cp /bin/cat other-cat; chown 61002 other-cat; chmod u+s other-cat; echo 1 > private; echo 1 > public
        {user} $R run -n 1 --report sh -c './other-cat private; cat public' >&2\n{user} $R report --json"
    );
    let report = root.child("job").shell(&scratch, &[], &script).ok().json()["io"].to_string();
    assert!(report.contains("/public") && !report.contains("/private"), "{report}");
}

#[test]
fn tls_and_a_password_guard_the_metrics() {
    need!(root, "openssl", "curl");
    let (scratch, root) = (scratch!(), Cgroup::v2());
    certify(&scratch);
    scratch.write("auth", "\u{feff}prom:s3cret \r\n\r\n");
    let watch = Watch::start(&scratch, &root, "--tls-cert cert --tls-key key --auth-file auth");
    let curl = |flags: &[&str]| {
        let url = format!("https://{}/metrics", watch.address);
        scratch
            .command("curl")
            .args(["-sS", "--noproxy", "*", "--cacert", "cert", "-w", "%{http_code}", &url])
            .args(flags)
            .ok()
    };
    curl(&["-u", "prom:s3cret"]).prints("regatta_watch_info").prints("200");
    for flags in [&["-u", "prom:wrong"][..], &[]] {
        assert_eq!(curl(flags).stdout, "A password or token is needed.\n401");
    }
}

#[test]
fn bad_requests_end_only_their_connection_and_a_signal_removes_the_socket() {
    need!(root);
    let (scratch, root) = (scratch!(), Cgroup::v2());
    let watch = Watch::start(&scratch, &root, "");
    let _silent =
        (TcpStream::connect(&watch.address), UnixStream::connect(scratch.path("watch.sock")));
    let mut random = fastrand::Rng::with_seed(3);
    for length in [0, 1, 100, 100_000] {
        let noise: Vec<_> = std::iter::repeat_with(|| random.u8(..)).take(length).collect();
        let _ = TcpStream::connect(&watch.address).unwrap().write_all(&noise);
        let _ = UnixStream::connect(scratch.path("watch.sock")).unwrap().write_all(&noise);
    }
    let (mut newer, mut answer) =
        (UnixStream::connect(scratch.path("watch.sock")).unwrap(), String::new());
    newer.write_all(b"{\"protocol\":99}\n").unwrap();
    newer.read_to_string(&mut answer).unwrap();
    assert!(answer.contains("protocol 1"), "{answer}");
    assert!(get(&watch.address, "/nothing").unwrap().0.contains("404"));
    assert!(
        watch.text().contains("regatta_watch_info")
            && watch.daemon.stderr().contains("which cannot see")
    );
    watch.daemon.signal(Signal::TERM);
    watch.daemon.wait().exits(0);
    assert!(!scratch.path("watch.sock").exists());
}

#[test]
fn wrong_settings_are_named() {
    let scratch = scratch!();
    let watch = |flags: &str| {
        scratch.regatta(&format!("watch --listen 127.0.0.1:0 {flags}")).run().exits(1)
    };
    scratch.regatta("watch --cgroup . --listen 9747").run().exits(2).says("such as 127.0.0.1:");
    watch("--cgroup .").says(".: not a cgroup");
    watch("--cgroup absent").says("absent: No such file");
    scratch.write("empty", "\n");
    watch("--cgroup . --auth-file empty").says("empty: expected one line");
    watch("--cgroup . --tls-cert empty --tls-key empty").says("empty: ");
}

#[test]
fn top_shows_jobs_then_files_on_a_real_terminal() {
    need!(root, "tmux");
    let (scratch, root) = (scratch!(), Cgroup::v2());
    let (_watch, job) = (Watch::start(&scratch, &root, ""), root.child("writer"));
    let _writing = job
        .shell(
            &scratch,
            &["data"],
            "while :; do printf 123 > data/busy; read -r _ < data/busy || :; done",
        )
        .start();
    let tmux = |words: &[&str]| {
        let mut command = scratch.command("tmux");
        command
            .args(["-u", "-S", "tmux.sock"])
            .args(words)
            .env("REGATTA_WATCH_SOCKET", scratch.path("watch.sock"))
            .run()
    };
    let shows =
        |text: &str| eventually(text, || tmux(&["capture-pane", "-p"]).stdout.contains(text));
    tmux(&[
        "new",
        "-d",
        "-x",
        "120",
        &format!("timeout --foreground 200 {} top; echo $? > status", scratch.binary().display()),
    ]);
    shows("B/s");
    tmux(&["send-keys", "Right", "Right"]);
    shows("▼WRITE");
    tmux(&["send-keys", "Enter"]);
    shows("/data/busy");
    tmux(&["send-keys", "q"]);
    eventually("top quits", || {
        fs::read(scratch.path("status")).is_ok_and(|status| status == b"0\n")
    });
    scratch.regatta("top --cgroup").arg(&root.0).ok().prints("writer");
}
