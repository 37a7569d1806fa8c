//! Stacks of real programs, against those that gdb and py-spy give.

use std::fs;

use regatta_testkit::{Run, Running, Scratch, eventually, need, scratch, tool};
use rustix::process::{Pid, Signal, kill_process};

use crate::live::{end, functions, stacks};
use crate::rig::regatta;

const MELT: &str = "/usr/share/lammps/examples/melt/in.melt";

/// Starts a rank that prints its pid, and then runs `command`.
fn start(scratch: &Scratch, command: &str) -> Running {
    let words = format!("run -n 1 --bind-to none sh -c 'echo $$; exec {command}'");
    regatta(scratch, &words).start()
}

/// Starts a LAMMPS that does not end by itself, and waits for its first steps.
fn start_lammps(scratch: &Scratch) -> Running {
    let melt = fs::read_to_string(MELT).unwrap();
    let endless = melt.replace("run\t\t250", "thermo_modify flush yes\nrun 100000000");
    scratch.write("input", endless);
    let mut job = start(scratch, "stdbuf -oL lmp -in input -log none");
    job.wait_for(" 100 ");
    job
}

fn first_pid(job: &Running) -> String {
    job.stdout().lines().next().unwrap().to_owned()
}

#[test]
#[ignore = "gdb takes seconds to load LAMMPS"]
fn the_frames_of_lammps_are_gdbs() {
    need!("lmp", MELT, "gdb", "setpriv");
    let scratch = scratch!();
    let job = start_lammps(&scratch);
    let pid = first_pid(&job);
    let rank = Pid::from_raw(pid.parse().unwrap()).unwrap();
    for _ in 0..5 {
        kill_process(rank, Signal::STOP).unwrap();
        let all = stacks(&scratch).unwrap();
        let gdb = scratch.command("gdb").args(["-batch", "-nx", "-ex", "bt", "-p", &pid]).ok();
        kill_process(rank, Signal::CONT).unwrap();
        let name_in = |line: &str| Some(line.split_once(" in ")?.1.split('(').next()?.to_owned());
        let mut theirs =
            Vec::from_iter(gdb.stdout.lines().filter(|it| it.starts_with('#')).filter_map(name_in));
        let mut ours = functions(&all["groups"][0]);
        theirs.retain(|name| name.contains("LAMMPS_NS::"));
        ours.retain(|name| name.contains("LAMMPS_NS::"));
        assert!(ours.len() >= 3, "{all:#}");
        assert_eq!(
            ours,
            Vec::from_iter(theirs.iter().map(|name| name.trim_start_matches("void ")))
        );
    }
    end(job);
}

#[test]
#[ignore = "needs py-spy"]
fn the_frames_of_python_are_py_spys() {
    let py_spy = tool("python/bin/py-spy");
    need!(&py_spy, "/usr/bin/python3", "setpriv");
    let scratch = scratch!();
    let script = "import time
def wait(_):
    print('started', flush=True) or time.sleep(600)
def sort():
    sorted([1], key=wait)
sort()";
    scratch.write("a.py", script);
    let mut job = start(&scratch, "/usr/bin/python3 a.py");
    job.wait_for("started");
    let dump = scratch.command(py_spy).args(["dump", "--json", "--pid", &first_pid(&job)]).ok();
    let (dump, all) = (dump.json(), stacks(&scratch).unwrap());
    let theirs = dump[0]["frames"].as_array().unwrap().iter();
    let theirs = Vec::from_iter(theirs.map(|frame| (&frame["name"], &frame["line"])));
    let ours = all["groups"][0]["frames"].as_array().unwrap().iter();
    let ours = ours.filter(|frame| frame["file"].as_str().is_some_and(|it| it.ends_with(".py")));
    assert_eq!(theirs.len(), 3);
    assert_eq!(Vec::from_iter(ours.map(|frame| (&frame["function"], &frame["line"]))), theirs);
    end(job);
}

#[test]
#[ignore = "takes minutes"]
fn a_thousand_captures_leave_the_result_of_lammps_unchanged() {
    need!("lmp", MELT, "setpriv");
    let steps_of = |job: &Running| {
        let printed = job.stdout();
        let whole_lines = printed.rsplit_once('\n').unwrap().0;
        let table = whole_lines.lines().skip_while(|line| !line.contains("TotEng"));
        Vec::from_iter(table.map(str::to_owned))
    };
    let (plain_scratch, scratch) = (scratch!(), scratch!());
    let (plain, job) = (start_lammps(&plain_scratch), start_lammps(&scratch));
    for _ in 0..1000 {
        let all = stacks(&scratch).unwrap();
        assert!(functions(&all["groups"][0]).contains(&"LAMMPS_NS::Input::file"), "{all:#}");
    }
    let steps = steps_of(&job);
    end(job);
    eventually("the other catches up", || steps_of(&plain).len() >= steps.len());
    assert_eq!(steps, steps_of(&plain)[..steps.len()]);
    end(plain);
}
