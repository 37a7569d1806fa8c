use super::*;

#[test]
fn statements_run_when_their_inputs_exist_not_in_order() {
    prints("trace(c); int c = b + 1; int b = a * 2; int a = 20;", &["41"]);
}

#[test]
fn operators_follow_java() {
    prints(
        "trace(1 + 2 * 3 - 4, 7 / 2, -7 %/ 2, -7 %% 2, 2147483647 + 1, -2147483648);",
        &["3, 3.5, -3, -1, -2147483648, -2147483648"],
    );
    prints(
        "trace(1 < 2 == true, !true || 1 >= 1.0 && \"a\" != \"b\", \"n\" + 1 + 2.0, 1 + 2 + \"n\");",
        &["true, true, n12.0, 3n"],
    );
    prints(
        "trace(1.0, 1e10, 1e-5, .5, 1.5e7, 0.0 / 0.0, 1 / 0);",
        &["1.0, 1.0E10, 1.0E-5, 0.5, 1.5E7, NaN, Infinity"],
    );
}

#[test]
fn arrays_are_sparse_keyed_and_nested() {
    prints("int a[]; a[100] = 1; a[-3] = 2; trace(a, length(a));", &["{-3 = 2, 100 = 1}, 2"]);
    prints(
        "int[string] a = {\"x\": 1}; string b[float][boolean]; b[1.5][true] = \"y\"; trace(a[\"x\"], b[1.5][true]);",
        &["1, y"],
    );
    prints(
        "int g[][] = [[1, 2], [3]]; trace(g[1][0], length(g[*]), [0:10:5], [0.0:0.2:0.1], [3:1]);",
        &["3, 2, {0 = 0, 1 = 5, 2 = 10}, {0 = 0.0, 1 = 0.1, 2 = 0.2}, {}"],
    );
    prints(
        "int a[auto], b[auto]; foreach i in [1:3] { a << i; } foreach v, k in a { b[k] = v * v; } trace(strjoin(b, \",\"));",
        &["1,4,9"],
    );
}

#[test]
fn structs_have_literals_columns_and_fields_that_close_separately() {
    let point = "type point { int x, y; } ";
    prints(
        &format!("{point} point p[] = [{{x: 1, y: 2}}, {{y: 4, x: 3}}]; trace(p.y, p[1]);"),
        &["{0 = 2, 1 = 4}, {x = 3, y = 4}"],
    );
    prints(
        "type s { int a[]; int n; } s v; v.n = length(v.a); foreach i in [1:3] { v.a[i] = i; } trace(v.n);",
        &["3"],
    );
}

#[test]
fn procedures_bind_by_position_name_and_default_and_overload() {
    let f = "(int s, int d) f(int a, int b = 10) { s = a + b; d = a - b; } ";
    prints(
        &format!(
            "{f} (int s, int d) = f(1); int x, y; (y = d, x = s) = f(b = 2, a = 5); trace(s, d, x, y);"
        ),
        &["11, -9, 7, 3"],
    );
    prints(
        "(int r) g(int x) { r = 1; } (int r) g(float x) { r = 2; } global int k = 5; (int r) h() { r = k; } trace(g(0), g(0.0), h());",
        &["1, 2, 5"],
    );
}

#[test]
fn each_result_is_released_on_its_own() {
    prints(
        "(int a, int b) f(int x) { a = 1; b = x + 1; } int p, q; (p, q) = f(p); trace(q);",
        &["2"],
    );
    prints(
        "(int r[]) row(int n) { r[0] = n; } int m[][]; m[0] = row(5); m[1] = row(length(m[0])); trace(m[1][0]);",
        &["1"],
    );
}

#[test]
fn recursion_lives_on_the_heap() {
    prints(
        "(int r) fib(int n) { if (n < 2) { r = n; } else { r = fib(n - 1) + fib(n - 2); } } trace(fib(15));",
        &["610"],
    );
    prints(
        "(int r) down(int n) { if (n == 0) { r = 7; } else { foreach i in [1:1] { r = down(n - 1); } } } trace(down(30000));",
        &["7"],
    );
    fails(
        "(int r) f(int n) { r = f(n + 1) + f(n + 1); } trace(f(0));",
        "nested more than 100000 deep",
    );
}

