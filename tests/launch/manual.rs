//! The manual's commands run, its links lead somewhere, and each command's help has an example.

use std::path::PathBuf;
use std::process::Command;

use regatta_testkit::{Finished, Run, Scratch, Slurm, need, root_dir, scratch};

use crate::pools::Pool;
use crate::programs::{MELT, Mpi};

/// Runs the shell blocks of a page in `shell`, with the scratch folder first on `PATH`.
fn follow(scratch: &Scratch, mut shell: Command, page: &str) -> Finished {
    let text = std::fs::read_to_string(root_dir().join("docs").join(page)).unwrap();
    let blocks = text.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let folders = [scratch.dir(), scratch.binary().parent().unwrap()].map(|dir| dir.display());
    shell.env("PATH", format!("{}:{}:{}", folders[0], folders[1], std::env::var("PATH").unwrap()));
    // Cargo's library path would be searched too.
    shell.env_remove("LD_LIBRARY_PATH").env("CHECKOUT", root_dir()).env("TMPDIR", scratch.dir());
    shell.args(["-ec", &String::from_iter(blocks)]).ok()
}

#[test]
fn the_pages_on_launching_can_be_followed() {
    need!("mpicc.openmpi", "lmp", MELT);
    let scratch = scratch!();
    std::fs::rename(Mpi::Open4.build(&scratch, "world.c"), scratch.path("solver")).unwrap();
    scratch
        .script("ssh", "while [ \"${1#node}\" = \"$1\" ]; do shift; done; shift; eval exec \"$*\"");
    std::fs::copy(MELT, scratch.path("in.melt")).unwrap();
    let _pool = Pool(&scratch, "mine");
    for (page, shown) in [
        ("run.md", "[1,0]<stdout>:size 2 sum 1"),
        ("from-mpirun.md", "size 2 sum 1"),
        ("nodes.md", "node3: 0 of 2 slots busy"),
        ("records.md", "\"exit_code\""),
    ] {
        follow(&scratch, scratch.command("bash"), page).prints(shown);
    }
}

#[test]
fn the_tutorial_goes_round_the_loop() {
    need!(root, "slurmctld", "patchelf", "lmp", MELT);
    let (scratch, slurm) = (scratch!(), Slurm::up(2));
    let mut shell = slurm.command(&scratch, "bash");
    shell.env("OMPI_MCA_btl", "self,vader");
    let done = follow(&scratch, shell, "tutorial.md");
    // Each step's output suggests the next.
    let mut rest = done.stderr.as_str();
    for next in
        ["regatta bind ", "--against", "--trace", "regatta predict", "regatta flow", "regatta why"]
    {
        rest = rest.split_once(next).unwrap_or_else(|| panic!("no {next} in\n{}", done.stderr)).1;
    }
    assert_eq!(done.stderr.matches("library-search: ").count(), 1, "{}", done.stderr);
    assert_eq!(scratch.read("table.txt").lines().count(), 7);
    done.prints("infiniband-edr").prints("fluid.in").prints("slurm");
}

fn pages() -> Vec<PathBuf> {
    let entries =
        [".", "docs"].into_iter().flat_map(|dir| root_dir().join(dir).read_dir().unwrap());
    let paths = entries.map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "md")).collect()
}

#[test]
fn every_link_leads_somewhere_and_every_page_is_listed() {
    let readme = std::fs::read_to_string(root_dir().join("README.md")).unwrap();
    for page in pages() {
        let name = page.file_name().unwrap().to_str().unwrap();
        assert!(
            name == "README.md" || readme.contains(&format!("{name})")),
            "{name} is not in the README"
        );
        let text = std::fs::read_to_string(&page).unwrap();
        let prose = String::from_iter(text.split('`').step_by(2));
        let links = prose.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("http")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            assert!(target.exists(), "{name}: {link}");
            let headings = std::fs::read_to_string(target).unwrap_or_default();
            let slug = |line: &str| {
                let title = line.strip_prefix('#')?.trim_start_matches(['#', ' ']).to_lowercase();
                Some(
                    title.replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && c != '-', ""),
                )
            };
            let leads =
                anchor.is_empty() || headings.lines().filter_map(slug).any(|slug| slug == anchor);
            assert!(leads, "{name}: {link}");
        }
    }
}

#[test]
fn every_commands_help_has_an_example() {
    let scratch = scratch!();
    let mut unvisited = vec![String::new()];
    while let Some(command) = unvisited.pop() {
        let help = scratch.regatta(&format!("{command} --help")).ok().prints("Example").stdout;
        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
        let names = listed
            .take_while(|line| !line.is_empty())
            .filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
        unvisited.extend(
            names
                .filter(|name| !["", "help"].contains(name))
                .map(|name| format!("{command} {name}")),
        );
    }
}
