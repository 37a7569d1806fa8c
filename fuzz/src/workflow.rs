//! Runs a Swift program without carrying out its requests.

use regatta_swift::{
    Action, Evaluator, Naming, Program, Reply, Request, Settings, Sources, Status,
};

/// Runs `program` for a while. Every file that it reads holds `text`.
pub fn evaluate(program: &Program, sources: &Sources, text: &str) {
    let mut evaluator =
        Evaluator::new(program, Settings { naming: Naming::ByCall, ..Settings::default() });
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
                    error.render(sources);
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