#[test]
fn only_the_chosen_branch_runs() {
    prints(
        "int n = 2; switch (n) { case 1: trace(\"a\"); case 2: trace(\"b\"); break; default: trace(\"c\"); }",
        &["b"],
    );
    prints(
        "(boolean b) loud() { trace(\"called\"); b = true; } if (true) { trace(1); } else if (loud()) { trace(2); }",
        &["1"],
    );
    prints(
        "int a[]; if (false) { a[0] = 1; } foreach i in [1:0] { a[i] = 1; } trace(length(a));",
        &["0"],
    );
}

#[test]
fn iterate_tests_with_the_next_count_and_the_bodys_variables() {
    prints("iterate i { trace(i); } until (i == 3);", &["0", "1", "2"]);
    prints("iterate i { int j = i; trace(i); } until (j == 2);", &["0", "1", "2"]);
}

#[test]
fn a_loop_may_write_the_array_it_walks() {
    let script = format!(
        "{APPS} int a[]; a[0] = 0; foreach v, k in a {{ int n = readData(echo(\"\" + (v + 1))); if (n < 9) {{ a[k + 1] = n; }} }} trace(length(a));"
    );
    prints(&script, &["9"]);
}

#[test]
fn loops_are_lazy_and_their_limit_causes_no_deadlock() {
    let limited = || World {
        settings: Settings { max_iterations: 8, ..Settings::default() },
        ..World::default()
    };
    let world = limited().run(&format!(
        "{APPS} foreach i in [1:30] {{ foreach j in [1:30] {{ file f = echo(\"x\"); }} }}"
    ));
    assert_eq!((world.commands.len(), world.most_pending), (900, 8));
    assert_eq!(
        limited()
            .run("int a[]; a[100] = 0; foreach i in [0:99] { a[i] = a[i + 1] + 1; } trace(a[0]);")
            .lines(),
        ["100"]
    );
}

#[test]
fn the_order_of_answers_changes_nothing() {
    let script = format!(
        "{APPS} file p[auto]; foreach i in [1:6] {{ p << cat([echo(\"a\" + i), echo(\"b\" + i)]); }} app (file o) join(file i[auto]) {{ cat filenames(i); }} file all <\"all\"> = join(p);"
    );
    let run = |seed| {
        let mut world = World { seed, ..World::default() }.run(&script);
        world.commands.sort();
        (world.errors, world.commands, world.files)
    };
    assert_eq!((run(0).0.as_str(), run(0).1.len(), run(0).2.len()), ("", 19, 1));
    (1..30).for_each(|seed| assert_eq!(run(seed), run(0)));
}

#[test]
fn an_app_gets_one_word_for_each_value() {
    let script = "type file; global string g = \"G\"; (file o) old(string s[]) { app { \"my prog\" s 1.5 (1 + 2) g @o; second \"a b\"; } }
                  file o <\"/abs/../o\"> = old([\"x y\", \"\"]);";
    assert_eq!(
        World::default().run(script).commands,
        ["my prog x y||1.5|3|G|__root__/abs/__parent__/o", "second a b"]
    );
}

#[test]
fn externals_order_apps() {
    let script = "app (external e) first() { first; } app second(external e) { second; } second(x); external x = first();";
    assert_eq!(World::default().run(script).commands, ["first ", "second "]);
}

#[test]
fn a_failure_stops_only_what_depends_on_it() {
    let script = format!(
        "{APPS} app (file o) bad() {{ fail; }} file a[] = [echo(\"good\"), bad()]; file b = cat(a); foreach f in a {{ file c = cat([f]); }}"
    );
    let world = World::default().run(&script);
    assert_eq!(
        (world.errors.matches("error").count(), world.commands.len()),
        (1, 2),
        "{}",
        world.errors
    );
}

#[test]
fn imports_are_read_once_and_may_hold_statements() {
    let world = World::with(&[
        ("a.swift", "import \"b\"; trace(\"a\");"),
        ("b.swift", "import \"a\"; (int r) one() { r = 1; }"),
    ]);
    assert_eq!(
        world.run("namespace p \"urn:x\"; import \"a\"; import \"b\"; trace(one());").lines(),
        ["1", "a"]
    );
}
