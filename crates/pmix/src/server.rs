//! A server that a resource manager can embed, for jobs on one node.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::engine::{self, Answer, CallId, Connection, Describe, Engine, Output, Request};
use crate::keys;
use crate::owner::is_own_user;
use crate::process::{Proc, Range, Rank};
use crate::status::Status;
use crate::structures::{Allocation, App, Event, Published, Query};
use crate::value::Info;

/// What a resource manager does for its processes. Implement only what you support: the rest is
/// answered with [`Status::NOT_SUPPORTED`].
///
/// Each call runs on a thread of its own, and may block until it has an answer. The server itself
/// serves job information, put, get, fences, groups, events and heartbeats.
#[allow(unused_variables)]
pub trait Host: Send + Sync + 'static {
    /// A process asks for its job to be ended.
    fn abort(&self, from: &Proc, status: i32, message: &str) -> Result<(), Status> {
        Err(Status::NOT_SUPPORTED)
    }

    /// Stores data, which comes mixed with its directives.
    fn publish(&self, from: &Proc, infos: &[Info]) -> Result<(), Status> {
        Err(Status::NOT_SUPPORTED)
    }

    /// Finds published data.
    fn lookup(
        &self,
        from: &Proc,
        keys: &[String],
        directives: &[Info],
    ) -> Result<Vec<Published>, Status> {
        Err(Status::NOT_SUPPORTED)
    }

    /// Withdraws a process's data: that under these keys, or with none all of it.
    fn unpublish(&self, from: &Proc, keys: &[String]) -> Result<(), Status> {
        Err(Status::NOT_SUPPORTED)
    }

    /// Registers and starts a job, and returns its namespace.
    fn spawn(&self, from: &Proc, apps: &[App], directives: &[Info]) -> Result<String, Status> {
        Err(Status::NOT_SUPPORTED)
    }

    /// Answers queries, each result under the key that asked for it.
    fn query(&self, from: &Proc, queries: &[Query]) -> Result<Vec<Info>, Status> {
        Err(Status::NOT_SUPPORTED)
    }

    /// Logs each entry to the channel that its key names.
    fn log(&self, from: &Proc, entries: &[Info], directives: &[Info]) -> Result<(), Status> {
        Err(Status::NOT_SUPPORTED)
    }

    /// Changes a job's allocation.
    fn allocate(&self, from: &Proc, kind: Allocation, infos: &[Info]) -> Result<Vec<Info>, Status> {
        Err(Status::NOT_SUPPORTED)
    }

    /// Signals or otherwise controls processes, or with none the caller's job.
    fn control(
        &self,
        from: &Proc,
        targets: &[Proc],
        directives: &[Info],
    ) -> Result<Vec<Info>, Status> {
        Err(Status::NOT_SUPPORTED)
    }
}

/// Something for the server's thread to do.
type Work = Box<dyn FnOnce(&mut ServerThread) + Send>;

/// A PMIx server for jobs that run on this node. It listens on loopback, admits only processes of
/// its own user, and stops when it is dropped.
pub struct Server {
    uri: String,
    address: SocketAddr,
    work_queue: mpsc::Sender<Work>,
    serving: Option<JoinHandle<()>>,
}

/// What the server's own thread holds. All other threads send it work.
struct ServerThread {
    engine: Engine,
    host: Arc<dyn Host>,
    streams: HashMap<Connection, TcpStream>,
    work_queue: mpsc::Sender<Work>,
    context_id: u64,
    is_stopped: bool,
}

