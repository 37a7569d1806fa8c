//! Random workflows, edited at random and resumed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use fastrand::Rng;

use super::*;

/// Notes its start, and prints its version, its setting and all that it reads.
const STAGE: &str = r#"#!/bin/sh
echo "$1" >> ~/starts
test "$(wc -l < ~/starts)" != "$KILL_AT" || { kill -9 $PPID; exit 1; }
echo "$1 VERSION $SETTING"; shift
for input; do if test -d "$input"; then cat "$input"/*; else cat "$input"; fi; done
"#;

/// One step that every sample goes through.
struct Stage {
    /// The earlier stages whose outputs it reads. With none, it reads the sample.
    inputs: Vec<usize>,
    is_mapped: bool,
    reads_reference: bool,
    version: u32,
    setting: u32,
}

/// Stages for each sample, and a gather of the last one's outputs.
struct Workflow {
    stages: Vec<Stage>,
    /// Each sample's name and contents, in the order of the sheet.
    samples: Vec<(String, u32)>,
    reference: u32,
}

/// Tasks by the names that they note: `STAGE-SAMPLE`, or `gather`.
type Tasks = BTreeSet<String>;

impl Workflow {
    fn random(random: &mut Rng) -> Self {
        let count = random.usize(1..=4);
        let stage = |at: usize| Stage {
            inputs: (0..at).filter(|earlier| earlier + 1 == at || random.bool()).collect(),
            is_mapped: random.bool(),
            reads_reference: random.u8(..3) == 0,
            version: 0,
            setting: 0,
        };
        let stages = (0..count).map(stage).collect();
        // Samples may have equal contents, which must not make one stand for another.
        let samples =
            (0..random.usize(2..5)).map(|at| (format!("s{at}"), random.u32(..2))).collect();
        Self { stages, samples, reference: 0 }
    }

    fn script(&self) -> String {
        let mut apps = String::new();
        let mut body = String::new();
        for (at, stage) in self.stages.iter().enumerate() {
            apps += &format!(
                "app (file o) stage{at}(string s, file i[]) {{ stage{at} \"{at}-\" + s filenames(i) stdout=@o; }}\n"
            );
            let mut inputs: Vec<_> = stage.inputs.iter().map(|it| format!("f{it}")).collect();
            inputs.extend(inputs.is_empty().then(|| "reads".into()));
            inputs.extend(stage.reads_reference.then(|| "reference".into()));
            let mapper = format!("<single_file_mapper; file=\"out/{at}-\" + s>");
            let mapper = if stage.is_mapped { &mapper } else { "" };
            body += &format!("file f{at} {mapper} = stage{at}(s, [{}]);\n", inputs.join(", "));
        }
        format!(
            r#"type file; {apps}
            app (file o) gather(file i[]) {{ "./gather.sh" "gather" filenames(i) stdout=@o; }}
            file reference <"reference">; string sheet[] = readData("sheet"); file last[];
            foreach s, i in sheet {{ file reads <single_file_mapper; file=s + ".fq">; {body} last[i] = f{}; }}
            file all <"out/all"> = gather(last);"#,
            self.stages.len() - 1
        )
    }

    /// The files that the user makes.
    fn files(&self) -> BTreeMap<String, String> {
        let mut files = BTreeMap::from([
            ("main.swift".into(), self.script()),
            ("gather.sh".into(), STAGE.into()),
            ("reference/genes".into(), format!("reference {}\n", self.reference)),
            ("out/notes".into(), "the user's own".into()),
            ("sheet".into(), self.samples.iter().map(|(name, _)| format!("{name}\n")).collect()),
        ]);
        let mut conf = "site.local.maxParallelTasks: 2\n".to_owned();
        for (at, Stage { version, setting, .. }) in self.stages.iter().enumerate() {
            files.insert(format!("stage{at}.sh"), STAGE.replace("VERSION", &version.to_string()));
            conf += &format!(
                "app.stage{at} {{ executable: \"./stage{at}.sh\", env.SETTING: {setting} }}\n"
            );
        }
        files.insert("swift.conf".into(), conf);
        files.extend(
            self.samples.iter().map(|(name, reads)| (format!("{name}.fq"), format!("{reads}\n"))),
        );
        files
    }

    /// Writes the user's files that differ, or all of them if they are to be `touched`.
    fn save(&self, scratch: &Scratch, touched: bool) {
        for (name, text) in self.files() {
            if touched || fs::read_to_string(scratch.path(&name)).ok().as_ref() != Some(&text) {
                let path = scratch.write(&name, text);
                fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o755))
                    .unwrap();
            }
        }
    }

    fn outputs(&self) -> Vec<String> {
        let mapped = (0..self.stages.len()).filter(|at| self.stages[*at].is_mapped);
        let names =
            mapped.flat_map(|at| self.samples.iter().map(move |(name, _)| format!("{at}-{name}")));
        names.chain(["all".into()]).collect()
    }

    /// The tasks from `first_stage` on, of one sample or of all. Each stage reads the one before.
    fn downstream(&self, first_stage: usize, sample: Option<&str>) -> Tasks {
        let names = self.samples.iter().map(|(name, _)| name.as_str());
        let names = names.filter(|name| sample.is_none_or(|only| only == *name));
        let tasks = names.flat_map(|name| {
            (first_stage..self.stages.len()).map(move |at| format!("{at}-{name}"))
        });
        tasks.chain(["gather".into()]).collect()
    }

    /// Makes one edit, and gives the tasks that have to run because of it.
    fn edit(&mut self, scratch: &Scratch, random: &mut Rng, round: u32) -> Tasks {
        let position = random.usize(..self.samples.len());
        let stage = random.usize(..self.stages.len());
        let fresh = 10 + round;
        let kind = random.u8(..10);
        let expected = match kind {
            0 => {
                self.samples[position].1 = fresh;
                self.downstream(0, Some(&self.samples[position].0))
            }
            1 => {
                self.samples.insert(position, (format!("new{round}"), random.u32(..2)));
                self.downstream(0, Some(&self.samples[position].0))
            }
            2 if self.samples.len() > 2 => {
                self.samples.remove(position);
                ["gather".into()].into()
            }
            2 | 3 => {
                self.samples.rotate_left(1);
                ["gather".into()].into()
            }
            4 => {
                self.stages[stage].version = fresh;
                self.downstream(stage, None)
            }
            5 => {
                self.stages[stage].setting = fresh;
                self.downstream(stage, None)
            }
            6 => {
                self.reference = fresh;
                let reader = self.stages.iter().position(|stage| stage.reads_reference);
                reader.map(|stage| self.downstream(stage, None)).unwrap_or_default()
            }
            7 | 8 => {
                let name = random.choice(self.outputs()).unwrap();
                let path = scratch.path(&format!("out/{name}"));
                if kind == 7 { fs::remove_file(path) } else { fs::write(path, "spoilt") }.unwrap();
                [name.replace("all", "gather")].into()
            }
            _ => Tasks::new(),
        };
        self.save(scratch, kind == 9);
        expected
    }
}

#[test]
fn a_resume_after_any_edit_equals_a_clean_run_and_reruns_only_what_it_must() {
    let seeds = std::env::var("FLOW_SEEDS").map_or(10, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let mut random = Rng::with_seed(seed);
        let mut workflow = Workflow::random(&mut random);
        let scratch = scratch!();
        workflow.save(&scratch, false);
        flow(&scratch, "-resume auto main.swift").ok();
        for round in 0..5 {
            let expected = workflow.edit(&scratch, &mut random, round);
            scratch.write("starts", "");
            let is_killed = !expected.is_empty() && random.u8(..3) == 0;
            if is_killed {
                let kill_at = random.usize(1..=expected.len()).to_string();
                flow(&scratch, "-resume auto main.swift").env("KILL_AT", kill_at).run();
            }
            flow(&scratch, "-resume auto main.swift").ok();
            let starts = scratch.read("starts");
            let context = format!("seed {seed}, round {round}");
            assert_eq!(starts.lines().map(String::from).collect::<Tasks>(), expected, "{context}");
            assert!(
                starts.lines().count() <= expected.len() + 2 * usize::from(is_killed),
                "{context}"
            );

            let clean = scratch!();
            workflow.save(&clean, false);
            flow(&clean, "main.swift").ok();
            for name in workflow.outputs().iter().map(|name| format!("out/{name}")) {
                assert_eq!(scratch.read(&name), clean.read(&name), "{context}: {name}");
            }
            for (name, text) in workflow.files() {
                assert_eq!(scratch.read(&name), text, "{context}: {name}");
            }
        }
    }
}
