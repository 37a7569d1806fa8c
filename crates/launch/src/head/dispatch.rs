//! Hands each input of the head to the code that serves it.

use std::time::Duration;

use regatta_pmix::Status;
use regatta_pmix::engine::{self, Collective, CollectiveKind};

use super::interface::{Caller, ClientId, Directive, Input, Reply, Requester};
use super::session::Session;
use super::state::Head;
use crate::message::{Order, Report};
use crate::session::{Notice, Request};
use crate::tree::NodeId;

impl Head {
    pub(crate) fn handle(&mut self, input: Input) {
        match input {
            Input::Ready(nodes) => self.nodes_ready(nodes),
            Input::Report(node, report) => self.take_report(node, report),
            Input::GroupChanged(Collective { kind: CollectiveKind::Construct(name), members }) => {
                self.groups.insert(name, members);
            }
            Input::GroupChanged(Collective { kind: CollectiveKind::Destruct(name), .. }) => {
                self.groups.remove(&name);
            }
            Input::GroupChanged(_) => {}
            Input::Request(client, request) => self.serve_client(client, request),
            Input::Left(client) => self.client_left(client),
            Input::BatchSystemAnswered(requester, outcome) => {
                self.batch_system_answered(requester, outcome)
            }
            Input::Signal(signal) => self.launcher_signalled(signal),
        }
        self.exit_if_done();
    }

    /// Sets the time, and acts on what has expired.
    pub(crate) fn advance(&mut self, now: Duration) {
        self.now = now;
        if self.deadline().is_some_and(|deadline| deadline <= now) {
            self.expire_lookups();
            self.expire_snapshots();
            self.expire_sessions();
            self.warn_of_slow_jobs();
            self.exit_if_done();
        }
    }

    /// When [`Head::advance`] next has something to do.
    pub(crate) fn deadline(&self) -> Option<Duration> {
        let sessions = self.sessions.values().filter_map(Session::deadline);
        let slow_starts = self.jobs.values().filter_map(|job| job.slow_start_due);
        sessions
            .chain(slow_starts)
            .chain(self.published.deadline())
            .chain(self.snapshots.deadline())
            .min()
    }

    fn exit_if_done(&mut self) {
        if self.shutdown.is_some() && self.sessions.is_empty() && !self.has_exited {
            self.has_exited = true;
            self.release_leases();
            self.broadcast(Order::Exit);
        }
    }

    fn take_report(&mut self, node: NodeId, report: Report) {
        match report {
            Report::Job(job, report) => self.follow(job, node, report),
            Report::Call(call, proc, request) => {
                self.serve_process(Caller { node, call, proc }, request)
            }
            Report::Lost(child, cause) => self.lose_branch(child, &cause),
            Report::SlowStart(text) if self.shutdown.is_none() => {
                self.tell(ClientId::OWNER, Notice::Warning(text))
            }
            Report::SlowStart(_) => {}
            Report::Late(nodes) => self.nodes.late.extend(nodes),
            Report::Cached(outcome) => self.piece_cached(node, outcome),
            Report::Traffic(traffic) => self.traffic_counted(node, Some(traffic)),
            Report::Stacks(snapshot, capture) => self.take_stacks(snapshot, capture),
            Report::Logged(entry) => self.direct(Directive::Log(entry)),
        }
    }

    pub(super) fn serve_client(&mut self, client: ClientId, request: Request) {
        match request {
            Request::Stdin(bytes) => self.feed_stdin(client, bytes),
            Request::Drained(origin, bytes) => {
                self.order(origin.node, Order::Credit { job: origin.job, bytes })
            }
            Request::Signal { run: Some(run), signal } => self.signal_run(client, &run, signal),
            Request::Signal { run: None, signal } => self.signal_own_run(client, signal),
            Request::Preempt { run, grace } => self.preempt(client, &run, grace),
            Request::ReleaseHeldRanks => self.release_held_ranks(client),
            Request::FilesSent(files) => self.files_sent(client, files),
            Request::ShareLogEntry(entry) => self.share_log_entry(&entry),
            Request::Announce(run) => {
                self.announced_runs.insert(client, run);
            }
            Request::Stop => self.shut_down(128 + libc::SIGTERM, "the pool was stopped".to_owned()),
            _ if self.shutdown.is_some() => self.turn_away(client),
            Request::Status => self.tell(client, Notice::Status(self.status())),
            Request::Stacks { run, occasion } => self.ask_for_stacks(client, &run, occasion),
            _ if !self.nodes.are_ready => self.early_requests.push((client, request)),
            Request::AwaitAgents => {
                self.tell(client, Notice::Done(Ok("every agent runs".to_owned())))
            }
            Request::Submit(spec) => self.submit(client, *spec),
            Request::Cache(piece) => self.order_all_caches(client, Order::Cache(piece)),
            Request::CheckNodes(paths) => self.order_all_caches(client, Order::CheckNode(paths)),
            Request::Adopt(hosts) => self.adopt(Requester::Client(client), hosts, None),
            Request::Acquire(request) => self.acquire(Requester::Client(client), request),
            Request::Shrink { named, count } => {
                let outcome = match self.shrink(&named, count) {
                    Ok(names) => Ok(format!("removed {}", names.join(", "))),
                    Err(cause) => Err(cause.to_string()),
                };
                self.tell(client, Notice::Done(outcome));
            }
        }
    }

    fn serve_process(&mut self, caller: Caller, request: engine::Request) {
        use engine::Request;
        let served = match request {
            Request::Abort { status, message } => self.abort(&caller, status, message),
            Request::Publish(infos) => self.publish(&caller, infos),
            Request::Lookup { keys, directives } => self.look_up(&caller, keys, &directives),
            Request::Unpublish { keys } => self.unpublish(&caller, &keys),
            Request::Spawn { directives, apps } => self.spawn(&caller, &directives, apps),
            Request::Notify(event) => self.notify(&caller, event),
            Request::Query(queries) => self.query(&caller, queries),
            Request::Log { entries, directives } => self.log(&caller, &entries, &directives),
            Request::Allocate(kind, infos) => self.allocate(&caller, kind, &infos),
            Request::Control { targets, directives } => self.control(&caller, targets, &directives),
            Request::PullOutput(request) => self.pull_output(&caller, request),
            Request::StopOutput { handler } => self.stop_output(&caller, handler),
            Request::PushInput { targets, bytes } => self.push_input(&targets, &bytes),
            // The agents complete these among themselves.
            Request::Collective(..) => Err(Status::NOT_SUPPORTED),
        };
        match served {
            Ok(Reply::Now(answer)) => self.answer(&caller, Ok(answer)),
            Ok(Reply::Later) => {}
            Err(status) => self.answer(&caller, Err(status)),
        }
    }
}