impl Server {
    /// Starts a server that calls on `host`.
    pub fn start(host: impl Host) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let address = listener.local_addr()?;
        let (work_queue, queue) = mpsc::channel();
        let name = Proc::new(format!("server-{}", std::process::id()), Rank(0));
        let uri = engine::uri(&name, address.port());
        let accepted = work_queue.clone();
        let serving = ServerThread {
            engine: Engine::new(name),
            host: Arc::new(host),
            streams: HashMap::new(),
            work_queue: work_queue.clone(),
            context_id: 0,
            is_stopped: false,
        };
        let serving = Some(thread::spawn(move || serving.run(&queue)));
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                // A connection that cannot be admitted is closed.
                let admit: Work = Box::new(|thread| thread.admit(stream).unwrap_or_default());
                if accepted.send(admit).is_err() {
                    return;
                }
            }
        });
        Ok(Self { uri, address, work_queue, serving })
    }

    fn with(&self, work: impl FnOnce(&mut ServerThread) + Send + 'static) {
        // The thread that does the work ends only when we are dropped.
        let _ = self.work_queue.send(Box::new(work));
    }

    /// Makes a job of `size` ranks known. `infos` add to what its ranks can get about it.
    pub fn register(&self, nspace: &str, size: u16, infos: Vec<Info>) {
        let nspace = nspace.to_owned();
        let local = (0..size.into()).map(Rank).collect();
        let job = engine::JobRegistration {
            nspace,
            size: size.into(),
            local,
            description: Arc::new(OneNode { size, infos }),
        };
        self.with(|thread| thread.engine.register(job));
    }

    /// The variables to start a rank with.
    pub fn environment(&self, rank: &Proc) -> Vec<(&'static str, String)> {
        engine::environment(&self.uri, rank, &host_name())
    }

    /// Says that a rank has ended, so that no other waits for it.
    pub fn exited(&self, rank: Proc) {
        self.with(move |thread| thread.engine.exited(&rank));
    }

    /// Forgets a job.
    pub fn deregister(&self, nspace: &str) {
        let nspace = nspace.to_owned();
        self.with(move |thread| thread.engine.forget(&nspace));
    }

    /// Raises an event for the processes in its range.
    pub fn notify(&self, event: Event) {
        self.with(|thread| thread.deliver(event));
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.with(|thread| thread.is_stopped = true);
        if let Some(serving) = self.serving.take() {
            let _ = serving.join();
        }
        // A connection wakes the listener, which then finds nobody to hand it to.
        let _ = TcpStream::connect(self.address);
    }
}

