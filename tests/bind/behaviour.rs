//! What a bound program does.

use regatta_testkit::{Run, need};

use crate::workshop::{Workshop, failed_lookups};

const APP: &str = "store/app/bin/app";
const OUTPUT: &str = "store/b/lib/libb.so.1\nstore/a/lib/liba.so.1\n42\n";

#[track_caller]
fn assert_no_search(shop: &Workshop, words: &str) {
    let (output, trace) = shop.traced("", words);
    assert!(output.exits(0).stdout.starts_with(OUTPUT));
    assert_eq!(failed_lookups(&trace), [""; 0]);
}

#[test]
fn binding_one_program_ends_the_search_and_changes_no_other_file() {
    need!("gcc", "strace");
    let shop = Workshop::new();
    shop.store("");
    let (program, library) = (shop.bytes(APP), shop.bytes("store/a/lib/liba.so.1"));
    shop.bind(&format!("--dry-run {APP}"))
        .ok()
        .prints("  libb.so.1 => /")
        .says("would bind 1 file");
    assert_eq!(shop.bytes(APP), program);
    shop.bind(APP).ok().says(" before, 0 after");
    assert_no_search(&shop, APP);
    assert_eq!(shop.bytes("store/a/lib/liba.so.1"), library);
}

#[test]
fn the_output_of_every_linker_is_bound_stripped_and_restored() {
    need!("gcc", "ld.gold", "ld.lld", "strace", "strip", "readelf");
    let layouts = ["bfd", "gold", "lld", "bfd -Wl,-z,noseparate-code,-z,max-page-size=0x200000"];
    for (linker, pie) in layouts.iter().flat_map(|it| [(it, "-fPIE -pie"), (it, "-no-pie")]) {
        // No extra library, then more than any gap between segments has room for.
        for extra in [0, 24] {
            let shop = Workshop::new();
            shop.store(&format!("-fuse-ld={linker}"));
            let far = format!("store/{}", "x".repeat(200));
            shop.program(&format!("{far}/lib0.so"), "", "-shared");
            let extras: String = (1..=extra).map(|n| format!("-l{n} ")).collect();
            (1..=extra).for_each(|n| {
                drop(shop.write(&format!("{far}/lib{n}.so"), shop.bytes(&format!("{far}/lib0.so"))))
            });
            let main = "int a(); char zeros[9000]; __thread int own; int main() { \
                        for (int i = 0; i < 9000; i++) own += zeros[i]; printf(\"%d\\n\", a() + own); }";
            let path = format!("-Wl,-rpath,@/store/b/lib:@/store/a/lib:@/{far}");
            shop.program(
                APP,
                main,
                &format!("-fuse-ld={linker} {pie} store/a/lib/liba.so.1 -L{far} {extras} {path}"),
            );
            let loads =
                || shop.sh(&format!("readelf -lW {APP}")).ok().stdout.matches(" LOAD ").count();
            let (original, segments) = (shop.bytes(APP), loads());
            shop.bind("store").ok();
            assert_no_search(&shop, APP);
            assert_eq!(loads(), segments);
            assert_eq!(shop.sh(&format!("readelf -aW {APP}")).ok().stderr, "");
            assert_eq!(shop.sh(&format!("strip -o stripped {APP}")).ok().stderr, "");
            shop.sh("strip store/a/lib/liba.so.1").ok();
            assert_no_search(&shop, "./stripped");
            shop.bind("--undo stripped").run().exits(1).says("changed after it was bound");
            shop.bind(&format!("--undo {APP}")).ok();
            assert!(shop.bytes(APP) == original, "{linker} {pie} {extra}");
        }
    }
}

#[test]
fn aarch64_files_are_bound_on_any_machine() {
    let lib = "/usr/aarch64-linux-gnu/lib";
    need!("clang", "ld.lld", "aarch64-linux-gnu-ld", "qemu-aarch64", lib);
    for linker in ["lld", "bfd"] {
        let shop = Workshop::with("clang --target=aarch64-linux-gnu -nostdlib");
        let flags = format!("-fuse-ld={linker} {lib}/libc.so.6 -Wl,-rpath,@/none:@/a:@/b:{lib}");
        shop.library("b/libb.so", "", &flags);
        shop.library("a/liba.so", "", &format!("b/libb.so {flags}"));
        shop.program(
            "app",
            "void exit(int); void _start() { exit(7); }",
            &format!("a/liba.so {flags}"),
        );
        let original = shop.bytes("app");
        shop.bind("app a b").ok().says("bound 3 files");
        assert_eq!(shop.sh("aarch64-linux-gnu-strip -o stripped app").ok().stderr, "");
        for program in ["app", "stripped"] {
            let run =
                shop.sh(&format!("qemu-aarch64 -strace -L {lib}/.. ./{program}")).run().exits(7);
            assert_eq!(run.stdout, "b/libb.so\na/liba.so\n");
            assert!(
                !run.stderr.lines().any(|line| line.contains("openat") && line.contains("errno"))
            );
        }
        shop.bind("--undo app").ok();
        assert!(shop.bytes("app") == original);
    }
}

