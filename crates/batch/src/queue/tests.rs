use std::fs;
use std::process::Command;
use std::time::Duration;

use proptest::prelude::*;

use super::dialect::Dialect;
use super::*;

const SYSTEMS: [System; 4] = [System::Slurm, System::Condor, System::Pbs, System::GridEngine];

fn job() -> Submission {
    Submission { name: "j-1".into(), nodes: 1, cores_per_node: 1, ..Submission::default() }
}

fn states(system: System, output: &str) -> Vec<String> {
    let listed = Queue::new(system).dialect().read_listing(output).unwrap();
    let text = |job: ListedJob| match job.state {
        State::Active => format!("{} {} goes on", job.id, job.name),
        State::Ended(ending) => format!("{} {} {ending}", job.id, job.name),
    };
    listed.into_iter().map(text).collect()
}

fn words(system: System, job: &Submission) -> String {
    let command = Queue::new(system).dialect().submission(job, "s").unwrap();
    command.get_args().map(|word| word.to_str().unwrap()).collect::<Vec<_>>().join("|")
}

#[test]
fn slurm_states_are_understood() {
    for (row, expected) in [
        ("PENDING|Resources", "goes on"),
        ("COMPLETING|None", "goes on"),
        ("FAILED|NonZeroExitCode", "ended"),
        ("CANCELLED|None", "was cancelled"),
        ("TIMEOUT|TimeLimit", "reached its walltime"),
        ("NODE_FAIL|NodeDown", "lost its node"),
        ("OUT_OF_MEMORY|OutOfMemory", "ran out of memory"),
        ("PREEMPTED|None", "was preempted"),
        ("PENDING|QOSMaxJobsPerUserLimit", "goes on"),
        ("PENDING|AssocMaxJobsLimit", "goes on"),
        ("PENDING|QOSMaxCpuPerJobLimit", "was held (QOSMaxCpuPerJobLimit)"),
        ("PENDING|AssocMaxMemPerNode", "was held (AssocMaxMemPerNode)"),
        ("PENDING|QOSMinCpuNotSatisfied", "was held (QOSMinCpuNotSatisfied)"),
        ("PENDING|DependencyNeverSatisfied", "was held (DependencyNeverSatisfied)"),
        ("PENDING|JobHeldAdmin", "was held (JobHeldAdmin)"),
        ("PENDING|PartitionTimeLimit", "was held (PartitionTimeLimit)"),
    ] {
        assert_eq!(states(System::Slurm, &format!("7|{row}|a|b\n")), [format!("7 a|b {expected}")]);
    }
}

#[test]
fn condor_states_are_understood() {
    for (status, code, reason, expected) in [
        (1, "undefined", "undefined", "goes on"),
        (3, "undefined", "undefined", "was cancelled"),
        (4, "undefined", "undefined", "ended"),
        (5, "34", "Job has gone over memory limit", "ran out of memory"),
        (5, "47", "The job exceeded allowed execute duration", "reached its walltime"),
        (5, "13", "Transfer failed", "was held (Transfer failed)"),
    ] {
        let row = format!("7\t{status}\t{code}\ta\t{reason}\n");
        assert_eq!(states(System::Condor, &row), [format!("7 a {expected}")]);
    }
}

#[test]
fn pbs_states_are_understood() {
    for (fields, expected) in [
        ("job_state = Q", "goes on"),
        ("job_state = E\n    Exit_status = 0", "goes on"),
        ("job_state = F\n    Exit_status = 0", "ended"),
        ("job_state = F", "was cancelled"),
        ("job_state = C\n    exit_status = 271", "was cancelled"),
        ("job_state = F\n    Exit_status = -29", "reached its walltime"),
        ("job_state = C\n    exit_status = -11", "reached its walltime"),
        ("job_state = F\n    Exit_status = -27", "ran out of memory"),
        ("job_state = F\n    Exit_status = -20", "lost its node"),
        (
            "job_state = H\n    comment = too many fai\n\tled attempts",
            "was held (too many failed attempts)",
        ),
    ] {
        let block = format!("Job Id: 7.head\n    Job_Name = a\n    {fields}\n\n");
        assert_eq!(states(System::Pbs, &block), [format!("7.head a {expected}")]);
    }
}

#[test]
fn grid_engine_states_are_understood() {
    for (code, expected) in
        [("qw", "goes on"), ("dr", "was cancelled"), ("Eqw", "was held (its state is Eqw)")]
    {
        let xml = format!(
            "<job_info><job_list><JB_job_number>7</JB_job_number><JB_name>a</JB_name>\
             <state>{code}</state></job_list></job_info>"
        );
        assert_eq!(states(System::GridEngine, &xml), [format!("7 a {expected}")]);
    }
    let account = "=====\njobname      a\njobnumber    7\nfailed       37  : qmaster enforced h_rt";
    let listed = grid_engine::GridEngine.read_history(account);
    assert_eq!(listed[0].state, State::Ended(Ending::TimedOut));
}

