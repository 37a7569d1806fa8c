//! Jobs on several nodes: two network namespaces, and many agents on loopback.

use std::process::Command;

use regatta_testkit::{Run, Running, Scratch, TwoHosts, eventually, need, scratch, which};
use rustix::process::{Pid, Signal, kill_process};

use crate::programs::{
    MELT, Mpi, assert_nothing_survives, lammps_under_mpirun, run_on_loopback, thermo, world,
};

/// `regatta run` on the first host, for both.
pub(crate) fn run(scratch: &Scratch, hosts: &TwoHosts, slots: u32, words: &str) -> Command {
    let mut command = hosts.command(scratch, 0, scratch.binary());
    let list = TwoHosts::ADDRESSES.map(|address| format!("{address}:{slots}")).join(",");
    command.args(["run", "--hosts", &list, "--bind-to", "none", "--rsh"]).arg(TwoHosts::rsh());
    // Over UCX's TCP, MPICH 4.0 often hangs in MPI_Finalize, under Hydra too.
    command.envs([("UCX_TLS", "mm,self"), ("OMPI_MCA_mpi_yield_when_idle", "1")]);
    command.args(words.split_whitespace());
    command
}

#[test]
fn every_mpi_runs_across_two_hosts() {
    need!(root);
    let (scratch, hosts) = (scratch!(), TwoHosts::up());
    for mpi in Mpi::all() {
        let ran = run(&scratch, &hosts, 2, "").arg(mpi.build(&scratch, "world.c")).ok();
        assert_eq!(ran.stdout, world(4), "{mpi:?}");
        if mpi != Mpi::Mpich {
            let ran = run(&scratch, &hosts, 1, "").arg(mpi.build(&scratch, "spawn.c")).ok();
            assert_eq!(ran.stdout, world(4), "{mpi:?}");
        }
    }
}

#[test]
fn lammps_gives_the_result_of_mpirun_through_a_real_sshd() {
    need!(root, "lmp", MELT, "mpirun.openmpi", "ssh", "sshd", "ssh-keygen");
    let (scratch, hosts) = (scratch!(), TwoHosts::up());
    for key in ["host", "user"] {
        scratch.command("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f", key]).ok();
    }
    let dir = scratch.dir().display();
    let settings =
        format!("HostKey {dir}/host\nAuthorizedKeysFile {dir}/user.pub\nStrictModes no\n");
    let settings = settings + "ListenAddress 192.0.2.2\nPidFile none\nUsePAM yes\n";
    std::fs::create_dir_all("/run/sshd").unwrap();
    let mut sshd = hosts.command(&scratch, 1, which("sshd").unwrap());
    let mut sshd = sshd.args(["-D", "-e", "-f"]).arg(scratch.write("sshd.conf", settings)).start();
    sshd.wait_for("listening");
    scratch.write("known", format!("192.0.2.2 {}", scratch.read("host.pub")));
    let ssh =
        format!("ssh -F none -i {dir}/user -o UserKnownHostsFile={dir}/known -o BatchMode=yes");
    let mut command = hosts.command(&scratch, 0, scratch.binary());
    command.args(["run", "--report", "--bind-to", "none", "--rsh", &ssh, "--hosts"]);
    command
        .arg(format!("{},192.0.2.2", hosts.host_name(0)))
        .env("OMPI_MCA_mpi_yield_when_idle", "1");
    let ours = command.args(["lmp", "-in", MELT]).ok();
    assert_eq!(thermo(&ours.stdout), thermo(&lammps_under_mpirun(&scratch, 2)));
    assert!(sshd.stderr().contains("Accepted publickey"));
    assert_eq!(scratch.regatta("report --json").ok().json()["ranks"][1]["host"], "192.0.2.2");
}

#[test]
fn the_report_merges_every_node() {
    need!(root);
    let (scratch, hosts) = (scratch!(), TwoHosts::up());
    scratch.script("write", "head -c 100000 /dev/zero >>shared.out");
    run(&scratch, &hosts, 2, "--report ./write").ok();
    let report = scratch.regatta("report --json").ok().json();
    let mut files = report["io"]["files"].as_array().unwrap().iter();
    let file = files.find(|file| file["path"].as_str().unwrap().ends_with("shared.out"));
    assert_eq!(file.unwrap()["write_bytes"], 400_000);
}

#[test]
fn remote_ranks_get_the_users_environment_and_limits() {
    let scratch = scratch!();
    scratch.script("rsh", "shift; ulimit -Sn 100; umask 0; eval exec env -i \"$*\"");
    scratch.script("show", "echo \"$MINE $(ulimit -Sn) $(umask)\"");
    let script = "ulimit -Sn 333; umask 027; exec \"$0\" run --rsh ./rsh --hosts 127.0.0.2 ./show";
    let mut shell = scratch.command("sh");
    let ran = shell.args(["-c", script]).arg(scratch.binary()).env("MINE", "a  'b'").ok();
    assert_eq!(ran.stdout, "a  'b' 333 0027\n");
}

#[test]
fn a_node_that_cannot_be_reached_is_named_with_the_cause() {
    let scratch = scratch!();
    scratch.script(
        "rsh",
        "[ $1 = 127.0.0.3 ] && echo 'no route' >&2 && exit 255; shift; eval exec \"$*\"",
    );
    let ran = run_on_loopback(&scratch, "127.0.0.2,127.0.0.3", "sleep 600").run();
    ran.exits(1).says("node 127.0.0.3 was lost").says("no route");
    assert_nothing_survives(&scratch);
}

