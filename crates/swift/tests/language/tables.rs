//! Tables as people save them.

use super::*;

/// What both readers make of `table`: its cells, or the error.
#[track_caller]
fn read(table: &str) -> String {
    let results = [r#"= readData("t")"#, r#"<csv_mapper; file="t">"#].map(|reader| {
        let script = format!(
            r#"type row {{ string id; string note; string dose; }} row rows[] {reader};
            tracef("%s/%s/%s", strjoin(rows.id, "|"), strjoin(rows.note, "|"), strjoin(rows.dose, "|"));"#
        );
        let world = World::with(&[("t", table)]).run(&script);
        world.printed.concat() + world.errors.lines().next().unwrap_or_default()
    });
    assert_eq!(results[0], results[1], "{table}");
    results[0].clone()
}

#[test]
fn every_form_gives_the_same_columns() {
    for table in [
        "id,note,dose\nA,red raw,\nB,,2\n",
        "id;note;dose\r\nA;red raw;\r\n;;\r\nB;;2",
        "id\tnote\tdose\nA\tred raw\t\nB\t\t2\n",
        "\u{feff}id,note,dose,\nA,red raw,,\nB,,2,\n",
        "id,note,dose\nA,red raw,,\nB,,2,\n",
        ",id,note,dose\n0,A,red raw,\n1,B,,2\n",
        "\tid\tnote\tdose\n0\tA\tred raw\t\n1\tB\t\t2\n",
        "# a 5\" comment\nid,note,dose\n# another, longer\nA,red raw,\n# padded,,\nB,,2\n",
        "#id,note,dose\nA,red raw,\nB,,2\n",
        "sep=;\nDose;ID;Note\n;A;red raw\n2;B;\n",
        "\"id\", \"note\" ,dose\n A , \"red raw\" ,\"\"\nB, ,2\n",
        "id   note\tdose\nA \"red raw\"  \"\"\n# two words\nB\t\t\"\" 2\n",
        "id\t\tnote\t\tdose\nA\t\t\"red raw\"\t\t\"\"\nB\t\"\"\t2\n",
        "id,note,dose,\"a;b\"\nA,red raw,,x;y\nB,,2,\"x\ny\"\n",
    ] {
        assert_eq!(read(table), "A|B/red raw|/|2", "{table}");
    }
}

#[test]
fn what_could_shift_a_column_is_an_error_with_its_line() {
    for (table, expected) in [
        ("id,note,dose\nA,x,1\nB,x,y,2\n", "line 3: expected 3 columns, found 4"),
        ("id,note,dose,\nB,x,y,2\n", "line 2: expected 3 columns, found 4"),
        ("id\tnote\tdose\nA\tred raw\n", "line 2: expected 3 columns, found 2"),
        ("id,note,dose\nA,\"x\ny\",1\nB x 2\n", "line 4: expected 3 columns, found 1"),
        ("\nid,note,dose,note\n", "line 2: the column `note` is named twice"),
        ("id,note,dose\n#B,x,2\n", "line 2: this starts with `#`"),
        ("id,note,dose\nA,x,1\nid,note,dose\n", "line 3: this row repeats the header"),
        ("id,note,dose\nA,x,\"1\nB,y,2\n", "line 2: a quote is not closed"),
        ("id,note,dose\nA,\"x,1\nB,\"y\",2\n", "line 2: `y\"` follows a closing quote"),
        ("id,note,does\n", "line 1: there is no column `dose` (is `does` meant?)"),
    ] {
        assert!(read(table).contains(expected), "{table}: {}", read(table));
    }
}

#[test]
fn random_cells_are_read_as_they_were_written() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let separator = random.choice([",", ";", "\t"]).unwrap();
        let mut table = ["id", "note", "dose"].join(separator) + "\n";
        let mut columns = [Vec::new(), Vec::new(), Vec::new()];
        for _ in 0..random.usize(1..5) {
            let mut row = Vec::new();
            for (at, column) in columns.iter_mut().enumerate() {
                let mut cell = String::from(if at == 0 { "s" } else { "" });
                for _ in 0..random.usize(..4) {
                    cell.extend(random.choice(['a', 'é', ' ', ',', ';', '\t', '"', '#', '\n']));
                }
                let needs_quotes =
                    cell.contains(separator) || cell.contains(['"', '\n']) || cell.trim() != cell;
                let quoted = format!("\"{}\"", cell.replace('"', "\"\""));
                row.push(if needs_quotes || random.bool() { quoted } else { cell.clone() });
                column.push(cell);
            }
            table += &(row.join(separator) + "\n");
        }
        let expected = columns.map(|column| column.join("|")).join("/");
        assert_eq!(read(&table), expected.trim_end_matches('\n'), "{table:?}");
    }
}

#[test]
fn a_list_may_have_comments() {
    let run = |list| World::with(&[("t", list)]).run(r#"string s[] = readData("t"); trace(s);"#);
    assert_eq!(run("# samples\na b\n\n\"#1\"\n").lines(), ["{0 = a b, 1 = #1}"]);
    assert!(run("a\n#b\n").errors.contains("line 2: this starts with `#`"));
}

#[test]
fn rows_behave_as_any_other_elements() {
    let run = |rest: &str| {
        let start = r#"type row { int n; } trace(a[1].n); row a[]; a = readData("t");"#;
        World::with(&[("t", "n\n5\n6\n")]).run(&format!("{start}{rest}"))
    };
    assert_eq!(
        run("row b[] = a; foreach r, i in b { trace(i, r.n); }").lines(),
        ["0, 5", "1, 6", "6"]
    );
    assert_eq!(run("a[a[0].n].n = 7; trace(a.n);").lines(), ["6", "{0 = 5, 1 = 6, 5 = 7}"]);
    assert!(run("a[a[0].n - 5].n = 7;").errors.contains("assigned twice"));
    assert!(run("trace(a[2].n);").errors.contains("`a[2].n` is read but never assigned"));
}

#[test]
fn a_table_past_the_limit_is_refused() {
    let errors =
        World::with(&[("t", &"\n".repeat(10_000_001))]).run(r#"int a[] = readData("t");"#).errors;
    assert!(errors.contains("more than 10000000 lines, which is the limit"), "{errors}");
}

#[test]
fn a_whole_number_may_be_written_with_a_point() {
    let run = |list| World::with(&[("t", list)]).run(r#"int n[] = readData("t"); trace(n);"#);
    assert_eq!(run("3.0\n-4\n").lines(), ["{0 = 3, 1 = -4}"]);
    assert!(run("3.5\n").errors.contains("line 1: expected `int`, found `3.5`"));
}
