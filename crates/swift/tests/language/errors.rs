use super::*;

#[test]
fn an_error_quotes_the_source_and_suggests() {
    let expected = "error: there is no variable `cuont`\n  ┌─ test.swift:2:7\n  │\n2 │ trace(cuont);\n  │       ^^^^^\n  │\n  = help: did you mean `count`?\n\n";
    assert_eq!(World::default().run("int count = 1;\ntrace(cuont);").errors, expected);
}

#[test]
fn several_errors_are_reported_at_once() {
    assert_eq!(
        World::default()
            .run("int a = ;\nif (true) { int b = (1; }\nfoo bar baz;")
            .errors
            .matches("error:")
            .count(),
        3
    );
    assert_eq!(
        World::default()
            .run("int a = \"x\";\nstrng b;\ntrase(a);")
            .errors
            .matches("error:")
            .count(),
        3
    );
}

#[test]
fn invalid_scripts_say_why() {
    for (script, expected) in [
        ("int a = 1\nint b;", "add `;` after this"),
        ("string s = \"open;", "no closing quote"),
        ("int a = 7 % 2;", "`%%`"),
        ("int a = 4000000000;", "does not fit"),
        ("int a = 1 / 2;", "use `%/`"),
        ("int a; a = 1; a = 2;", "`a` is assigned twice"),
        ("int a; trace(a);", "never assigned"),
        ("int a = 1; if (true) { int a = 2; }", "declared twice"),
        ("int a = 1; f() { trace(a); }", "declare it `global`"),
        ("f(int a) { a = 1; }", "an input of this procedure"),
        ("f(int a = 1) {} f(2);", "passed by name"),
        ("type t { t next; }", "contains itself"),
        ("type p { int size; } p v; v.sise = 1;", "did you mean `size`"),
        ("type a; type b; a x <\"f\">; b y = x;", "expected `b`, found `a`"),
        ("type f; f x <simple_maper; prefix=\"a\">;", "did you mean `simple_mapper`"),
        ("type f; f x <simple_mapper; prefx=\"a\">;", "did you mean `prefix`"),
        ("app (int n) count() { wc; }", "an app cannot return"),
        ("trace(sin(1.0));", "stdlib.v2"),
        ("trace(java(\"java.util.UUID\", \"randomUUID\"));", "has no Java runtime"),
        ("import \"gone\";", "cannot import `gone.swift`"),
    ] {
        fails(script, expected);
    }
}

#[test]
fn failures_at_run_time_say_where_and_with_what() {
    fails("int a[]; foreach i in [1:2] { a[0] = i; }", "`a[0]` is assigned twice");
    fails("int a[] = [1]; foreach i in [4:4] { trace(a[i]); }", "with i = 4");
    fails("int a; if (false) { a = 1; } trace(a);", "`a` is read but never assigned");
    fails("trace(1 %/ 0);", "division by zero");
    fails("foreach i in [1:5:0] {}", "a step of zero");
    fails("int a[] = [1:2000000000];", "write it directly");
}

#[test]
fn a_deadlock_names_its_cycle() {
    fails(
        "trace(a); int a = b + 1; int b = c; int c = a;",
        "deadlock: `b` needs `c` needs `a` needs `b`",
    );
    fails("int a[]; a[0] = length(a);", "deadlock: `a` needs `a`");
    fails(
        "int a[]; iterate i { a[i] = 1; trace(length(a)); } until (i == 2);",
        "waits for its iteration to end",
    );
    fails(
        "type f; f a <single_file_mapper; file=@b>; f b <single_file_mapper; file=@a>;",
        "the mapping of a",
    );
}

#[test]
fn nesting_has_a_limit_and_length_has_none() {
    let many = |text: &str| text.repeat(50_000);
    for script in [
        format!("int a = {}1;", many("(")),
        format!("int a = {}1;", many("-")),
        format!("trace({});", many("[")),
        format!("trace({});", many("f(")),
        format!("trace(a{});", many(".b")),
        format!("int a{};", many("[]")),
        many("if (true) {"),
    ] {
        fails(&script, "levels deep");
    }
    fails(
        &(0..200).map(|n| format!("type t{n} {{ t{} a, b; }}", n + 1)).collect::<String>(),
        "nests more than",
    );
    prints(&format!("trace({}0);", "1 + ".repeat(5000)), &["5000"]);
    prints(&format!("{} {{ trace(1); }}", "if (false) {} else ".repeat(2000)), &["1"]);
    prints(&format!("trace({}1{});", "toInt(\"\" + ".repeat(45), ")".repeat(45)), &["1"]);
    prints(&format!("{} trace(1); {}", "if (true) {".repeat(95), "}".repeat(95)), &["1"]);
}

#[test]
fn damaged_scripts_never_panic() {
    let script = r#"type file ; type s { int n ; file f [ ] ; } global int g = 2 ;
        app ( file o ) e ( string t , int k = 1 ) { echo t k g stdout = @ o ; }
        ( s r , int m ) p ( int n ) { r . n = n ; foreach i , j in [ 1 : n ] { r . f [ j ] = e ( "é" + i ) ; } m = length ( r . f ) ; }
        s v < simple_mapper ; prefix = "v" > ; int w [ auto ] ; ( v , int m ) = p ( 2 ) ; w << m ; s u [ ] = [ v , { n : 1 , f : [ ] } ] ;
        file c [ ] < structured_regexp_mapper ; source = v . f , match = "(.*)" , transform = "c\\1" > = v . f ;
        switch ( m ) { case 2 : trace ( filenames ( c ) , u . n ) ; default : int d = readData ( writeData ( m ) ) ; }
        if ( m > 1 && true ) { tracef ( "%q %s" , w , strcut ( "ab" , "(b)" ) ) ; } else { }"#;
    assert_eq!(World::default().run(script).lines().len(), 2);
    let words: Vec<&str> = script.split_whitespace().collect();
    let is_word = |word: &str| word.starts_with(char::is_alphanumeric);
    for seed in 0..3000 {
        let (mut random, mut damaged) = (fastrand::Rng::with_seed(seed), words.clone());
        let at = random.usize(..words.len());
        match seed % 4 {
            0 => drop(damaged.drain(at..(at + random.usize(1..4)).min(words.len()))),
            _ => {
                damaged[at] = random
                    .choice(
                        words
                            .iter()
                            .filter(|other| is_word(other) == is_word(words[at]))
                            .collect::<Vec<_>>(),
                    )
                    .unwrap()
            }
        }
        let world = World { seed, ..World::default() }.run(&damaged.join(" "));
        assert!(world.errors.is_empty() || world.errors.starts_with("error: "), "seed {seed}");
    }
}