#[test]
fn on_musl_the_libraries_that_need_binding_too_are_named() {
    need!("musl-gcc", "strace");
    let shop = Workshop::with("musl-gcc");
    shop.store("");
    shop.bind(APP).ok().says("liba.so.1 still searches for libb.so.1");
    shop.bind(&format!("{APP} store/a/lib/liba.so.1")).ok();
    assert_no_search(&shop, APP);
    shop.sh(&format!("{APP} libb.so.1")).ok();
}

#[test]
fn dlopen_by_name_still_works_and_plugins_stop_searching_the_store() {
    need!("gcc", "strace");
    let shop = Workshop::new();
    shop.store("-Wl,--disable-new-dtags");
    shop.library("store/app/lib/libplug.so", "", "");
    shop.library("outside/plugin.so", "", "-lm");
    std::os::unix::fs::symlink("liba.so.1", shop.path("store/a/lib/liba.so")).unwrap();
    shop.bind("store").ok();
    for name in ["libplug.so", "liba.so", "libb.so.1"] {
        shop.sh(&format!("{APP} {name}")).ok();
    }
    let (output, trace) = shop.traced("", &format!("{APP} outside/plugin.so"));
    output.exits(0);
    assert!(!failed_lookups(&trace).iter().any(|line| line.contains("store/b")), "{trace}");

    shop.library("store/b/lib/liblate.so", "", "");
    shop.bind(&format!("--check {APP}")).ok().prints("/store/b/lib left the search path");
    shop.bind("store").ok();
    shop.sh(&format!("{APP} liblate.so")).ok();
}

#[test]
fn a_library_keeps_the_rpath_it_inherited_for_dlopen() {
    need!("gcc");
    for tags in ["disable", "enable"] {
        let shop = Workshop::new();
        shop.library("plugins/libplug.so", "", "");
        shop.library("b/libb.so", "int b() { return !dlopen(\"libplug.so\", 2); }", "");
        let flags = "b/libb.so -Wl,--disable-new-dtags,-rpath,@/b:@/plugins";
        shop.library("a/liba.so", "int b(); int a() { return b(); }", flags);
        let flags = format!("a/liba.so -Wl,--{tags}-new-dtags,-rpath,@/a");
        shop.program("app", "int a(); int main() { return a(); }", &flags);
        shop.bind("app").ok();
        shop.sh("./app").ok().prints("libplug.so");
    }
}

#[test]
fn a_library_is_not_pinned_where_programs_give_it_different_files() {
    need!("gcc");
    let shop = Workshop::new();
    shop.store("");
    shop.library("store/c/lib/libb.so.1", "int b() { return 3; }", "");
    let flags =
        "store/c/lib/libb.so.1 store/a/lib/liba.so.1 -Wl,-rpath,@/store/c/lib:@/store/a/lib";
    shop.program("store/other", "int main() {}", flags);
    let before = shop.sh("store/other").ok().stdout;
    shop.bind("store").ok().says("libb.so.1 is left to the loader");
    assert_eq!(shop.sh("store/other").ok().stdout, before);
    assert_eq!(shop.sh(APP).ok().stdout, OUTPUT);
}

#[test]
fn drivers_stubs_and_exclusions_are_left_to_the_loader() {
    need!("gcc");
    let shop = Workshop::new();
    let names = ["libcuda.so.1", "libblas.so", "libmine.so.2"];
    let built = ["lib/libcuda.so.1", "stubs/libblas.so", "lib/libmine.so.2"];
    built.iter().for_each(|path| shop.library(path, "", ""));
    names.iter().for_each(|name| shop.library(&format!("node/{name}"), "", ""));
    shop.program("app", "int main() {}", &format!("{} -Wl,-rpath,@/lib:@/stubs", built.join(" ")));
    std::fs::remove_file(shop.path(built[0])).unwrap(); // A login node has no driver.
    shop.bind("--exclude libmine app")
        .ok()
        .says("GPU driver")
        .says("a stub")
        .says("it is excluded");
    shop.bind("app").ok().says("bound 0 files");
    let output = shop.sh("./app").env("LD_LIBRARY_PATH", shop.path("node")).ok();
    assert_eq!(output.stdout.matches("node/").count(), 3);
}

