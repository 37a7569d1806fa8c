//! What a script's apps are known to ask for before it runs.

use std::rc::Rc;

use crate::program::{Block, Expr, ExprKind, Program, StatementKind};
use crate::source::Span;

/// What an app asks of its site in lines such as `profile "cores" = 4;`. With it, a run that no
/// site could serve is refused before any task starts.
pub struct AppProfile<'a> {
    /// The app's name.
    pub app: &'a Rc<str>,
    /// The programs of its commands.
    pub programs: Vec<&'a str>,
    /// Each key that is a constant, with its value if that is a constant too.
    pub lines: Vec<(String, Option<String>)>,
    /// A call of the app that lies in no `if` or `switch`, if there is one. Only then is the app
    /// sure to be needed.
    pub certain_call: Option<Span>,
}

impl Program {
    /// The profile of each app.
    pub fn profiles(&self) -> Vec<AppProfile<'_>> {
        let calls = self.certain_calls();
        let mut profiles = Vec::new();
        for (procedure, certain_call) in self.procedures.iter().zip(calls) {
            let Some(app) = &procedure.app else { continue };
            let line = |(key, value): &(Expr, Expr)| Some((constant(key)?, constant(value)));
            profiles.push(AppProfile {
                app: &procedure.name,
                programs: app.commands.iter().map(|command| command.program.as_str()).collect(),
                lines: app.profile.iter().filter_map(line).collect(),
                certain_call,
            });
        }
        profiles
    }

    /// For each procedure, a call that the top level reaches without passing a condition.
    fn certain_calls(&self) -> Vec<Option<Span>> {
        let mut calls = vec![None; self.procedures.len()];
        let mut pending: Vec<&Block> = vec![&self.main];
        while let Some(block) = pending.pop() {
            for statement in &block.statements {
                match &statement.kind {
                    StatementKind::Call { procedure, .. } if calls[*procedure].is_none() => {
                        calls[*procedure] = Some(self.spans[statement.number as usize]);
                        pending.push(&self.procedures[*procedure].block);
                    }
                    StatementKind::Foreach(each) => pending.push(&each.body),
                    StatementKind::Iterate { body, .. } => pending.push(body),
                    _ => {}
                }
            }
        }
        calls
    }
}

fn constant(expression: &Expr) -> Option<String> {
    match &expression.kind {
        ExprKind::Constant(value) => Some(value.to_string()),
        _ => None,
    }
}