#[test]
fn an_agent_without_the_key_is_refused() {
    let scratch = scratch!();
    let spoil = r#"sed -E 's/"key":\[[0-9]+,[0-9]+,[0-9]+,[0-9]+/"key":[0,0,0,0/'"#;
    scratch.script("rsh", &format!("shift; echo \"$*\" >words; {spoil} | eval \"$*\""));
    run_on_loopback(&scratch, "127.0.0.2", "touch ran").run().exits(1).says("127.0.0.2 was lost");
    assert!(!scratch.path("ran").exists());
    assert!(
        scratch.read("words").ends_with("regatta agent\n"),
        "nothing else is on its command line"
    );
}

/// Starts a job on two agents, and gives the second one's two processes.
fn started(scratch: &Scratch, mut command: Command) -> (Running, [Pid; 2]) {
    scratch.script(
        "job",
        "echo $PPID $(cut -d' ' -f4 /proc/$PPID/stat) >agent.$PMI_RANK; echo up; sleep 600",
    );
    let mut run = command.args(["--node-timeout", "3", "./job"]).start();
    run.wait_for("up\nup\n");
    let agent = scratch.read("agent.1");
    let mut pids = agent.split_whitespace().map(|pid| Pid::from_raw(pid.parse().unwrap()).unwrap());
    (run, [(); 2].map(|()| pids.next().unwrap()))
}

#[test]
fn a_killed_or_stalled_agent_ends_the_job_everywhere() {
    let scratch = scratch!();
    for (process, signal) in [(0, Signal::KILL), (1, Signal::KILL), (0, Signal::STOP)] {
        let (run, agent) = started(&scratch, run_on_loopback(&scratch, "localhost,127.0.0.2", ""));
        kill_process(agent[process], signal).unwrap();
        run.wait().exits(1).says("node 127.0.0.2 was lost");
        assert_nothing_survives(&scratch);
    }
}

#[test]
fn a_cut_link_ends_the_job_on_both_sides() {
    need!(root);
    let (scratch, hosts) = (scratch!(), TwoHosts::up());
    let (run, _) = started(&scratch, run(&scratch, &hosts, 1, ""));
    hosts.command(&scratch, 1, "ip").args(["link", "set", "wire", "down"]).ok();
    run.wait().exits(1).says("node 192.0.2.2 was lost");
    assert_nothing_survives(&scratch);
}

#[test]
fn a_kill_at_any_stage_leaves_nothing_running() {
    let (scratch, mut random) = (scratch!(), fastrand::Rng::with_seed(7));
    for round in 0..12 {
        let mut run = run_on_loopback(&scratch, "127.0.0.[2-5]", "--timeout 2 sleep 600");
        let run = run.env("TMPDIR", scratch.dir()).start();
        let mut processes = Vec::new();
        // The launcher has two processes, and each node adds three.
        eventually("the stage is reached", || {
            processes = crate::programs::survivors(&scratch);
            processes.len() > round || !regatta_testkit::is_alive(run.child.id())
        });
        if let Some(victim) = random.choice(processes) {
            let _ = kill_process(Pid::from_raw(victim as i32).unwrap(), Signal::KILL);
        }
        assert_ne!(run.wait().code, 0);
        assert_nothing_survives(&scratch);
    }
}

#[test]
fn a_tree_of_256_agents_runs_a_job() {
    let scratch = scratch!();
    let barrier =
        "echo cmd=barrier_in >&$PMI_FD; read -r reply <&$PMI_FD; echo $PMIX_HOSTNAME $reply";
    let ran = run_on_loopback(&scratch, "127.0.[1-2].[1-128]", "bash -c").arg(barrier).ok();
    let mut lines = ran.sorted_lines();
    lines.dedup();
    assert_eq!(lines.iter().filter(|line| line.ends_with(" cmd=barrier_out")).count(), 256);
}

#[test]
fn pbs_and_grid_engine_jobs_use_their_own_remote_starters() {
    let scratch = scratch!();
    scratch.script("pbs_tmrsh", "echo pbs $1 >>calls; shift; eval exec \"$*\" </dev/null");
    scratch.script("qrsh", "echo $1 $3 >>calls; shift 3; eval exec \"$*\"");
    let path = format!("{}:{}", scratch.dir().display(), std::env::var("PATH").unwrap());
    for (variable, nodes) in [
        ("PBS_NODEFILE", "localhost\n127.0.0.2\n127.0.0.2\n"),
        ("PE_HOSTFILE", "localhost 1 all.q UNDEFINED\n127.0.0.2 2 all.q UNDEFINED\n"),
    ] {
        let mut run = scratch.regatta("run printenv PMIX_HOSTNAME");
        run.env("PATH", &path)
            .env("HOME", scratch.dir())
            .env(variable, scratch.write("nodes", nodes));
        assert_eq!(run.ok().sorted_lines(), ["127.0.0.2", "127.0.0.2", "localhost"]);
    }
    assert_eq!(scratch.read("calls"), "pbs 127.0.0.2\n-inherit 127.0.0.2\n");
    assert!(!scratch.command("ls").arg("-a").ok().stdout.contains(".regatta-"), "a key was left");
}
