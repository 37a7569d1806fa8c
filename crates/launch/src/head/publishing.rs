//! Data that processes publish for others to look up.

use std::time::Duration;

use regatta_pmix::engine::Answer;
use regatta_pmix::{Info, Infos, Published, Range, Status, Value, keys};

use super::{Caller, DONE, Head, Served};

/// `PMIX_PERSIST_*`: until first read, and until the process or its application ends.
const FIRST_READ: i64 = 1;
const PROCESS: i64 = 2;
const APPLICATION: i64 = 3;

#[derive(Default)]
pub(super) struct Board {
    entries: Vec<Entry>,
    waiting: Vec<Lookup>,
}

struct Entry {
    owner: Caller,
    info: Info,
    range: Range,
    persistence: i64,
}

struct Lookup {
    caller: Caller,
    keys: Vec<String>,
    /// How many of them must be there.
    wanted: usize,
    deadline: Option<Duration>,
}

impl Entry {
    fn answers(&self, reader: &Caller, key: &str) -> bool {
        self.info.key == key
            && match self.range {
                Range::Process => self.owner.proc == reader.proc,
                Range::Namespace => self.owner.proc.nspace == reader.proc.nspace,
                Range::Local => self.owner.node == reader.node,
                _ => true,
            }
    }
}

impl Board {
    pub(super) fn deadline(&self) -> Option<Duration> {
        self.waiting.iter().filter_map(|lookup| lookup.deadline).min()
    }

    pub(super) fn forget(&mut self, nspace: &str) {
        let lapses = |entry: &Entry| matches!(entry.persistence, PROCESS | APPLICATION);
        self.entries.retain(|entry| entry.owner.proc.nspace != nspace || !lapses(entry));
        self.waiting.retain(|lookup| lookup.caller.proc.nspace != nspace);
    }

    /// What a look-up finds, if that is enough.
    fn take(&mut self, lookup: &Lookup) -> Option<Answer> {
        let position =
            |key: &String| self.entries.iter().position(|entry| entry.answers(&lookup.caller, key));
        let positions = Vec::from_iter(lookup.keys.iter().filter_map(position));
        if positions.len() < lookup.wanted {
            return None;
        }
        let entries = positions.iter().map(|&position| &self.entries[position]);
        let found = entries
            .map(|entry| Published { owner: entry.owner.proc.clone(), info: entry.info.clone() })
            .collect();
        let mut each = 0..;
        self.entries.retain(|entry| {
            !(each.next().is_some_and(|at| positions.contains(&at))
                && entry.persistence == FIRST_READ)
        });
        Some(Answer::Found(found))
    }
}

impl Head {
    pub(super) fn publish(&mut self, caller: &Caller, infos: Vec<Info>) -> Served {
        let (directives, data): (Vec<_>, Vec<_>) =
            infos.into_iter().partition(|info| info.key.starts_with("pmix."));
        directives.require_only(&[
            keys::RANGE,
            keys::PERSISTENCE,
            keys::TIMEOUT,
            keys::USERID,
            keys::GRPID,
        ])?;
        let range = if let Some(&Value::Range(range)) = directives.value(keys::RANGE) {
            range
        } else {
            Range::Session
        };
        let persistence = directives.integer(keys::PERSISTENCE).unwrap_or(APPLICATION);
        let clashes = |info: &Info| {
            self.board
                .entries
                .iter()
                .any(|old| old.range == range && old.answers(caller, &info.key))
        };
        if data.iter().any(clashes) {
            return Err(Status::DUPLICATE_KEY);
        }
        self.board.entries.extend(data.into_iter().map(|info| Entry {
            owner: caller.clone(),
            info,
            range,
            persistence,
        }));
        for lookup in std::mem::take(&mut self.board.waiting) {
            match self.board.take(&lookup) {
                Some(answer) => self.answer(&lookup.caller, Ok(answer)),
                None => self.board.waiting.push(lookup),
            }
        }
        DONE
    }

    pub(super) fn look_up(
        &mut self,
        caller: &Caller,
        keys: Vec<String>,
        directives: &[Info],
    ) -> Served {
        directives.require_only(&[
            keys::WAIT,
            keys::RANGE,
            keys::TIMEOUT,
            keys::USERID,
            keys::GRPID,
        ])?;
        // The directive is a flag, or the number of keys to wait for with 0 for all.
        let count = directives.integer(keys::WAIT);
        let waits = count.is_some() || directives.flag(keys::WAIT);
        let count = count
            .filter(|&count| count > 0)
            .map_or(keys.len(), |count| keys.len().min(count as usize));
        let deadline = directives.seconds(keys::TIMEOUT).map(|limit| self.now + limit);
        let lookup = Lookup {
            caller: caller.clone(),
            keys,
            wanted: if waits { count } else { 1 },
            deadline,
        };
        match self.board.take(&lookup) {
            None if waits => self.board.waiting.push(lookup),
            answer => return answer.map(Some).ok_or(Status::NOT_FOUND),
        }
        Ok(None)
    }

    pub(super) fn unpublish(&mut self, caller: &Caller, keys: &[String]) -> Served {
        let named = |entry: &Entry| keys.is_empty() || keys.contains(&entry.info.key);
        self.board.entries.retain(|entry| entry.owner.proc != caller.proc || !named(entry));
        DONE
    }

    pub(super) fn expire_lookups(&mut self) {
        let now = self.now;
        let late = |lookup: &mut Lookup| lookup.deadline.is_some_and(|deadline| deadline <= now);
        for lookup in Vec::from_iter(self.board.waiting.extract_if(.., late)) {
            self.answer(&lookup.caller, Err(Status::TIMEOUT));
        }
    }
}
