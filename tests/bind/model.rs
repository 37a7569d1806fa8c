//! `--check` against the real loaders.

use std::fs;

use regatta_testkit::{Run, need};

use crate::workshop::Workshop;

const FOLDERS: [&str; 4] = ["d0", "d1", "d2", "d3"];

fn search_path(random: &mut fastrand::Rng, is_musl: bool) -> String {
    let mut entries =
        vec!["@/none", "@/d0/", "$ORIGIN", "$ORIGIN/../d1", "${ORIGIN}/../d2", "@/d3"];
    if !is_musl {
        entries.extend(["@/$LIB", "@/${PLATFORM}", "d1"]);
    }
    let mut list: Vec<_> =
        (0..random.usize(..4)).map(|_| random.choice(&entries).unwrap()).copied().collect();
    if random.u8(..4) > 0 {
        list.extend(["@/d0", "@/d1", "@/d2", "@/d3"]);
        random.shuffle(&mut list);
    }
    let tags = if random.bool() { "enable" } else { "disable" };
    if list.is_empty() {
        String::new()
    } else {
        format!("-Wl,--{tags}-new-dtags,-rpath,{}", list.join(":"))
    }
}

/// Builds `bin/app` over a random graph of libraries, with rival copies and decoys.
fn random_graph(shop: &Workshop, random: &mut fastrand::Rng, is_musl: bool) {
    let mut built: Vec<String> = Vec::new();
    let flags = |random: &mut fastrand::Rng, built: &[String]| {
        let needs = built.iter().filter(|_| random.u8(..5) < 2).cloned().collect::<Vec<_>>();
        format!("{} {} -Wl,--allow-shlib-undefined", needs.join(" "), search_path(random, is_musl))
    };
    for number in 0..6 {
        let mut place =
            |sub: &str| format!("{}{sub}/lib{number}.so", random.choice(FOLDERS).unwrap());
        let (path, rival, tuned, decoy) =
            (place(""), place(""), place("/glibc-hwcaps/x86-64-v2"), place(""));
        shop.library(&path, "", &flags(random, &built));
        let mut bytes = shop.bytes(&path);
        match random.u8(..6) {
            0 => shop.library(&rival, "", &flags(random, &built)),
            1 => drop(shop.write(&tuned, bytes)),
            2 if decoy != path && !is_musl => {
                bytes[18] ^= 1; // Another machine.
                shop.write(&decoy, bytes);
            }
            _ => {}
        }
        built.push(path);
    }
    let last = built.pop().unwrap();
    shop.program("bin/app", "int main() {}", &format!("{last} {}", flags(random, &built)));
}

/// The model must match the loader, and binding must change nothing but the lookups.
fn check_random_graphs(compiler: &'static str, seeds: std::ops::Range<u64>) {
    let (is_musl, mut bound) = (compiler == "musl-gcc", 0);
    for seed in seeds.clone() {
        let (shop, mut random) = (Workshop::with(compiler), fastrand::Rng::with_seed(seed));
        random_graph(&shop, &mut random, is_musl);
        let env = if random.u8(..3) == 0 { "LD_LIBRARY_PATH=@/none:@/d2:@/d0" } else { "" };
        let before = shop.observed(env, "bin/app");
        assert_eq!(shop.predicted(env, "bin/app"), before, "seed {seed}");

        let (output, _) = shop.traced(env, "bin/app");
        let what = if is_musl || random.bool() { "." } else { "bin/app" };
        let binding = shop.sh(&format!("env {env} {} bind {what}", shop.binary().display())).run();
        if output.code != 0 {
            binding.exits(1).says("the loader would not find");
            continue;
        }
        bound += 1;
        let after = shop.observed(env, "bin/app");
        assert_eq!(shop.predicted(env, "bin/app"), after, "seed {seed}");
        assert_eq!(after.files(shop.dir()), before.files(shop.dir()), "seed {seed}");
        assert_eq!(shop.traced(env, "bin/app").0.stdout, output.stdout, "seed {seed}");
        assert!(after.failed == 0 || binding.stderr.contains("note:"), "seed {seed}: {binding:?}");
    }
    assert!(bound * 3 > seeds.count(), "too few of the graphs could be loaded");
}

#[test]
fn the_model_matches_glibc_on_random_graphs() {
    need!("gcc", "strace");
    check_random_graphs("gcc", 0..16);
}

#[test]
fn the_model_matches_musl_on_random_graphs() {
    need!("musl-gcc", "strace");
    check_random_graphs("musl-gcc", 100..108);
}

