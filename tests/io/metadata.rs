//! The calls that load a metadata server, the mounts that they are charged to, and the filters.

use regatta_testkit::{Run, need, scratch};

use crate::rig::{Cgroup, MIB, Watch, compile};

#[test]
fn counts_go_to_the_mount_that_each_path_really_reaches() {
    need!(root);
    let (scratch, root) = (scratch!(), Cgroup::v2());
    let program = compile(&scratch, "cc", "metadata_calls");
    let watch = Watch::start(&scratch, &root, "");
    std::fs::create_dir(scratch.path("far")).unwrap();
    let script = format!("mount -t tmpfs far-away far; exec {program}");
    root.child("job").shell(&scratch, &["near"], &script).ok();

    let metrics = watch.scrape();
    let far = scratch.path("far");
    let expected = [
        ("opens", 7),
        ("failed_lookups", 10),
        ("readdirs", 2),
        ("renames", 2),
        ("setattrs", 7),
        ("locks", 4),
        ("readlinks", 2),
    ];
    for (name, count) in expected {
        assert_eq!(metrics.io(name, "job", &far), count, "{name}");
    }
    for (name, count) in [("stats", 1), ("write_bytes", MIB), ("dirtied_bytes", 2 * MIB)] {
        assert_eq!(metrics.io(name, "job", scratch.path("near")), count, "{name}");
    }
    assert_eq!(metrics.io("stats", "job", &far), 18);
    let info = format!("mountpoint=\"{}\",fstype=\"tmpfs\",source=\"far-away\"", far.display());
    assert_eq!(metrics.0[&format!("regatta_mount_info{{{info}}}")], 1.0);
}

/// The count that a line of strace's belongs to.
fn kind_of(line: &str) -> Option<&'static str> {
    let (call, arguments) = line.split_once('(')?;
    let starts_with_any = |starts: &[&str]| starts.iter().any(|start| call.starts_with(start));
    let changes =
        ["chmod", "fchmod", "chown", "fchown", "lchown", "utime", "truncate", "ftruncate"];
    let is_lock = arguments.contains("SETLK") || arguments.contains("GETLK");
    match call {
        "getdents64" => Some("readdirs"),
        "flock" => Some("locks"),
        "fcntl" if is_lock => Some("locks"),
        _ if starts_with_any(&["rename"]) => Some("renames"),
        _ if starts_with_any(&["readlink"]) => Some("readlinks"),
        _ if starts_with_any(&changes) => Some("setattrs"),
        _ => None,
    }
}

#[test]
fn each_count_equals_straces_on_rsync_git_find_and_sqlite() {
    need!(root, "strace", "rsync", "git", "sqlite3");
    let (scratch, root) = (scratch!(), Cgroup::v2());
    let prepare = "mkdir -p data/tree traces; cd data/tree; git init -q -b old
        for n in $(seq 20); do mkdir d$n; echo $n > d$n/f; ln -s f d$n/l; done
        commit='git -c user.name=a -c user.email=a@b commit -qm a'
        git add .; $commit; git checkout -qb new; git mv d1 e1; chmod +x d2/f; git add .; $commit";
    scratch.command("sh").args(["-ec", prepare]).ok();
    let watch = Watch::start(&scratch, &root, "");
    let jobs = [
        ("rsync", "rsync -a tree/ copy", "setattrs"),
        ("git", "git -C tree checkout -q old", "renames"),
        ("find", "find tree -printf %l", "readlinks"),
        ("sqlite", "sqlite3 db 'create table t(a)' 'insert into t values (1)' vacuum", "locks"),
    ];
    for (job, command, busiest) in jobs {
        // Only the traced command is in the job: strace itself reads links to name descriptors.
        let cgroup = root.child(job);
        let join = format!("sh -c 'echo $$ > {}/cgroup.procs; exec \"$@\"' sh", cgroup.0.display());
        let script = format!("cd data; strace -ff -y -o ../traces/{job} {join} {command}");
        Cgroup::v2().shell(&scratch, &["data"], &script).ok();
        let traces = scratch.command("sh").args(["-c", &format!("cat traces/{job}.*")]).ok().stdout;
        // Calls on /proc are not counted, but a change through a descriptor's link there is.
        let counted = traces.lines().filter(|line| {
            !line.contains("</proc") && (!line.contains("\"/proc") || line.contains("chmod"))
        });
        let kinds: Vec<_> = counted.filter_map(kind_of).collect();
        assert!(kinds.contains(&busiest), "{job} made no {busiest}");
        let metrics = watch.scrape();
        for kind in ["readdirs", "renames", "setattrs", "locks", "readlinks"] {
            let start = format!("regatta_io_{kind}_total{{job_id=\"{job}\"");
            let on_each_mount = metrics.0.iter().filter(|(series, _)| series.starts_with(&start));
            let ours: f64 = on_each_mount.map(|(_, count)| count).sum();
            let straces = kinds.iter().filter(|&&traced| traced == kind).count();
            assert_eq!(ours as usize, straces, "{kind} of {job}");
        }
    }
}

#[test]
fn filters_keep_the_mounts_of_a_path_or_type_and_their_files() {
    need!(root);
    let (scratch, root) = (scratch!(), Cgroup::v2());
    let flags = format!("--mount {} --fstype RAMFS,lustre", scratch.path("kept").display());
    let watch = Watch::start(&scratch, &root, &flags);
    let script = "mkdir memory; mount -t ramfs none memory
        for folder in kept/inner kept-not memory; do echo 1 > $folder/file; done";
    root.child("job").shell(&scratch, &["kept/inner", "kept-not"], script).ok();

    let top = root.child("viewer").shell(&scratch, &[], "$R top --json").ok().json();
    let names = |list: &str, key: &str| {
        let items = top["jobs"][0][list].as_array().unwrap().iter();
        Vec::from_iter(items.map(|item| std::path::PathBuf::from(item[key].as_str().unwrap())))
    };
    assert_eq!(names("mounts", "mount"), ["kept/inner", "memory"].map(|name| scratch.path(name)));
    assert_eq!(
        names("files", "path"),
        ["kept/inner/file", "memory/file"].map(|name| scratch.path(name))
    );
    assert!(!watch.text().contains("kept-not"));
}
