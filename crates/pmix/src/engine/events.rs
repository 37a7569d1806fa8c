//! Events, who has registered for them, and heartbeat monitors.

use std::collections::BTreeSet;
use std::time::Duration;

use super::call::Expects;
use super::{Asker, Connection, Engine, Output, Request, Stage};
use crate::wire::{Blob, EVENT_TAG, OUTPUT_TAG, Reader, Size, Writer, command};
use crate::{Event, Info, Infos, Proc, Range, Status, Value, keys};

/// How many events are kept for processes that register later.
const KEPT_EVENTS: usize = 512;

/// The events that one connection has registered for.
#[derive(Default)]
pub(super) struct Interests {
    everything: bool,
    codes: BTreeSet<Status>,
}

pub(super) struct Kept {
    event: Event,
    /// None for everyone.
    audience: Option<Vec<Proc>>,
    told: BTreeSet<Connection>,
}

impl Kept {
    pub(super) fn is_only_for(&self, nspace: &str) -> bool {
        match &self.audience {
            Some(audience) => audience.iter().all(|proc| proc.nspace == nspace),
            None => self.event.source.nspace == nspace,
        }
    }
}

pub(super) struct Monitor {
    pub(super) proc: Proc,
    id: String,
    /// The longest silence allowed.
    patience: Duration,
    pub(super) deadline: Duration,
    /// The event to raise, if the application deals with the silence itself.
    alert: Option<Status>,
}

impl Engine {
    /// Gives an event to the local processes in `audience` (none: all) that registered for it, or
    /// that do so later.
    pub fn deliver(&mut self, event: Event, audience: Option<Vec<Proc>>) {
        // A group formed by invitation is announced only so.
        if event.code == Status::GROUP_CONSTRUCT_COMPLETE
            && let Some(name) = event.infos.text(keys::GROUP_ID)
        {
            let members = event.infos.value(keys::GROUP_MEMBERSHIP).map(Value::as_procs);
            self.groups.extend(members.or(audience.clone()).map(|all| (name.to_owned(), all)));
        }
        let mut kept = Kept { event, audience, told: BTreeSet::new() };
        for connection in self.peers.keys().copied().collect::<Vec<_>>() {
            self.tell(connection, &mut kept);
        }
        if !kept.event.infos.flag(keys::EVENT_DO_NOT_CACHE) {
            if self.kept_events.len() == KEPT_EVENTS {
                self.kept_events.pop_front();
            }
            self.kept_events.push_back(kept);
        }
    }

    fn tell(&mut self, connection: Connection, kept: &mut Kept) {
        let Some(peer) = self.peers.get(&connection) else { return };
        let Stage::Pmix { name, .. } = &peer.stage else { return };
        let event = &kept.event;
        let wanted = peer.interests.codes.contains(&event.code)
            || (peer.interests.everything && !event.infos.flag(keys::EVENT_NON_DEFAULT));
        let meant = kept.audience.as_ref().is_none_or(|all| all.iter().any(|p| p.covers(name)));
        // The library has already run the source's own handlers.
        if wanted && meant && event.source != *name && kept.told.insert(connection) {
            let mut message = Writer::new();
            message.field(&command::NOTIFY).field(&event.code).field(&event.source);
            message.list(&event.infos).field(&event.range);
            self.send(Asker { connection, tag: EVENT_TAG }, &mut message);
        }
    }

    pub(super) fn register_events(
        &mut self,
        asker: Asker,
        r: &mut Reader<'_>,
    ) -> Result<(), Status> {
        let codes: Vec<Status> = r.list()?;
        if let Some(peer) = self.peers.get_mut(&asker.connection) {
            peer.interests.everything |= codes.is_empty();
            peer.interests.codes.extend(codes);
        }
        self.send_status(asker, Status::SUCCESS);
        let mut kept_events = std::mem::take(&mut self.kept_events);
        for kept in &mut kept_events {
            self.tell(asker.connection, kept);
        }
        self.kept_events = kept_events;
        Ok(())
    }

    pub(super) fn deregister_events(&mut self, asker: Asker, codes: Vec<Status>) {
        if let Some(peer) = self.peers.get_mut(&asker.connection) {
            peer.interests.codes.retain(|code| !codes.contains(code));
        }
    }

    /// Shows a tool the output of a process that it spawned. `channel` is 2 for stdout, 4 for stderr.
    pub fn forward_output(&mut self, tool: &Proc, source: &Proc, channel: u16, bytes: Vec<u8>) {
        let is_tool = |stage: &Stage| matches!(stage, Stage::Pmix { name, .. } if name == tool);
        if let Some((&connection, _)) = self.peers.iter().find(|(_, peer)| is_tool(&peer.stage)) {
            let mut message = Writer::new();
            message.field(source).field(&channel).field(&Size(0)).list::<Info>(&[]);
            self.send(Asker { connection, tag: OUTPUT_TAG }, message.field(&Blob(bytes)));
        }
    }

    pub(super) fn monitor(&mut self, from: &Proc, r: &mut Reader<'_>) -> Result<(), Status> {
        let (what, alert, directives): (Info, Status, Vec<Info>) =
            (r.field()?, r.field()?, r.list()?);
        match what.key.as_str() {
            keys::MONITOR_CANCEL => {
                let id = what.value.as_str();
                self.monitors.retain(|m| m.proc != *from || id.is_some_and(|id| id != m.id));
            }
            keys::MONITOR_HEARTBEAT => {
                let (period, drops) = (keys::MONITOR_HEARTBEAT_TIME, keys::MONITOR_HEARTBEAT_DROPS);
                directives.require_only(&[
                    keys::MONITOR_ID,
                    keys::MONITOR_APP_CONTROL,
                    period,
                    drops,
                ])?;
                let drops = directives.integer(drops).unwrap_or(0).clamp(0, 1 << 20) as u32;
                let patience =
                    directives.seconds(period).ok_or(Status::BAD_PARAMETER)? * (drops + 1);
                self.monitors.push(Monitor {
                    proc: from.clone(),
                    id: directives.text(keys::MONITOR_ID).unwrap_or_default().to_owned(),
                    patience,
                    deadline: self.now + patience,
                    alert: directives.flag(keys::MONITOR_APP_CONTROL).then_some(alert),
                });
            }
            _ => return Err(Status::NOT_SUPPORTED),
        }
        Ok(())
    }

    pub(super) fn heartbeat(&mut self, from: &Proc) {
        for monitor in self.monitors.iter_mut().filter(|monitor| monitor.proc == *from) {
            monitor.deadline = self.now + monitor.patience;
        }
    }

    pub(super) fn expire_monitors(&mut self) {
        let now = self.now;
        for monitor in self.monitors.extract_if(.., |m| m.deadline <= now).collect::<Vec<_>>() {
            let Some(code) = monitor.alert else {
                self.outputs.push_back(Output::Silent(monitor.proc));
                continue;
            };
            let infos = vec![
                Info::new(keys::EVENT_AFFECTED_PROC, monitor.proc.clone()),
                Info::new(keys::MONITOR_ID, monitor.id),
                Info::new(keys::EVENT_CUSTOM_RANGE, Proc::all(&*monitor.proc.nspace)),
            ];
            let event = Event { code, source: self.name.clone(), range: Range::Custom, infos };
            self.call(&monitor.proc, Request::Notify(event), Expects::Nothing);
        }
    }
}
