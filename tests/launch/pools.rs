//! Pools, and `ps`.

use regatta_testkit::{Run, Scratch, eventually, scratch};
use serde_json::{Value, json};

use crate::programs::{Mpi, assert_nothing_survives, live_ranks, loopback_shell, world};

/// A pool by its name, which is stopped even if the test fails.
pub(crate) struct Pool<'a>(pub(crate) &'a Scratch, pub(crate) &'a str);

impl<'a> Pool<'a> {
    fn start(scratch: &'a Scratch, hosts: &str) -> Self {
        scratch
            .regatta("pool start p --hosts")
            .args([hosts, "--rsh"])
            .arg(loopback_shell(scratch))
            .ok();
        Self(scratch, "p")
    }

    pub(crate) fn status(&self) -> Value {
        self.0.regatta("pool status --json").arg(self.1).ok().json()
    }
}

impl Drop for Pool<'_> {
    fn drop(&mut self) {
        let _ = self.0.regatta("pool stop").arg(self.1).output();
    }
}

#[test]
fn jobs_reuse_the_agents_and_have_their_own_environment_and_record() {
    let scratch = scratch!();
    let pool = Pool::start(&scratch, "127.0.0.2:2");
    scratch.regatta("pool start p").run().exits(1).says("already running");
    let show = |word| {
        scratch.regatta("run --pool p -n 1 sh -c").arg("echo $PPID $WORD").env("WORD", word).ok()
    };
    assert_eq!(show("one").stdout.replace("one", "two"), show("two").stdout);
    assert_eq!(scratch.regatta("runs").ok().stdout.lines().count(), 2);
    for mpi in Mpi::all() {
        assert_eq!(
            scratch.regatta("run --pool p").arg(mpi.build(&scratch, "world.c")).ok().stdout,
            world(2)
        );
    }
    drop(pool);
    assert_nothing_survives(&scratch);
    scratch.regatta("run --pool p true").run().exits(1).says("there is no pool `p`");
}

#[test]
fn a_crash_leaves_the_pool_and_its_other_jobs_running() {
    let scratch = scratch!();
    let pool = Pool::start(&scratch, "localhost:2,127.0.0.2:2");
    scratch.script("wait", "echo up; until [ -e go ]; do sleep 0.02; done");
    let mut other = scratch.regatta("run --pool p -n 2 --map-by node ./wait").start();
    other.wait_for("up\nup\n");
    scratch
        .regatta("run --pool p -n 2 sh -c")
        .arg("kill -SEGV $$")
        .run()
        .exits(139)
        .says("SIGSEGV");
    live_ranks(&scratch);
    let jobs = scratch.regatta("ps --json").ok().json();
    assert_eq!((&jobs[0]["ranks"][1]["host"], &jobs[1]), (&json!("127.0.0.2"), &Value::Null));
    scratch.regatta("ps").ok().prints("./wait");
    let queued = scratch.regatta("run --pool p -n 4 test -e go").start();
    eventually("the large job waits", || pool.status()["queued"] == 1);
    scratch.write("go", "");
    other.wait().exits(0);
    queued.wait().exits(0);
}

#[test]
fn a_killed_client_frees_its_slots() {
    let scratch = scratch!();
    let pool = Pool::start(&scratch, "localhost:1");
    let client = scratch.regatta("run --pool p sleep 600").start();
    live_ranks(&scratch);
    assert_eq!(pool.status()["nodes"][0]["busy"], 1);
    scratch.regatta("preempt").run().exits(1).says("has not declared itself preemptible");
    drop(client);
    scratch.regatta("run --pool p true").ok();
}

#[test]
fn a_pool_grows_and_shrinks() {
    let scratch = scratch!();
    let _pool = Pool::start(&scratch, "localhost:1");
    scratch.regatta("pool grow p --hosts 127.0.0.2:1,127.0.0.3:1").ok().says("added");
    scratch.regatta("pool shrink p --hosts 127.0.0.2").ok().says("removed 127.0.0.2");
    let ran = scratch.regatta("run --pool p printenv PMIX_HOSTNAME").ok();
    assert_eq!(ran.sorted_lines(), ["127.0.0.3", "localhost"]);
    scratch.regatta("pool shrink p --nodes 2").run().exits(1).says("only 1 of its nodes");
}
