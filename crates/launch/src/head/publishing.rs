//! Serves `PMIx_Publish`, `PMIx_Lookup` and `PMIx_Unpublish`.

use regatta_pmix::engine::Answer;
use regatta_pmix::keys::{GRPID, PERSISTENCE, RANGE, TIMEOUT, USERID, WAIT};
use regatta_pmix::{Info, Infos, Range, Status, Value};

use super::interface::{Caller, DONE, Reply, Served};
use super::published::{Entry, Lookup, Persistence};
use super::state::Head;

impl Head {
    pub(super) fn publish(&mut self, caller: &Caller, infos: Vec<Info>) -> Served {
        let (directives, data): (Vec<_>, Vec<_>) =
            infos.into_iter().partition(|info| info.key.starts_with("pmix."));
        directives.require_only(&[RANGE, PERSISTENCE, TIMEOUT, USERID, GRPID])?;
        let range = match directives.value(RANGE) {
            Some(&Value::Range(range)) => range,
            _ => Range::Session,
        };
        // The numbers are those of `PMIX_PERSIST_FIRST_READ`, `_PROC` and `_APP`.
        let persistence = match directives.integer(PERSISTENCE) {
            Some(1) => Persistence::FirstRead,
            Some(2 | 3) | None => Persistence::Job,
            Some(_) => Persistence::Launcher,
        };
        let entries = &mut self.published.entries;
        let is_taken = |info: &Info| {
            entries.iter().any(|old| old.range == range && old.is_found_by(caller, &info.key))
        };
        if data.iter().any(is_taken) {
            return Err(Status::DUPLICATE_KEY);
        }
        entries.extend(data.into_iter().map(|info| Entry {
            owner: caller.clone(),
            info,
            range,
            persistence,
        }));
        self.retry_lookups();
        DONE
    }

    fn retry_lookups(&mut self) {
        for lookup in std::mem::take(&mut self.published.waiting) {
            match self.published.read(&lookup) {
                Some(found) => self.answer(&lookup.caller, Ok(Answer::Found(found))),
                None => self.published.waiting.push(lookup),
            }
        }
    }

    pub(super) fn look_up(
        &mut self,
        caller: &Caller,
        keys: Vec<String>,
        directives: &[Info],
    ) -> Served {
        directives.require_only(&[WAIT, RANGE, TIMEOUT, USERID, GRPID])?;
        // The directive is a flag, or the number of keys to wait for with 0 for all.
        let awaited = match directives.integer(WAIT) {
            Some(count @ 1..) => Some(keys.len().min(count as usize)),
            Some(_) => Some(keys.len()),
            None => directives.flag(WAIT).then_some(keys.len()),
        };
        let deadline = directives.seconds(TIMEOUT).map(|limit| self.now + limit);
        let lookup =
            Lookup { caller: caller.clone(), keys, wanted: awaited.unwrap_or(1), deadline };
        match self.published.read(&lookup) {
            Some(found) => Ok(Reply::Now(Answer::Found(found))),
            None if awaited.is_some() => {
                self.published.waiting.push(lookup);
                Ok(Reply::Later)
            }
            None => Err(Status::NOT_FOUND),
        }
    }

    /// Withdraws the caller's values under these keys, or with none all of them.
    pub(super) fn unpublish(&mut self, caller: &Caller, keys: &[String]) -> Served {
        let is_named = |entry: &Entry| keys.is_empty() || keys.contains(&entry.info.key);
        self.published.entries.retain(|entry| entry.owner.proc != caller.proc || !is_named(entry));
        DONE
    }

    pub(super) fn expire_lookups(&mut self) {
        let now = self.now;
        let is_late = |lookup: &mut Lookup| lookup.deadline.is_some_and(|deadline| deadline <= now);
        let late: Vec<_> = self.published.waiting.extract_if(.., is_late).collect();
        for lookup in late {
            self.answer(&lookup.caller, Err(Status::TIMEOUT));
        }
    }
}
