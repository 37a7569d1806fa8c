//! Swift scripts: parsed, checked, and run for a while. What follows a zero byte is the text of
//! every file that the script reads. No request is carried out.
#![no_main]

use regatta_swift::{
    Action, Evaluator, Import, Naming, Program, Reply, Request, Settings, Sources, Status, compile, decode,
};

fn run(program: &Program, sources: &Sources, text: &str) {
    let mut evaluator = Evaluator::new(program, Settings { naming: Naming::ByCall, ..Settings::default() });
    for _ in 0..20 {
        let status = evaluator.advance(20);
        while let Some(action) = evaluator.next_action() {
            let names = || text.lines().map(String::from).collect();
            let (request_id, reply) = match action {
                Action::Ask(request_id, request) => match request {
                    Request::Run(_) => (request_id, Reply::Made { found: names() }),
                    Request::List(_) => (request_id, Reply::Names(names())),
                    Request::Exists(_) | Request::Append { .. } => (request_id, Reply::Truth(true)),
                    _ => (request_id, Reply::Text(text.into())),
                },
                Action::Fail { error, .. } => {
                    error.render(sources, false);
                    continue;
                }
                _ => continue,
            };
            evaluator.answer(request_id, Ok(reply));
        }
        if status == Status::Finished {
            return;
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let input = decode(input);
    let (script, text) = input.split_once('\0').unwrap_or((&input, ""));
    let mut sources = Sources::default();
    let main = sources.add("main.swift", script.into());
    match compile(&mut sources, main, &mut |name, _| Ok(Import { name: name.into(), text: text.into() })) {
        Ok(program) => run(&program, &sources, text),
        Err(errors) => errors.iter().for_each(|error| drop(error.render(&sources, false))),
    }
});
