//! `regatta run --profile` for an ordinary user.

use regatta_testkit::{Run, need, scratch};

use crate::rig::{Program, regatta};

#[test]
fn a_profile_has_callers_python_functions_and_the_split_by_rank() {
    need!("mpicc.mpich", "setpriv");
    for compiler in ["mpicc.mpich", ""] {
        let scratch = scratch!();
        let program = Program::build(&scratch, compiler);
        let words =
            format!("run -n 2 --oversubscribe --profile --timeout 5 {} loop", program.command);
        regatta(&scratch, &words).run().exits(124);
        let profile = regatta(&scratch, "report --json -o page.html").ok().json()["profile"].take();
        assert_eq!(profile["ranks"][0]["hottest"], "MPI_Allreduce", "{profile:#}");
        assert!(
            profile["ranks"][1]["hottest"].as_str().unwrap().starts_with("step"),
            "{profile:#}"
        );
        let outermost = if compiler.is_empty() { "&lt;module&gt;" } else { "main" };
        assert!(scratch.read("page.html").contains(&format!("<title>{outermost}: ")));
    }
}
