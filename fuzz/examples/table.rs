//! The tables and lists that workflows read. Each input is read in every way that a script can.
#![no_main]

use regatta_fuzz::evaluate;
use regatta_swift::{Program, Sources, compile, decode};

const TYPES: &str = "type file; type row { int id; float dose; string name; boolean ok; }";
const USE_ROWS: &str = "foreach r in rows { trace(r.id, r.dose, r.name, r.ok); }";

fn scripts() -> Vec<String> {
    let of_rows = [
        r#"row rows[] = readData("t"); file copy <"c"> = writeData(rows);"#,
        r#"row rows[] = readStructured("t");"#,
    ];
    let others = [
        r#"row one = readData("t"); trace(one.name);"#,
        r#"int numbers[] = readData("t"); trace(numbers);"#,
        r#"string lines[] = readData("t"); trace(lines);"#,
        r#"type pair { file id; file name; } pair p[] <csv_mapper; file="t">; trace(@p[0].id);"#,
        r#"type two { file column1; file column2; }
           two p[] <csv_mapper; file="t", header=false, skip=1, delim=";">; trace(@p[0].column2);"#,
        r#"file listed[] <ext; exec="t">; trace(filenames(listed));"#,
    ];
    let mut scripts = Vec::from(of_rows.map(|script| format!("{TYPES} {script} {USE_ROWS}")));
    scripts.extend(others.map(|script| format!("{TYPES} {script}")));
    let read = r#"file t <"t">; row rows[] = read(t, format="CSV");"#;
    scripts.push(format!(r#"import "stdlib.v2"; {TYPES} {read} {USE_ROWS}"#));
    scripts
}

fn compiled(script: String) -> (Program, Sources) {
    let mut sources = Sources::default();
    let main = sources.add("main.swift", script);
    match compile(&mut sources, main, &mut |_, _| unreachable!("only the library is imported")) {
        Ok(program) => (program, sources),
        Err(errors) => panic!("{}", errors[0].render(&sources)),
    }
}

thread_local! {
    static READERS: Vec<(Program, Sources)> = scripts().into_iter().map(compiled).collect();
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let text = decode(input);
    READERS.with(|readers| {
        for (program, sources) in readers {
            evaluate(program, sources, &text);
        }
    });
});