impl ServerThread {
    fn run(mut self, queue: &mpsc::Receiver<Work>) {
        let start = Instant::now();
        while !self.is_stopped {
            let time_limit = self
                .engine
                .deadline()
                .map_or(Duration::MAX, |deadline| deadline.saturating_sub(start.elapsed()));
            let work = queue.recv_timeout(time_limit);
            self.engine.advance(start.elapsed());
            if let Ok(work) = work {
                work(&mut self);
            }
            while let Some(output) = self.engine.poll() {
                self.act(output);
            }
        }
        for stream in self.streams.values() {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }

    fn admit(&mut self, stream: TcpStream) -> io::Result<()> {
        if !is_own_user(stream.local_addr()?, stream.peer_addr()?)? {
            return Ok(());
        }
        stream.set_nodelay(true)?;
        let connection = self.engine.open();
        let work_queue = self.work_queue.clone();
        let mut incoming = stream.try_clone()?;
        self.streams.insert(connection, stream);
        thread::spawn(move || {
            let mut buffer = [0; 16 << 10];
            while let Ok(length @ 1..) = incoming.read(&mut buffer) {
                let bytes = buffer[..length].to_vec();
                work_queue
                    .send(Box::new(move |thread| thread.engine.receive(connection, &bytes)))
                    .ok()?;
            }
            work_queue.send(Box::new(move |thread| thread.act(Output::Close(connection)))).ok()
        });
        Ok(())
    }

    fn act(&mut self, output: Output) {
        match output {
            // A connection that has broken is reported by the thread that reads it.
            Output::Send(connection, bytes) => {
                if let Some(stream) = self.streams.get_mut(&connection) {
                    let _ = stream.write_all(&bytes);
                }
            }
            Output::Close(connection) => {
                self.engine.closed(connection);
                if let Some(stream) = self.streams.remove(&connection) {
                    let _ = stream.shutdown(Shutdown::Both);
                }
            }
            Output::Call(id, from, request) => self.call(id, from, request),
            Output::Silent(proc) => {
                let infos = vec![Info::new(keys::EVENT_AFFECTED_PROC, proc.clone())];
                let event = Event {
                    code: Status::HEARTBEAT_ALERT,
                    source: self.engine.name().clone(),
                    range: Range::Local,
                    infos,
                };
                self.engine.deliver(event, Some(vec![Proc::all(proc.nspace)]));
            }
            Output::Joined(_) | Output::Committed(_) | Output::Wanted(_) => {}
        }
    }

    fn call(&mut self, id: CallId, from: Proc, request: Request) {
        let answer = match request {
            Request::Collective(_, data) => {
                self.context_id += 1;
                Answer::Released { data: Arc::new(data), context_id: self.context_id }
            }
            Request::Notify(event) => {
                self.deliver(event);
                Answer::Done
            }
            request => {
                let host = self.host.clone();
                let work_queue = self.work_queue.clone();
                thread::spawn(move || {
                    let answer = call_host(&*host, &from, request);
                    work_queue.send(Box::new(move |thread| thread.engine.answer(id, answer))).ok()
                });
                return;
            }
        };
        self.engine.answer(id, Ok(answer));
    }

    fn deliver(&mut self, event: Event) {
        let audience = event.audience();
        self.engine.deliver(event, audience);
    }
}

fn call_host(host: &dyn Host, from: &Proc, request: Request) -> Result<Answer, Status> {
    let done = |()| Answer::Done;
    match request {
        Request::Abort { status, message } => host.abort(from, status, &message).map(done),
        Request::Publish(infos) => host.publish(from, &infos).map(done),
        Request::Lookup { keys, directives } => {
            host.lookup(from, &keys, &directives).map(Answer::Found)
        }
        Request::Unpublish { keys } => host.unpublish(from, &keys).map(done),
        Request::Spawn { directives, apps } => {
            host.spawn(from, &apps, &directives).map(Answer::Spawned)
        }
        Request::Query(queries) => host.query(from, &queries).map(Answer::Infos),
        Request::Log { entries, directives } => host.log(from, &entries, &directives).map(done),
        Request::Allocate(kind, infos) => host.allocate(from, kind, &infos).map(Answer::Infos),
        Request::Control { targets, directives } => {
            host.control(from, &targets, &directives).map(Answer::Infos)
        }
        _ => Err(Status::NOT_SUPPORTED),
    }
}

/// This crate is published alone, and so asks the kernel itself.
fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// A job whose ranks are all on this node.
struct OneNode {
    size: u16,
    infos: Vec<Info>,
}

impl Describe for OneNode {
    fn job(&self, _every_node: bool) -> Vec<Info> {
        let size = u32::from(self.size);
        let node = vec![
            Info::new(keys::HOSTNAME, host_name()),
            Info::new(keys::NODEID, 0u32),
            Info::new(keys::LOCAL_SIZE, size),
            Info::new(
                keys::LOCAL_PEERS,
                Vec::from_iter((0..size).map(|rank| rank.to_string())).join(","),
            ),
        ];
        let sizes =
            [keys::JOB_SIZE, keys::UNIV_SIZE, keys::MAX_PROCS].map(|key| Info::new(key, size));
        [&sizes[..], &[Info::new(keys::NODE_INFO_ARRAY, node)], &self.infos].concat()
    }

    fn rank(&self, rank: Rank) -> Vec<Info> {
        vec![
            Info::new(keys::RANK, rank),
            Info::new(keys::LOCAL_RANK, rank.0 as u16),
            Info::new(keys::NODE_RANK, rank.0 as u16),
            Info::new(keys::APPNUM, 0u32),
            Info::new(keys::NODEID, 0u32),
            Info::new(keys::HOSTNAME, host_name()),
        ]
    }
}