#[test]
fn choices_that_depend_on_this_shell_or_processor_are_pointed_out() {
    need!("gcc");
    let shop = Workshop::new();
    shop.library("module/liba.so", "", "");
    shop.program("app", "int main() {}", "module/liba.so");
    let with_module = |words| shop.bind(words).env("LD_LIBRARY_PATH", "module").ok();
    with_module("app").says("/module/liba.so was chosen by the current LD_LIBRARY_PATH");
    shop.bind("app").ok().says("bound 0 files");
    shop.sh("./app").ok();
    if cfg!(target_arch = "x86_64") {
        shop.library("module/glibc-hwcaps/x86-64-v2/liba.so", "", "");
        with_module("app").says("comes from a CPU-specific folder");
    }
}

#[test]
fn replace_swaps_a_library_and_preload_still_wins() {
    need!("gcc");
    let shop = Workshop::new();
    shop.store("");
    let original = shop.bytes(APP);
    shop.library("new/libb.so.1", "int b() { return 5; }", "");
    shop.library("preload/libp.so", "int b() { return 9; }", "");
    shop.bind(&format!("--replace libb.so.1=new/libb.so.1 {APP}")).ok();
    shop.bind(APP).ok().says("bound 0 files");
    assert_eq!(shop.sh(APP).ok().stdout, "new/libb.so.1\nstore/a/lib/liba.so.1\n45\n");
    shop.sh(APP).env("LD_PRELOAD", shop.path("preload/libp.so")).ok().prints("49");
    shop.bind(&format!("--undo {APP}")).ok();
    assert_eq!(shop.bytes(APP), original);

    shop.bind("store").ok();
    shop.bind(&format!("--replace libb.so.1=new/libb.so.1 {APP}")).ok().says("still loads");
    shop.sh(APP).ok().prints("45");
    shop.bind("--replace libb.so.1=new/libb.so.1 store").ok();
    assert_eq!(shop.sh(APP).ok().stdout, "new/libb.so.1\nstore/a/lib/liba.so.1\n45\n");
}

#[test]
fn replace_refuses_a_library_that_lacks_what_is_needed() {
    need!("gcc");
    let shop = Workshop::new();
    shop.write("v1", "V1 { global: f; };");
    shop.write("v2", "V2 { global: f; };");
    shop.library("old/liba.so", "int f() {} int g() {} int n;", "-Wl,--version-script,v1");
    let main = "int f(), g(); extern int n; int main() { return f() + g() + n; }";
    shop.program("app", main, "old/liba.so -Wl,-rpath,@/old");
    let original = shop.bytes("app");
    for (source, script, lack) in [
        ("int f() {} int g() {} int n;", "v2", "lack version V1, f@V1"),
        ("int f() {} int n;", "v1", "lack g"),
        ("int f() {} int g() {}", "v1", "lack n"),
    ] {
        shop.library("new/liba.so", source, &format!("-Wl,--version-script,{script}"));
        shop.bind("--replace liba.so=new/liba.so app").run().exits(1).says(lack);
    }
    shop.bind("--replace libz.so=old/liba.so app")
        .run()
        .exits(1)
        .says("needs a library named libz.so");
    shop.bind("--replace liba.so=v1 app").run().exits(1).says("v1: not an ELF file");
    shop.bind("--replace liba.so app").run().exits(2);
    assert_eq!(shop.bytes("app"), original);
}

#[test]
fn what_links_against_a_library_named_by_its_path_is_born_bound() {
    need!("gcc", "strace");
    let shop = Workshop::new();
    shop.store("");
    let original = shop.bytes("store/b/lib/libb.so.1");
    for prefix in ["store/b", "store/a"] {
        shop.bind(&format!("--soname {prefix}")).ok();
    }
    shop.program(
        "later",
        "int a(); int main() { printf(\"%d\\n\", a()); }",
        "store/a/lib/liba.so.1",
    );
    assert_no_search(&shop, "./later");
    shop.bind("store").ok();
    assert_no_search(&shop, APP);
    shop.sh(&format!("{APP} libb.so.1")).ok();
    shop.bind("--undo store").ok();
    assert_eq!(shop.bytes("store/b/lib/libb.so.1"), original);
}

#[test]
fn large_zero_filled_data_stays_out_of_the_file() {
    need!("gcc");
    let shop = Workshop::new();
    shop.store("");
    let main = "char grid[1 << 30]; int main() { return grid[1 << 29]; }";
    shop.program("app", main, "store/a/lib/liba.so.1 -Wl,-rpath,@/store/a/lib");
    shop.bind("app").ok();
    assert!(shop.bytes("app").len() < 100_000);
    shop.sh("./app").ok();
}