#[test]
#[ignore = "takes minutes; run by `make test-long`"]
fn the_model_matches_both_loaders_on_many_more_graphs() {
    need!("gcc", "musl-gcc", "strace");
    check_random_graphs("gcc", 1000..1120);
    check_random_graphs("musl-gcc", 2000..2040);
}

/// Checks, binds, strips and restores copies of every `step`th dynamic program in `/usr/bin`.
fn check_installed_programs(step: usize) {
    let shop = Workshop::new();
    let entries = fs::read_dir("/usr/bin").unwrap().map(|entry| entry.unwrap().path());
    let mut programs: Vec<_> =
        entries.filter(|path| !path.is_symlink() && path.is_file()).collect();
    programs.sort();
    let listed = |program: &str| {
        let output = shop.sh(&format!("ldd {program}")).run();
        let words = output.stdout.split_whitespace().filter(|word| word.starts_with('/'));
        let paths: Vec<_> = words
            .filter(|word| !word.contains("/ld-linux"))
            .map(std::path::PathBuf::from)
            .collect();
        (output.code == 0 && !paths.is_empty())
            .then_some((paths, output.stdout.contains("not found")))
    };
    let mut checked = 0;
    for program in programs.iter().step_by(step).map(|path| path.to_str().unwrap()) {
        let Some((paths, _)) = listed(program) else { continue };
        assert_eq!(shop.predicted("", program).paths, paths, "{program}");
        let original = fs::read(program).unwrap();
        shop.sh(&format!("install {program} copy")).ok();
        // A copy has another $ORIGIN, and may lose its libraries by that.
        let Some((paths, false)) = listed("./copy") else { continue };
        shop.bind("copy").ok();
        let bound = shop.bytes("copy");
        shop.bind("copy").ok().says("bound 0 files");
        assert!(shop.bytes("copy") == bound, "{program}");
        assert_eq!(shop.sh("strip -o stripped copy").ok().stderr, "", "{program}");
        for file in ["./copy", "./stripped"] {
            assert_eq!(listed(file), Some((paths.clone(), false)), "{program}");
        }
        shop.bind("--undo copy").ok();
        assert!(shop.bytes("copy") == original, "{program}");
        checked += 1;
    }
    println!("{checked} programs");
    assert!(checked > 0);
}

#[test]
fn a_sample_of_installed_programs_is_checked_bound_and_restored() {
    need!("ldd", "strip");
    check_installed_programs(60);
}

#[test]
#[ignore = "takes minutes; run by `make test-long`"]
fn every_installed_program_is_checked_bound_and_restored() {
    need!("ldd", "strip");
    check_installed_programs(1);
}

#[test]
fn check_explains_each_choice_and_fails_when_a_library_is_missing() {
    need!("gcc");
    let shop = Workshop::new();
    shop.store("-Wl,--disable-new-dtags");
    let output = shop.bind("--check store/app/bin/app").ok();
    output.prints("│  └─ libb.so.1 => ").prints("(RPATH of liba.so.1, ").prints("(ld.so.cache");
    fs::remove_dir_all(shop.path("store/b")).unwrap();
    shop.bind("--check store/app/bin/app").run().exits(1).prints("missing: libb.so.1");
    let original = shop.bytes("store/app/bin/app");
    shop.bind("store/app/bin/app").run().exits(1).says("needs libb.so.1");
    assert_eq!(shop.bytes("store/app/bin/app"), original);
}

#[test]
fn neither_check_nor_bind_runs_the_program_or_its_loader() {
    need!("gcc", "strace");
    let shop = Workshop::new();
    shop.store("");
    for words in ["--check store", "store"] {
        let (output, trace) =
            shop.traced("", &format!("-f {} bind {words}", shop.binary().display()));
        output.exits(0);
        assert_eq!(trace.matches("execve(").count(), 1);
    }
}

#[test]
fn a_moved_store_is_reported_stale_and_binding_again_refreshes_it() {
    need!("gcc");
    let shop = Workshop::new();
    shop.library("old/lib/liba.so", "", "");
    shop.program("old/bin/app", "int main() {}", "old/lib/liba.so -Wl,-rpath,@/new/lib:@/old/lib");
    shop.bind("old").ok();
    shop.bind("--check old/bin/app").ok().prints("0 failed lookups; bound\n");
    shop.sh("cp -a old new").ok();
    shop.bind("--check new/bin/app").ok().prints("stale: liba.so is bound to");
    fs::remove_dir_all(shop.path("old")).unwrap();
    shop.bind("--check new/bin/app").run().exits(1).prints("/old/lib/liba.so is gone");
    shop.bind("new").ok();
    shop.sh("new/bin/app").ok();
}
