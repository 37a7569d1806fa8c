//! Real programs in Spack-like stores.

use std::path::Path;

use regatta_testkit::{Run, need, root_dir};

use crate::workshop::{Workshop, failed_lookups};

fn check_store(program: &str, arguments: &str, kind: &str) {
    need!("patchelf", "strace", program);
    let shop = Workshop::new();
    let rig = root_dir().join("tests/rigs/make-store");
    let copy = shop.sh(&format!("{} {kind} {program} store", rig.display())).ok().stdout;
    let (copy, command) = (copy.trim(), format!("{copy} {arguments}"));
    // Emacs looks for its compiled Lisp beside its own folder.
    for version in Path::new("/usr/lib/emacs").read_dir().into_iter().flatten() {
        let link = Path::new(copy).ancestors().nth(2).unwrap().join("native-lisp");
        let _ = std::os::unix::fs::symlink(version.unwrap().path().join("native-lisp"), link);
    }
    let before = shop.observed("", copy);
    assert_eq!(shop.predicted("", copy), before);
    assert!(before.failed > 100);
    let mappings = || shop.traced("LD_TRACE_LOADED_OBJECTS=1", copy).1.matches("\nmmap(").count();
    let (output, mapped) = (shop.sh(&command).ok().stdout, mappings());

    for what in [copy, "store"] {
        shop.bind(what).ok();
        let after = shop.observed("", copy);
        assert_eq!((&after.paths, after.failed), (&before.paths, 0));
        assert_eq!(shop.predicted("", copy), after);
        assert_eq!(shop.sh(&command).ok().stdout, output);
        assert!(mappings() <= mapped);
    }
    let (_, trace) = shop.traced("", &command);
    let store = shop.fill("@/store");
    let searches = failed_lookups(&trace).into_iter().filter(|line| line.contains(&store));
    assert_eq!(searches.collect::<Vec<_>>(), [""; 0]);
    shop.bind("store").ok().says("bound 0 files");
}

const LAMMPS: &str = "-in /dev/null -log none";

#[test]
fn lammps_and_its_plugins_stop_searching_an_rpath_store() {
    check_store("lmp", LAMMPS, "");
}

#[test]
fn imagemagick_stops_searching_a_runpath_store() {
    check_store("convert-im6", "rose: -resize 4x4 txt:", "--runpath");
}

#[test]
#[ignore = "takes minutes; run by `make test-long`"]
fn the_other_programs_stop_searching_either_kind_of_store() {
    check_store("lmp", LAMMPS, "--runpath");
    check_store("convert-im6", "rose: -resize 4x4 txt:", "");
    for kind in ["", "--runpath"] {
        check_store("emacs-gtk", "--version", kind);
        check_store("gdb", "--version", kind);
    }
}