#[test]
fn each_setting_is_one_argument() {
    let job = Submission {
        nodes: 2,
        cores_per_node: 4,
        walltime: Some(Duration::from_secs(3700)),
        queue: Some("a b; c".into()),
        options: [("pe".into(), "mpi".into())].into(),
        ..job()
    };
    let slurm = "--nodes=2|--ntasks-per-node=4|--time=01:01:40|--partition=a b; c|--pe=mpi|";
    assert!(words(System::Slurm, &job).starts_with(slurm));
    let pbs = "-l|nodes=2:ppn=4|-l|walltime=01:01:40|-l|pe=mpi|-q|a b; c|s";
    assert!(words(System::Pbs, &job).ends_with(pbs));
    assert!(words(System::GridEngine, &job).ends_with("-pe|mpi|8|-l|h_rt=01:01:40|-q|a b; c|s"));
}

#[test]
fn a_place_goes_to_pbs_beside_a_select() {
    let options = [("place".into(), "excl".into())].into();
    let job = Submission { nodes: 2, cores_per_node: 4, options, ..job() };
    assert!(words(System::Pbs, &job).ends_with("-l|select=2:ncpus=4:mpiprocs=4|-l|place=excl|s"));
}

#[test]
fn an_id_keeps_its_cluster() {
    assert_eq!(slurm::Slurm.id_in("sbatch: a notice\n7;other\n"), Some("7;other"));
}

#[test]
fn a_setting_cannot_add_a_line_or_a_macro() {
    for (key, value) in [("a", "b\nqueue 9"), ("a", "b\\"), ("a = b\nc", ""), ("include :", "x")] {
        let job = Submission { options: [(key.into(), value.into())].into(), ..job() };
        for system in SYSTEMS {
            assert!(Queue::new(system).submit(&job).unwrap_err().to_string().contains("cannot be"));
        }
    }
    let job = Submission { project: Some("\" $ENV(HOME)".into()), ..job() };
    let text = condor::description(&job, "s").unwrap();
    assert!(text.contains("+ProjectName = \"\\\" $(DOLLAR)ENV(HOME)\"\n"), "{text}");
}

#[test]
fn a_command_that_hangs_is_given_up() {
    let queue = Queue { time_limit: Duration::from_millis(20), ..Queue::new(System::Slurm) };
    assert!(
        queue
            .output(Command::new("sleep").arg("600"))
            .unwrap_err()
            .to_string()
            .contains("no answer")
    );
}

#[test]
fn partitions_and_grid_sites_are_summed_up() {
    let rows =
        "a*|up|1-02:00:00|3|16+\na*|up|1-02:00:00|1|8\nb|down|30:00|1|4\nc|up|infinite|2|4\n";
    let brief =
        |it: Destination| (it.name, it.is_default, it.nodes, it.cores_per_node, it.max_walltime);
    assert_eq!(
        Vec::from_iter(slurm::read_destinations(rows).into_iter().map(brief)),
        [
            ("a".into(), true, 4, 8, Some(Duration::from_secs(93_600))),
            ("c".into(), false, 2, 4, None)
        ]
    );
    let grid = condor::read_destinations("8\tX-CE\tX\n4.0\tX-CE\tX\n1\tundefined\tundefined\n");
    assert_eq!((grid[0].name.as_str(), grid[1].nodes, grid[1].cores_per_node), ("pool", 2, 4));
    assert_eq!(grid[1].requirements.as_deref(), Some("GLIDEIN_ResourceName == \"X-CE\""));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_script_passes_any_word_and_directory_unchanged(word in "[ -.0-~é]{1,12}x") {
        let root = tempfile::tempdir().unwrap();
        let directory = root.path().join(&word);
        fs::create_dir(&directory).unwrap();
        let words = ["printf", "%s", &word].map(String::from).into();
        let script = Submission { directory, words, ..job() }.script(System::Slurm).unwrap();
        let output = Command::new("sh").args(["-c", &script]).output().unwrap();
        prop_assert_eq!(output.stdout, word.as_bytes());
    }

    #[test]
    fn output_without_a_number_holds_no_id(output in "[a-z|\t\n:=<>* -]{0,80}") {
        for dialect in SYSTEMS.map(|system| Queue::new(system).dialect()) {
            prop_assert_eq!(dialect.id_in(&output), None);
            let _ = (dialect.read_listing(&output), dialect.read_history(&output));
        }
        prop_assert!(slurm::read_destinations(&output).is_empty());
    }
}
