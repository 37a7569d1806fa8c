//! The manual's pages that start from a trouble solve it, under a real Slurm.

use regatta_testkit::{Page, Run, Scratch, Slurm, need, root_dir, scratch};

use crate::preload_trees::{NUMPY, Site, make_venv};

/// `sbatch --wait` looks at the queue ever more seldom, and would add half a minute.
const EAGER_SBATCH: &str = r#"sbatch() {
    shift
    command sbatch "$@" || exit
    while [ -n "$(squeue --noheader)" ]; do sleep 0.2; done
}
"#;

/// Types a page's commands in a copy of the examples, and compares these parts of their output.
fn follow(page: &'static str, examples: &str, outputs: &[&str]) {
    need!(root, "slurmctld", "mpicc");
    follow_in(&scratch!(), page, examples, outputs);
}

fn follow_in(scratch: &Scratch, page: &'static str, examples: &str, outputs: &[&str]) {
    let (page, slurm) = (Page::open(page), Slurm::up(2));
    scratch.command("cp").arg("-r").arg(root_dir().join(examples).join(".")).arg(".").ok();
    scratch.write("job.sh", page.batch_script());
    let folder = scratch.binary().parent().unwrap().display();
    let mut shell = slurm.command(scratch, "bash");
    shell.env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()));
    shell.env("OMPI_MCA_btl_tcp_if_include", "lo").env("OMPI_MCA_mpi_yield_when_idle", "1");
    // Cargo's library path would be searched too.
    shell.env_remove("LD_LIBRARY_PATH");
    let script = format!("{EAGER_SBATCH}{}", page.commands().join("\n"));
    page.agrees_with(&shell.args(["-ec", &script]).ok(), outputs);
}

#[test]
fn my_job_hangs() {
    let outputs = [
        "error: the job reached its time limit of 15s",
        "Rank 2 waits in MPI_Recv at hangs.c:13; ranks 0-1,3 wait in MPI_Allreduce at hangs.c:26",
        "rank 2 waits in MPI_Recv at hangs.c:13\n    MPI_Recv\n    exchange at hangs.c:13",
    ];
    follow("job-hangs.md", "examples/troubles", &outputs);
}

#[test]
fn my_job_died() {
    let outputs = [
        "\ncrash: Rank 2 on n2 died of SIGSEGV in count_cells at dies.c:12.",
        "rank 2 wrote: reading mesh-2.txt",
        "The run failed: rank 2 on n2 was ended by SIGSEGV.",
    ];
    follow("job-died.md", "examples/troubles", &outputs);
}

#[test]
fn my_job_is_slow() {
    let outputs = [
        "small-io: 1,000,000 reads or writes moved only 18 B each",
        "where: write_path at slow.c:16, in ranks 0-1",
        "none                  small-io",
    ];
    follow("job-is-slow.md", "examples/troubles", &outputs);
}

#[test]
fn python_starts_slowly() {
    need!(root, "slurmctld", "cc", NUMPY);
    let site = Site::with_delay(&format!("mkdir env; cd env; {}", make_venv()), 1);
    let outputs = [
        "python-import: 4 ranks made ",
        "opens and stats to import Python modules from a shared file system",
        "regatta run --preload -n 4 ",
        "Nothing to fix in what was measured",
    ];
    follow_in(&site.scratch, "python-starts-slowly.md", "examples/troubles", &outputs);
}

#[test]
fn how_many_nodes() {
    let outputs = [
        "a grid of 2 dimensions, with a fixed problem, on slingshot-11",
        "% efficient; ask for ",
        "512 ranks are the fewest that should finish within 45 minutes; ask for 4 nodes and 41 minutes",
    ];
    follow("how-many-nodes.md", "examples/predict", &outputs);
}
