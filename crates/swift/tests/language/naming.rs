//! Unmapped files that are named after the calls that make them.

use super::*;

fn by_call(script: &str) -> World {
    let settings = Settings { naming: Naming::ByCall, ..Settings::default() };
    World { settings, ..World::default() }.run(&format!("{APPS}{script}"))
}

#[test]
fn a_sample_keeps_its_names_wherever_it_stands() {
    let names = |samples: &str| {
        let body = r#"file f = cat([echo(s)]); file same = echo("each"); trace(s, @f, @same);"#;
        by_call(&format!("foreach s in [{samples}] {{ {body} }}")).lines()
    };
    let (before, after) = (names(r#""a", "b", "c""#), names(r#""a", "new", "c", "b""#));
    assert_eq!(before, after[..3]);
}

#[test]
fn these_names_are_the_same_in_every_release() {
    assert_eq!(
        by_call(r#"file f = cat([echo("x")]); trace(@f);"#).lines(),
        ["_concurrent/cat-000000006a13042c49d3bd07464add35"]
    );
}

#[test]
fn equal_calls_are_separate_tasks() {
    let mut world =
        by_call(r#"foreach i in [1, 1, 1, 2] { file f = echo("x"); file g = echo("x"); }"#);
    world.removed.sort();
    world.removed.dedup();
    assert_eq!((world.commands.len(), world.removed.len()), (8, 8));
}

#[test]
fn a_call_can_be_given_the_name_of_its_own_output() {
    for mapper in ["", r#"<concurrent_mapper; suffix=".x">"#] {
        let script =
            format!("file f {mapper}; f = echo(@f); string s = readData(f); trace(s == @f);");
        assert_eq!(by_call(&script).lines(), ["true"]);
    }
}
