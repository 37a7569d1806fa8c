//! Nothing is lost, whatever the file.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use regatta_testkit::{Run, need, root_dir};

use crate::workshop::Workshop;

#[test]
fn mode_owner_and_attributes_survive() {
    need!(root, "gcc", "setfattr");
    let shop = Workshop::new();
    shop.program("app", "int main() {}", "");
    for words in ["chown 12:34 app", "setfattr -n user.origin -v store app", "chmod 551 app"] {
        shop.sh(words).ok();
    }
    for words in ["app", "--undo app"] {
        shop.bind(words).ok().says(" 1 file");
        let metadata = fs::metadata(shop.path("app")).unwrap();
        assert_eq!((metadata.uid(), metadata.gid(), metadata.mode() & 0o7777), (12, 34, 0o551));
        shop.sh("getfattr -d app").ok().prints("user.origin=\"store\"");
    }
}

#[test]
fn a_running_program_is_unharmed() {
    need!("gcc");
    let shop = Workshop::new();
    shop.store("");
    let main = "int a(); int main() { write(1, \"up\", 2); getchar(); return a(); }";
    shop.program("store/waits", main, "store/a/lib/liba.so.1 -Wl,-rpath,@/store/a/lib");
    let mut running = shop.sh("store/waits").start_with(Stdio::piped());
    running.wait_for("up");
    shop.bind("store").ok().says("bound 4 files");
    drop(running.child.stdin.take());
    running.wait().exits(42);
}

#[test]
fn a_write_that_is_cut_short_leaves_the_file_and_no_litter() {
    need!("gcc", "prlimit");
    let shop = Workshop::new();
    shop.program("bin/app", "int main() {}", "");
    let original = shop.bytes("bin/app");
    let limited = format!("prlimit --core=0 --fsize=4096 {} bind bin/app", shop.binary().display());
    assert_ne!(shop.sh(&limited).run().code, 0);
    assert_eq!(shop.bytes("bin/app"), original);
    assert_eq!(fs::read_dir(shop.path("bin")).unwrap().count(), 1);
}

#[test]
fn what_cannot_be_bound_is_refused_by_name() {
    need!("gcc");
    let shop = Workshop::new();
    shop.program("app", "int main() {}", "");
    shop.program("odd/static", "int main() {}", "-static");
    shop.program("odd/static-pie", "int main() {}", "-static-pie");
    shop.program("odd/object", "", "-c");
    shop.script("odd/script", "true");
    shop.write("odd/empty", "");
    shop.write("odd/packed", [shop.bytes("app"), b"payload".to_vec()].concat());
    shop.write("bad/truncated", &shop.bytes("app")[..5000]);
    for words in ["install -m 4755 app odd/setuid", "cp app odd/linked", "ln odd/linked twin"] {
        shop.sh(words).ok();
    }
    shop.sh("ln -s ../app odd/outside").ok();
    shop.sh("mkfifo odd/fifo").ok();
    let cases = [
        ("odd/static", "statically linked"),
        ("odd/static-pie", "statically linked"),
        ("odd/object", "an ELF file, but neither"),
        ("odd/script", "a script"),
        ("odd/empty", "not an ELF file"),
        ("odd/packed", "cannot be edited: 7 bytes of other data"),
        ("odd/setuid", "is setuid"),
        ("odd/linked", "has 2 hard links"),
        ("bad/truncated", "truncated or damaged"),
    ];
    let contents = || (cases.map(|(file, _)| shop.bytes(file)), shop.bytes("app"));
    let before = contents();
    for (file, why) in cases.iter().chain(&[("odd/fifo", "not an ELF"), ("absent", "No such file")])
    {
        shop.bind(file).run().exits(1).says(&format!("{file}: {why}"));
    }
    shop.bind("odd").ok().says("odd/setuid: is setuid").says("bound 0 files");
    shop.bind("odd").ok().says("skipped 1 with hard links, skipped 2 with a warning");
    shop.bind("bad").run().exits(1).says("bad/truncated");
    assert!(contents() == before);
}

#[test]
fn damaged_files_never_panic_and_any_accepted_edit_can_be_undone() {
    need!("gcc");
    let shop = Workshop::new();
    shop.store("-Wl,-z,noseparate-code");
    let mut samples = vec![shop.bytes("store/app/bin/app"), shop.bytes("store/a/lib/liba.so.1")];
    shop.bind("store").ok();
    samples.push(shop.bytes("store/a/lib/liba.so.1"));
    let (mut random, mut edited) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..3000 {
        let mut bytes = random.choice(&samples).unwrap().clone();
        for _ in 0..random.usize(1..6) {
            let end = if random.bool() { 1600 } else { bytes.len() };
            let at = random.usize(..end - 8) / 4 * 4;
            let value =
                [0, u64::MAX, 1 << random.u32(..64), random.u64(..20_000)][random.usize(..4)];
            let len = [1, 2, 4, 8][random.usize(..4)];
            bytes[at..at + len].copy_from_slice(&value.to_le_bytes()[..len]);
        }
        if random.u8(..8) == 0 {
            bytes.truncate(random.usize(..bytes.len()));
        }
        edited += usize::from(regatta_bind::exercise(&bytes));
    }
    assert!(edited > 300, "only {edited} damaged files reached the editor");
}

#[test]
fn a_file_bound_in_format_1_is_still_undone() {
    let (shop, samples) = (Workshop::new(), root_dir().join("tests/bind/samples"));
    let mut bound = fs::read(samples.join("format-1.bound")).unwrap();
    shop.write("lib.so", &bound);
    shop.bind("--undo lib.so").ok().says("restored 1 file");
    assert_eq!(shop.bytes("lib.so"), fs::read(samples.join("format-1.original")).unwrap());

    let format = bound.len() - 16;
    bound[format] = 2;
    shop.write("lib.so", &bound);
    shop.bind("--undo lib.so").run().exits(1).says("newer regatta (format 2)");
}
