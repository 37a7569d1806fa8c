//! `--python`: the same modules, without the scan.

use regatta_testkit::{Run, need};

use crate::workshop::Workshop;

const PYTHON: &str = "/usr/bin/python3";

fn prefixes(shop: &Workshop, count: usize) -> String {
    let paths = (0..count).map(|n| {
        shop.write(&format!("p{n}/only{n}.py"), "");
        shop.fill(&format!("@/p{n}"))
    });
    paths.collect::<Vec<_>>().join(":")
}

/// The `PYTHONPATH` that a shell has after evaluating what `--python` prints.
fn index(shop: &Workshop, pythonpath: &str) -> String {
    let mut bind = shop.bind(&format!("--python {PYTHON}"));
    let line =
        bind.env("PYTHONPATH", pythonpath).env("PYTHONUSERBASE", shop.path("user")).ok().stdout;
    shop.command("sh").args(["-c", &format!("{line} printf %s \"$PYTHONPATH\"")]).ok().stdout
}

fn python(shop: &Workshop, pythonpath: &str, code: &str) -> String {
    let mut python = shop.command(PYTHON);
    python.env("PYTHONPATH", pythonpath).env("PYTHONUSERBASE", shop.path("user"));
    let output = python.args(["-B", "-c", code]).ok();
    assert_eq!(output.stderr, "");
    output.stdout
}

#[test]
fn the_index_imports_the_same_modules() {
    need!(PYTHON);
    let shop = Workshop::new();
    let path = prefixes(&shop, 6) + &shop.fill(":@/it's \"odd\" é:relative:@/missing:@/p1/");
    for file in ["p1/twice.py", "p3/twice.py", "p0/space/a.py", "p4/space/b.py", "p2/colorsys.py"] {
        shop.write(file, "");
    }
    for file in ["it's \"odd\" é/odd.py", "relative/near.py", "extra/by_pth.py"] {
        shop.write(file, "");
    }
    shop.write("p5/demo-1.5.dist-info/METADATA", "Name: demo\nVersion: 1.5\n");
    shop.write("p3/sitecustomize.py", "print('their hook')");
    let site = python(&shop, "", "import site; print(site.getusersitepackages(), end='')");
    shop.write(&format!("{site}/more.pth"), shop.fill("@/extra\nimport only4\n"));
    let code = "import sys, pkgutil, importlib.metadata as m
import twice, space.a, space.b, colorsys, odd, near, by_pth, sitecustomize
print(sys.path, list(space.__path__), m.version('demo'), 'only4' in sys.modules)
print([x.__file__ for x in (twice, colorsys, odd, near, by_pth, sitecustomize)])
print([x.name for x in pkgutil.iter_modules() if x.name.startswith('only')])";
    let indexed = index(&shop, &path);
    assert_eq!(python(&shop, &indexed, code), python(&shop, &path, code));
    assert_eq!(index(&shop, &indexed), indexed);
}

#[test]
fn a_folder_that_has_changed_is_searched_as_usual() {
    need!(PYTHON);
    let shop = Workshop::new();
    let indexed = index(&shop, &(prefixes(&shop, 3) + &shop.fill(":@/later")));
    shop.write("p0/only2.py", "print('shadow')");
    shop.write("later/fresh.py", "print('fresh')");
    std::fs::remove_file(shop.path("p1/only1.py")).unwrap();
    let code = "import only2, fresh, importlib.util as u, importlib
print(u.find_spec('only1'))
open('p2/made.py', 'w').close(); importlib.invalidate_caches(); import made";
    assert_eq!(python(&shop, &indexed, code), "shadow\nfresh\nNone\n");
}

#[test]
fn with_100_prefixes_numpy_needs_a_fifth_of_the_calls() {
    need!("strace", "/usr/lib/python3/dist-packages/numpy");
    let shop = Workshop::new();
    let path = prefixes(&shop, 100);
    shop.write("main.py", "import numpy");
    let calls = |path: &str| {
        let words = format!("-e trace=%file,getdents64 {PYTHON} main.py");
        let (output, trace) = shop.traced(&format!("PYTHONPATH={path}"), &words);
        output.exits(0);
        trace.lines().count()
    };
    let (before, after) = (calls(&path), calls(&index(&shop, &path)));
    assert!(after * 5 <= before, "{before} calls became {after}");
}

#[test]
fn what_is_not_python_is_refused() {
    Workshop::new().bind("--python true").run().exits(1).says("true: did not answer as Python 3");
}

#[test]
fn where_times_are_whole_seconds_a_module_that_is_added_at_once_is_found() {
    need!("/usr/bin/python3");
    let shop = Workshop::new();
    let round_time = || shop.sh("sh -c").arg("touch -d @$(date +%s) site").ok();
    shop.write("site/early.py", "");
    round_time();
    let indexed = index(&shop, &shop.fill("@/site"));
    shop.write("site/late.py", "print('found')");
    round_time();
    assert_eq!(python(&shop, &indexed, "import early, late").trim(), "found");
}