#[test]
fn a_copy_of_a_bound_environment_loads_its_own_libraries() {
    need!("gcc", "strace");
    let shop = Workshop::new();
    shop.write("versions", "A_1 { global: a; };");
    let inner = |top: &str, value: u32| {
        shop.library(
            &format!("{top}/lib/deep/libb.so.1"),
            &format!("int b() {{ return {value}; }}"),
            "",
        );
    };
    inner("env", 1);
    let flags = "env/lib/deep/libb.so.1 -Wl,-rpath,$ORIGIN/deep,--version-script,versions";
    shop.library("env/lib/liba.so.1", "int b(); int a() { return b(); }", flags);
    let main = "int a(); int main() { printf(\"got %d\\n\", a()); }";
    shop.program("env/bin/app", main, "env/lib/liba.so.1 -Wl,-rpath,@/none:$ORIGIN/../lib");
    shop.bind("env").ok().says("bound 3 files");
    shop.sh("cp -a env copy").ok();
    shop.bind("--check copy/bin/app").ok().prints("0 failed lookups; bound\n");
    inner("copy", 2);
    shop.sh("env/bin/app").ok().prints("got 1");
    shop.sh("copy/bin/app").ok().prints("got 2");
    assert_eq!(shop.observed("", "copy/bin/app").failed, 0);
}

#[test]
fn dlopen_by_a_full_file_name_still_works() {
    need!("gcc");
    let opens = "int opens() { return !!dlopen(\"libsail.so.1.2.13\", 2); }";
    for (in_program, in_library) in [(opens, ""), ("int opens();", opens)] {
        let shop = Workshop::new();
        shop.program("store/sail/libsail.so.1.2.13", "", "-shared -Wl,-soname,libsail.so.1");
        shop.sh("ln -s libsail.so.1.2.13 store/sail/libsail.so.1").ok();
        shop.library("store/mast/libmast.so.1", in_library, "");
        let flags = "store/sail/libsail.so.1 store/mast/libmast.so.1 \
                     -Wl,--disable-new-dtags,-rpath,@/store/sail:@/store/mast";
        shop.program(
            "store/app",
            &format!("{in_program} int main() {{ return !opens(); }}"),
            flags,
        );
        shop.sh("store/app").ok();
        shop.bind("store --dry-run").ok().prints(&shop.fill("no longer searched: @/store/mast"));
        shop.bind("store").ok();
        shop.sh("store/app").ok();
    }
}

#[test]
fn a_folder_with_libraries_for_other_processors_stays_on_the_search_path() {
    need!("gcc");
    let shop = Workshop::new();
    shop.store("");
    shop.library("store/b/lib/xeon_phi/libother.so", "", "");
    let plan = shop.bind("store --dry-run").ok();
    assert!(!plan.stdout.contains(&shop.fill("no longer searched: @/store/b/lib")));
    plan.prints(&shop.fill("no longer searched: @/store/a/lib"));
}

#[test]
fn a_library_keeps_the_soname_by_which_a_plugin_gets_it() {
    need!("gcc");
    let shop = Workshop::new();
    shop.store("");
    shop.library(
        "store/plugin.so",
        "int b(); int plugin() { return b(); }",
        "store/b/lib/libb.so.1",
    );
    shop.bind("--soname store").ok().says("libb.so.1 keeps its soname");
    shop.sh("store/app/bin/app @/store/plugin.so").ok();
}

#[test]
fn a_program_that_patchelf_has_grown_twice_is_bound_and_restored() {
    need!("gcc", "patchelf");
    let shop = Workshop::new();
    shop.store("");
    let main = "int a(); int main() { printf(\"%d\\n\", a()); }";
    let flags = "-no-pie store/a/lib/liba.so.1 -Wl,-rpath-link,store/b/lib";
    shop.program("store/app/bin/app", main, flags);
    for count in [10, 300] {
        let folders = String::from_iter((0..count).map(|it| format!("/nowhere/prefix-{it}/lib:")));
        shop.sh(&format!("patchelf --set-rpath {folders}@/store/a/lib store/app/bin/app")).ok();
    }
    let original = shop.bytes("store/app/bin/app");
    shop.bind("store/app/bin/app").ok().says("bound 1 file");
    shop.sh("store/app/bin/app").ok().prints("42");
    shop.bind("--undo store/app/bin/app").ok();
    assert!(shop.bytes("store/app/bin/app") == original);
}
