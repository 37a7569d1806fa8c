use super::*;

#[track_caller]
fn gives(import: &str, cases: &[(&str, &str)]) {
    cases.iter().for_each(|(call, expected)| {
        prints(&format!("import \"{import}\"; trace({call});"), &[expected])
    });
}

#[test]
fn the_legacy_library() {
    gives(
        "stdlib.v1",
        &[
            (r#"@strcat("a", 1, 2.0, 2.5), toString(2.0)"#, "a122.5, 2.0"),
            (r#"toInt("010") + toInt(2.6), @tofloat("1e2"), pad(4, 7)"#, "12, 100.0, 0007"),
            (
                r#"strcut("run-42.dat", "-(\\d+)"), strstr("héllo", "l"), regexp("a.b.c", "(\\w)\\.", "<$1>")"#,
                "42, 2, <a>b.c",
            ),
            (
                r#"strjoin(strsplit("a,,b,,", ","), "|"), strsplit("a+b", "\\Q+\\E")[1], strcut("x9", "(\\p{Digit})")"#,
                "a||b, b, 9",
            ),
            (
                r#"sprintf("%i%% %f %s %b %q%k", 5, 0.5, "s", true, [[1], [2, 3]], 9)"#,
                "5% 0.5 s true [[1],[2,3]]",
            ),
            (
                r#"format("%05d|%-4s|%.2f|%,d|%e|%x|%1$s", -42, "ab", 0.125, 1234567, 1500.0, 255)"#,
                "-0042|ab  |0.13|1,234,567|1.500000e+03|ff|-42",
            ),
        ],
    );
    fails(r#"trace(strcut("abc", "(z)"));"#, "does not match");
    fails(r#"tracef("%i %i", 1);"#, "no argument left");
    fails(r#"assert(1 > 2, "order");"#, "assert failed: order");
}

#[test]
fn the_second_library() {
    gives(
        "stdlib.v2",
        &[
            (
                "cos(PI), ln(E), pow(2, 10), round(-2.5), toInt(2.5), abs(-3), max(1, 2.5), isNaN(sqrt(-1))",
                "-1.0, 1.0, 1024.0, -2.0, 3, 3, 2.5, true",
            ),
            ("sum([1, 2]), sum([0.5, 1]), avg([1:4]), moment([1, 3], 2, 2.0)", "3, 1.5, 2.5, 1.0"),
            (
                r#"parseInt("ff", base = 16), parseFloat("1e-2"), toUpper(trim(" é ")), substring("héllo", 1, 3), length("é")"#,
                "255, 0.01, É, él, 1",
            ),
            (
                r#"split("a  b c", " ", 2), splitRe("a1b22c", "\\d+")[2], findAllRe("a=1 b=2", "=(.)")"#,
                "{0 = a, 1 = b c}, c, {0 = 1, 1 = 2}",
            ),
            (
                r#"replaceAll("aaa", "a", "b", 1, 2), replaceAllRe("ab", "(?<x>.)", "${x}\\$"), matches("ab", "a|ab"), matches("ab", "a")"#,
                "aba, a$b$, true, false",
            ),
            (
                r#"indexOf("abab", "b", 2), lastIndexOf("abab", "a", -1), lastIndexOf("abab", "a", 1)"#,
                "3, 2, 0",
            ),
            (
                "randomInt(1, 2, 5, 5), randomFloat(1, 2, 0, 1) == randomFloat(1, 2, 0, 1), randomGaussian(1, 2) == randomGaussian(1, 3)",
                "5, true, false",
            ),
        ],
    );
    fails("import \"stdlib.v2\"; assertEqual(1, 2);", "1 is not equal to 2");
    fails("import \"stdlib.v2\"; trace(substring(\"ab\", 5));", "outside a string");
}

#[test]
fn arguments_come_from_the_command_line() {
    let run = |script| {
        let arguments = ["-n=3", "-text=a=b"].map(String::from).into();
        World { settings: Settings { arguments, ..Settings::default() }, ..World::default() }
            .run(script)
    };
    assert_eq!(run(r#"trace(arg("n"), arg("text"), arg("m", "none"));"#).lines(), ["3, a=b, none"]);
    assert_eq!(
        run(r#"trace(args("-n=<int> -text=<string> -k=<int:7> [-v]"));"#).lines(),
        ["{-k = 7, -n = 3, -text = a=b}"]
    );
    assert!(
        run(r#"trace(arg("txet"));"#)
            .errors
            .contains("needs `-txet=VALUE` after its name (`-text` was given)")
    );
}

#[test]
fn tables_read_alike_however_they_were_saved() {
    let script = "type row { string name; float size; } row rows[] = readData(\"t\"); trace(rows);";
    for table in [
        "name size\n\"a \"\"b\" 1.5\nc 2\n",
        "\u{feff}size\tName\r\n\r\n1.5\t\"a \"\"b\"\r\n \"2\"  c \r\n\r\n",
        "\"name\",\"size\",note\n\"a \"\"b\", 1.5,x\nc,2,y",
        "name,note,size\n\"a \"\"b\",,1.5\nc,y,2\n,,\n",
    ] {
        assert_eq!(
            World::with(&[("t", table)]).run(script).lines(),
            ["{0 = {name = a \"b, size = 1.5}, 1 = {name = c, size = 2.0}}"]
        );
    }
    let errors = World::with(&[("t", "name size\na 1\n\nb big\n")]).run(script).errors;
    assert!(errors.contains("cannot read `t`: line 4: expected `float`, found `big`"), "{errors}");
}

#[test]
fn what_is_written_can_be_read_back() {
    let types = "type file; type row { string s; int n; } row a[] = [{s: \"x \\\"y\\\"\", n: 1}, {s: \"\", n: -2}];";
    let same = ["{0 = {s = x \"y\", n = 1}, 1 = {s = , n = -2}}"];
    prints(&format!("{types} row b[] = readData(writeData(a)); trace(b);"), &same);
    for format in ["format = \"FV\"", "format = \"CSV\", options = {\"separator\": \";\"}"] {
        prints(
            &format!(
                "import \"stdlib.v2\"; {types} file f = write(a, {format}); row b[] = read(f, {format}); trace(b);"
            ),
            &same,
        );
    }
    let world = World::with(&[("s", "rows[1].cells[0] = 5\n"), ("n", "\n12\nrest")]);
    let script = "type r { int cells[]; } type m { r rows[]; } m v = readStructured(\"s\"); trace(v.rows[1].cells[0], extractInt(\"n\"), exists(\"z\"));";
    assert_eq!(world.run(script).lines(), ["5, 12, false"]);
}

#[test]
fn the_methods_of_java_that_scripts_call_are_built_in() {
    let script = r#"
        float a = @java("java.lang.Math", "random"); float b = java("java.lang.Math", "random");
        trace(java("java.lang.System", "getProperty", "user.dir"), java("java.lang.System", "getProperty", "x", "y"),
            java("java.lang.System", "getenv", "A"), java("java.lang.Math", "pow", 2, 3), java("java.lang.Math", "max", 1, 2),
            java("java.lang.Integer", "parseInt", "z", 36), a != b && a >= 0 && a < 1);"#;
    let settings = Settings {
        environment: vec![("A".into(), "b".into())],
        properties: vec![("user.dir".into(), "/here".into())],
        ..Settings::default()
    };
    let printed = World { settings, ..World::default() }.run(script).lines();
    assert_eq!(printed, ["/here, y, b, 8.0, 2, 35, true"]);
    fails(r#"trace(java("java.lang.Math", "sqr", 1.0));"#, "did you mean `Math.sqrt`?");
}
