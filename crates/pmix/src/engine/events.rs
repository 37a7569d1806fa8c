//! Events, who has registered for them, and heartbeat monitors.

use std::collections::BTreeSet;

use super::interface::{Connection, ForwardedOutput, Output, Request};
use super::peer::ReplyTo;
use super::state::Engine;
use super::waiting::{HeartbeatMonitor, KeptEvent, ReplyForm};
use crate::keys;
use crate::process::{Proc, Range};
use crate::status::Status;
use crate::structures::Event;
use crate::value::{Info, Infos, Value};
use crate::wire::{Blob, EVENT_TAG, OUTPUT_TAG, Reader, Size, command};

/// How many events are kept for processes that register later.
const KEPT_EVENTS: usize = 512;

impl Engine {
    /// Gives an event to the local processes in `audience`, or with none to all, that have
    /// registered for it or do so later.
    pub fn deliver(&mut self, event: Event, audience: Option<Vec<Proc>>) {
        // A group formed by invitation is announced only so.
        if event.code == Status::GROUP_CONSTRUCT_COMPLETE
            && let Some(name) = event.infos.text(keys::GROUP_ID)
        {
            let members = event.infos.value(keys::GROUP_MEMBERSHIP).map(Value::as_procs);
            self.groups.extend(members.or(audience.clone()).map(|all| (name.to_owned(), all)));
        }
        let mut kept = KeptEvent { event, audience, told: BTreeSet::new() };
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

    fn tell(&mut self, connection: Connection, kept: &mut KeptEvent) {
        let Some(peer) = self.peers.get(&connection) else { return };
        let Some(name) = peer.pmix_name() else { return };
        let event = &kept.event;
        let wanted = peer.wanted_events.contains(&event.code)
            || (peer.wants_all_events && !event.infos.flag(keys::EVENT_NON_DEFAULT));
        let meant =
            kept.audience.as_ref().is_none_or(|all| all.iter().any(|proc| proc.covers(name)));
        // The library has already run the source's own handlers.
        if wanted && meant && event.source != *name && kept.told.insert(connection) {
            let to = ReplyTo { connection, tag: EVENT_TAG };
            let mut message = self.message(to);
            message.field(&command::NOTIFY).field(&event.code).field(&event.source);
            message.list(&event.infos).field(&event.range);
            self.send(to, &mut message);
        }
    }

    pub(super) fn register_events(
        &mut self,
        reply_to: ReplyTo,
        reader: &mut Reader<'_>,
    ) -> Result<(), Status> {
        let codes: Vec<Status> = reader.list()?;
        if let Some(peer) = self.peers.get_mut(&reply_to.connection) {
            peer.wants_all_events |= codes.is_empty();
            peer.wanted_events.extend(codes);
        }
        self.send_status(reply_to, Status::SUCCESS);
        let mut kept_events = std::mem::take(&mut self.kept_events);
        for kept in &mut kept_events {
            self.tell(reply_to.connection, kept);
        }
        self.kept_events = kept_events;
        Ok(())
    }

    pub(super) fn deregister_events(&mut self, reply_to: ReplyTo, codes: Vec<Status>) {
        if let Some(peer) = self.peers.get_mut(&reply_to.connection) {
            peer.wanted_events.retain(|code| !codes.contains(code));
        }
    }

    /// Shows a tool a piece of the output that it has asked for.
    pub fn forward_output(&mut self, output: &ForwardedOutput) {
        let tool = self.peers.iter().find(|(_, peer)| peer.pmix_name() == Some(&output.tool));
        let Some((&connection, _)) = tool else { return };
        let to = ReplyTo { connection, tag: OUTPUT_TAG };
        let mut message = self.message(to);
        message.field(&output.source).field(&output.channel.0);
        if self.major_version(to) >= 4 {
            message.field(&Size(output.handler)).list::<Info>(&[]);
        }
        self.send(to, message.field(&Blob(output.bytes.clone())));
    }

    /// Starts or cancels the monitoring of a process's heartbeats.
    pub(super) fn monitor(&mut self, from: &Proc, reader: &mut Reader<'_>) -> Result<(), Status> {
        let what: Info = reader.field()?;
        let alert: Status = reader.field()?;
        let directives: Vec<Info> = reader.list()?;
        match what.key.as_str() {
            keys::MONITOR_CANCEL => {
                let id = what.value.as_str();
                self.monitors.retain(|monitor| {
                    monitor.proc != *from || id.is_some_and(|id| id != monitor.id)
                });
            }
            keys::MONITOR_HEARTBEAT => {
                let period = keys::MONITOR_HEARTBEAT_TIME;
                let drops = keys::MONITOR_HEARTBEAT_DROPS;
                directives.require_only(&[
                    keys::MONITOR_ID,
                    keys::MONITOR_APP_CONTROL,
                    period,
                    drops,
                ])?;
                let drops = directives.integer(drops).unwrap_or(0).clamp(0, 1 << 20) as u32;
                let longest_silence =
                    directives.seconds(period).ok_or(Status::BAD_PARAMETER)? * (drops + 1);
                self.monitors.push(HeartbeatMonitor {
                    proc: from.clone(),
                    id: directives.text(keys::MONITOR_ID).unwrap_or_default().to_owned(),
                    longest_silence,
                    deadline: self.now + longest_silence,
                    alert: directives.flag(keys::MONITOR_APP_CONTROL).then_some(alert),
                });
            }
            _ => return Err(Status::NOT_SUPPORTED),
        }
        Ok(())
    }

    pub(super) fn heartbeat(&mut self, from: &Proc) {
        for monitor in self.monitors.iter_mut().filter(|monitor| monitor.proc == *from) {
            monitor.deadline = self.now + monitor.longest_silence;
        }
    }

    pub(super) fn expire_monitors(&mut self) {
        let now = self.now;
        for monitor in
            self.monitors.extract_if(.., |monitor| monitor.deadline <= now).collect::<Vec<_>>()
        {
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
            self.call_host(&monitor.proc, Request::Notify(event), ReplyForm::None);
        }
    }
}
