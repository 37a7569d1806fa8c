//! What the users of mpirun and Hydra type.

use regatta_testkit::{Finished, Run, Scratch, need, scratch};

use crate::programs::run_on_loopback;

fn shell(scratch: &Scratch, flags: &str, script: &str) -> Finished {
    scratch.regatta(&format!("run {flags} sh -c")).arg(script).ok()
}

#[test]
fn variables_reach_the_programs_that_they_are_meant_for() {
    let scratch = scratch!();
    scratch
        .script("show", "echo $OMPI_COMM_WORLD_RANK/$OMPI_COMM_WORLD_SIZE $A $B $C $OMPI_MCA_d $E");
    let words = "run --allow-run-as-root -np 1 -x A=a -x E -genv B b -mca d -1 ./show : -n 2 -env C c ./show";
    let ran = scratch.regatta(words).env("E", "e").ok();
    assert_eq!(ran.sorted_lines(), ["0/3 a b -1 e", "1/3 b c -1 e", "2/3 b c -1 e"]);
}

#[test]
fn the_binary_is_mpirun_through_a_link() {
    let scratch = scratch!();
    std::os::unix::fs::symlink(scratch.binary(), scratch.path("mpiexec")).unwrap();
    let mut mpiexec = scratch.command(scratch.path("mpiexec"));
    assert_eq!(mpiexec.args(["-ppn", "3", "echo", "-n", "x"]).ok().stdout, "xxx");
}

#[test]
fn a_program_starts_in_its_working_directory() {
    let scratch = scratch!();
    scratch.write("a b/mark", "found");
    let ran = scratch.regatta("run -n 1 --wdir").args(["a b", "cat", "mark"]).ok();
    assert_eq!(ran.stdout, "found");
    scratch.regatta("run -n 1 --wdir gone true").run().exits(1).says("gone: No such file");
}

#[test]
fn a_flag_that_we_lack_is_refused_by_name() {
    let scratch = scratch!();
    for flag in ["--xterm", "-nolocal", "-genvnone"] {
        let ran = scratch.regatta(&format!("run {flag} true")).run();
        ran.exits(2).says(&format!("the flag '{flag}' is not supported"));
    }
    scratch.regatta("run --map-by shelf true").run().exits(2).says("`shelf` is not one of");
}

#[test]
fn a_program_that_cannot_start_is_named() {
    let scratch = scratch!();
    scratch.regatta("run -n 2 no-such-solver").run().exits(127).says("no-such-solver");
    scratch.write("data", "");
    scratch.regatta("run -n 2 ./data").run().exits(126).says("data is not executable");
}

#[test]
fn a_time_limit_ends_the_job() {
    scratch!().regatta("run -n 2 --timeout 0.2 sleep 600").run().exits(124).says("time limit");
}

#[test]
fn ranks_are_bound_as_reported() {
    let scratch = scratch!();
    let script = "awk '/Cpus_allowed_list/ { print $2 }' /proc/self/status";
    let ran = shell(&scratch, "-n 1 --bind-to hwthread --report-bindings", script);
    let cpu: u32 = ran.stdout.trim().parse().unwrap();
    ran.says(&format!("(cpus {cpu})"));
}

#[test]
fn binding_stays_inside_the_cpuset() {
    need!("taskset");
    let scratch = scratch!();
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let cpu = (0..1024).rfind(|&cpu| allowed.is_set(cpu)).unwrap().to_string();
    let mut confined = scratch.command("taskset");
    confined.args(["-c", &cpu]).arg(scratch.binary());
    confined.args("run -n 2 --bind-to core --oversubscribe grep Cpus_allowed_list".split(' '));
    let ran = confined.arg("/proc/self/status").ok();
    assert_eq!(ran.stdout, format!("Cpus_allowed_list:\t{cpu}\n").repeat(2));
}

#[test]
fn stated_slots_are_a_limit_unless_oversubscribed() {
    let scratch = scratch!();
    scratch.regatta("run --host localhost:2 -n 3 true").run().exits(1).says("--oversubscribe");
    scratch.regatta("run --host localhost:2 -n 3 --oversubscribe true").ok();
}

#[test]
fn ranks_are_dealt_by_slot_or_by_node() {
    let scratch = scratch!();
    scratch.script("where", "echo $PMIX_HOSTNAME:$PMI_RANK");
    for (flags, expected) in [("", [0, 1, 2, 3]), ("--map-by node", [0, 2, 1, 3])] {
        let words = format!("{flags} ./where");
        let ran = run_on_loopback(&scratch, "127.0.0.2:2,127.0.0.3:2", &words).ok();
        let hosts = [2, 2, 3, 3].iter().zip(expected);
        assert_eq!(
            ran.sorted_lines(),
            Vec::from_iter(hosts.map(|(host, rank)| format!("127.0.0.{host}:{rank}")))
        );
    }
}

#[test]
fn a_bad_hostfile_is_refused_by_file_and_line() {
    let scratch = scratch!();
    scratch.write("hosts", "\u{feff}# ours\r\n\r\nlocalhost\tSlots = 3\r\n");
    assert_eq!(shell(&scratch, "--hostfile hosts", "printf x").stdout, "xxx");
    scratch.write("hosts", "localhost\n-oProxyCommand=x\n");
    scratch.regatta("run --hostfile hosts true").run().exits(1).says("hosts: line 2: ");
    scratch.regatta("run --hostfile /dev/zero true").run().exits(1).says("limit of 64 MiB");
}

#[test]
fn a_rank_starts_as_a_shell_would_start_it() {
    let scratch = scratch!();
    let script = scratch.script("plain", "");
    scratch.command("sh").args(["-c", "echo 'echo no first line' >plain"]).ok();
    assert_eq!(scratch.regatta("run -n 1").arg(script).ok().stdout, "no first line\n");
    let status =
        scratch.regatta("run -n 1 cat /proc/self/status").ok().prints("SigBlk:\t0000000000000000");
    let ignored = status.stdout.lines().find_map(|line| line.strip_prefix("SigIgn:\t")).unwrap();
    assert_eq!(u64::from_str_radix(ignored, 16).unwrap() & 1 << (13 - 1), 0, "SIGPIPE is ignored");
    scratch.command("sh").args(["-c", "echo '#!/gone' >plain"]).ok();
    scratch.regatta("run -n 1 ./plain").run().exits(127).says("its interpreter was not found");
}
