use super::*;

/// The names that `declaration` gives its variable `v`.
#[track_caller]
fn names(files: &[(&str, &str)], declaration: &str) -> String {
    let script =
        format!("{APPS} type pair {{ file left; file right; }} {declaration} trace(filename(v));");
    World::with(files).run(&script).lines().concat()
}

#[test]
fn mappers_that_compute_names() {
    for (declaration, expected) in [
        (r#"file v <"a b.txt">;"#, "a b.txt"),
        (r#"file v <SingleFileMapper; file="file://localhost/d/" + 1>;"#, "d/1"),
        (r#"file v[][] <simple_mapper; suffix=".pgm">; v[9][1] = echo("");"#, "0009_0001.pgm"),
        (
            r#"pair v[] <simple_mapper; location="d", prefix="p", padding=1, separator="-">; v[3].left = echo("");"#,
            "d/p3-left d/p3-right",
        ),
        (r#"file v[] <fixed_array_mapper; files="a, b:c d">;"#, "a b c d"),
        (r#"file v[] <array_mapper; files=["x", "y"]>;"#, "x y"),
        (
            r#"file s <"in.gif">; file v <regexp_mapper; source=@s, match="(.*)gif", transform="\\1jpg">;"#,
            "in.jpg",
        ),
        (
            r#"file s[] <array_mapper; files=["1.a", "2.a"]>; file v[] <structured_regexp_mapper; source=s, match="(.)", transform="o\\1">;"#,
            "o1 o2",
        ),
    ] {
        assert_eq!(names(&[], declaration), expected);
    }
    let unique = names(
        &[],
        r#"file v <concurrent_mapper; location="t", prefix="p", suffix=".x"> = echo("");"#,
    );
    assert!(unique.starts_with("t/p") && unique.ends_with(".x") && unique.len() > 20, "{unique}");
}

#[test]
fn mappers_that_look_at_files() {
    let files = [
        ("d/b.txt", ""),
        ("d/a.txt", ""),
        ("d/e/c.txt", ""),
        ("d/n.dat", ""),
        ("p0002_left", ""),
        ("p2_right", ""),
    ];
    assert_eq!(
        names(&files, r#"file v[] <filesys_mapper; location="d", suffix=".txt">;"#),
        "d/a.txt d/b.txt"
    );
    assert_eq!(
        names(&files, r#"file v[] <FilesysMapper; pattern="d/**/?.txt">;"#),
        "d/a.txt d/b.txt d/e/c.txt"
    );
    assert_eq!(names(&files, r#"pair v[] <simple_mapper; prefix="p">;"#), "p0002_left p2_right");
    assert_eq!(
        names(&[("m", "[1].left $*\n\n[1].right b c\n")], r#"pair v[] <ext; exec="m", n=4>;"#),
        "-n 4 b c"
    );
}

#[test]
fn csv_tables_read_alike_however_they_were_saved() {
    for table in [
        "left,right\n\"a,1\",b\n",
        "\u{feff}right\tleft\r\n\r\nb\t\"a,1\"\r\n\r\n",
        "\"left\", \"right\"\n\"a,1\" , \"b\"",
    ] {
        assert_eq!(names(&[("t", table)], r#"pair v[] <csv_mapper; file="t">;"#), "a,1 b");
    }
    let plain = r#"type row { file column1; } row v[] <csv_mapper; file="t", header=false, skip=1, delim=";">;"#;
    assert_eq!(names(&[("t", "title\na b;x\n")], plain), "a b");
}

#[test]
fn a_mapper_can_wait_for_an_app() {
    assert_eq!(
        names(
            &[],
            r#"string name = readData(echo("late")); file v <single_file_mapper; file=name>;"#
        ),
        "late"
    );
}

#[test]
fn assigning_a_file_copies_it_only_to_a_name_of_its_own() {
    let world = World::with(&[("in", "text")])
        .run(&format!("{APPS} file a <\"in\">; file b = a; file c <\"out\"> = b; trace(@b);"));
    assert_eq!((world.files["out"].as_str(), world.files.len()), ("text", 2));
    assert_eq!(world.lines(), ["in"]);
}

#[test]
fn unmapped_files_go_after_their_last_use_and_keep_their_names() {
    let script = format!(
        "{APPS} (file o) make() {{ file t = echo(\"x\"); o = cat([t]); }} file kept <\"kept\"> = make();"
    );
    let (first, edited) =
        (World::default().run(&script), World::default().run(&format!("int added = 1;\n{script}")));
    assert_eq!(first.files.keys().collect::<Vec<_>>(), ["kept"]);
    assert_eq!(first.removed, edited.removed);
    // Restart logs refer to these names, so they must be the same in every release.
    assert_eq!(first.removed, ["_concurrent/t-760de2c73e8f02f3e473d98e"]);
}

#[test]
fn array_mapper_keeps_the_keys_of_its_array() {
    let script = r#"type file; string n[] = {1: "a", 5: "b"}; file f[] <array_mapper; files=n>;
        string[string] m = {"x": "c"}; file[string] g <array_mapper; files=m>; trace(@f[1], @f[5], @g["x"]);"#;
    prints(script, &["a, b, c"]);
    fails(
        r#"type file; file f[] <array_mapper; files={"x": "c"}>;"#,
        "keys of the mapper's `files`",
    );
}

#[test]
fn no_file_is_dropped_silently_for_its_name() {
    let script = r#"type file; file v[] <simple_mapper; prefix="p">; trace(length(v));"#;
    let world = World::with(&[("p1", ""), ("pA", "")]).run(script);
    assert!(world.warnings[0].starts_with("`pA` matches the mapper of `v`, but is left out"));
    let errors = World::with(&[("p1", ""), ("p01", "")]).run(script).errors;
    assert!(errors.contains("`p01` and `p1` would both be the element `[1]`"), "{errors}");
}
