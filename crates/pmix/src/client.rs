//! The client, for ranks and tools.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;
use std::{env, fs, thread};

use crate::client_requests::{VERSION, commit_request, get_request, request};
use crate::keys;
use crate::process::{Proc, Range, Rank};
use crate::status::Status;
use crate::structures::{Allocation, App, Event, Published, Query};
use crate::value::{Info, Infos, Value};
use crate::wire::{
    Blob, EVENT_TAG, Encoding, Frame, HEADER, HEARTBEAT_TAG, Hello, KeyValue, NAME_FIELD,
    RANK_BLOB, Reader, Size, Writer, command,
};

type Result<T> = std::result::Result<T, Status>;

/// Tags below this are for messages that nobody asked for.
const FIRST_TAG: u32 = 101;

/// Who waits for the reply with each tag. It is absent once the connection is lost.
type Waiting = Mutex<Option<HashMap<u32, mpsc::Sender<Vec<u8>>>>>;

/// A connection to a PMIx server, as a rank or as a tool.
///
/// Each call blocks until it is answered. Threads may share the client and call it at the same
/// time.
pub struct Client {
    me: Proc,
    /// The number that the server knows this connection by.
    index: u32,
    stream: Mutex<TcpStream>,
    next_tag: AtomicU32,
    waiting: Arc<Waiting>,
    events: Mutex<mpsc::Receiver<Event>>,
    /// What the server said of the job at the start, and what we have put.
    known: Mutex<HashMap<Proc, Vec<Info>>>,
    uncommitted: Mutex<Vec<Info>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Client {
    /// Joins the job that started this process, as `PMIx_Init` does.
    pub fn connect() -> Result<Self> {
        let var = |name| env::var(name).map_err(|_| Status::UNREACHABLE);
        let rank = var("PMIX_RANK")?.parse().map_err(|_| Status::BAD_PARAMETER)?;
        Self::open(&var("PMIX_SERVER_URI41")?, Some(Proc::new(var("PMIX_NAMESPACE")?, Rank(rank))))
    }

    /// Attaches as a tool to the launcher with this process id, on this node.
    pub fn attach(pid: u32) -> Result<Self> {
        let file = find(&env::temp_dir(), &format!(".tool.{pid}"), 2).ok_or(Status::UNREACHABLE)?;
        let text = fs::read_to_string(file).map_err(|_| Status::UNREACHABLE)?;
        Self::open(text.lines().next().unwrap_or_default(), None)
    }

    fn open(uri: &str, name: Option<Proc>) -> Result<Self> {
        let address = uri.split_once("://").ok_or(Status::BAD_PARAMETER)?.1;
        let mut stream = TcpStream::connect(address).map_err(|_| Status::UNREACHABLE)?;
        stream.set_nodelay(true).map_err(|_| Status::UNREACHABLE)?;
        let (me, index) = greet(&mut stream, name)?;
        let waiting = Arc::new(Mutex::new(Some(HashMap::new())));
        let (raised, events) = mpsc::channel();
        let incoming = stream.try_clone().map_err(|_| Status::OUT_OF_RESOURCE)?;
        let waiters = waiting.clone();
        thread::spawn(move || {
            while receive(&incoming, &waiters, &raised).is_ok() {}
            *lock(&waiters) = None;
        });
        let client = Self {
            me,
            index,
            stream: Mutex::new(stream),
            next_tag: AtomicU32::new(FIRST_TAG),
            waiting,
            events: Mutex::new(events),
            known: Mutex::default(),
            uncommitted: Mutex::default(),
        };
        let reply = client.exchange(request(command::JOB_INFO).finish())?;
        let mut reader = Reader::new(&reply);
        client.learn(&reader.field::<String>()?, reader.key_values()?)?;
        Ok(client)
    }

    /// Keeps a job's description, with the values of our own node as the job's.
    fn learn(&self, nspace: &str, description: Vec<Info>) -> Result<()> {
        let mut known = lock(&self.known);
        let host = env::var("PMIX_HOSTNAME").unwrap_or_default();
        for info in description {
            let (rank, infos) = match (info.key.as_str(), info.value) {
                (RANK_BLOB, Value::Bytes(bytes)) => {
                    let mut reader = Reader::new(&bytes);
                    (reader.field()?, reader.key_values()?)
                }
                (keys::NODE_INFO_ARRAY, Value::Infos(node))
                    if node.text(keys::HOSTNAME) == Some(&host) =>
                {
                    (Rank::WILDCARD, node)
                }
                (_, value) => (Rank::WILDCARD, vec![Info { value, ..info }]),
            };
            known.entry(Proc::new(nspace, rank)).or_default().extend(infos);
        }
        Ok(())
    }

    fn send(&self, tag: u32, body: &[u8]) -> Result<()> {
        lock(&self.stream)
            .write_all(&Frame::wrap(self.index, tag, body))
            .map_err(|_| Status::LOST_CONNECTION)
    }

    fn exchange(&self, body: Vec<u8>) -> Result<Vec<u8>> {
        let tag = self.next_tag.fetch_add(1, Relaxed);
        let (answered, reply) = mpsc::channel();
        lock(&self.waiting).as_mut().ok_or(Status::LOST_CONNECTION)?.insert(tag, answered);
        self.send(tag, &body)?;
        reply.recv().map_err(|_| Status::LOST_CONNECTION)
    }

    /// Sends a request, checks the status that begins its reply, and has `read` take the rest.
    fn call<T>(
        &self,
        request: &mut Writer,
        read: impl FnOnce(&mut Reader<'_>) -> Result<T>,
    ) -> Result<T> {
        let reply = self.exchange(request.finish())?;
        let mut reader = Reader::new(&reply);
        match reader.field()? {
            Status::PARTIAL_SUCCESS => read(&mut reader),
            status => status.ok().and_then(|()| read(&mut reader)),
        }
    }

    fn perform(&self, request: &mut Writer) -> Result<()> {
        self.call(request, |_| Ok(()))
    }

    fn fetch(&self, request: &mut Writer) -> Result<Vec<Info>> {
        self.call(
            request,
            |reader| if reader.rest().is_empty() { Ok(Vec::new()) } else { reader.list() },
        )
    }

    /// Who we are.
    pub fn me(&self) -> &Proc {
        &self.me
    }

    /// All processes of our own job.
    pub fn job(&self) -> Proc {
        Proc::all(&*self.me.nspace)
    }

    /// Offers a value to every other process, from the next [`Client::commit`] on.
    pub fn put(&self, key: &str, value: impl Into<Value>) {
        let info = Info::new(key, value);
        lock(&self.known).entry(self.me.clone()).or_default().insert(0, info.clone());
        let mut uncommitted = lock(&self.uncommitted);
        uncommitted.retain(|old| old.key != key);
        uncommitted.push(info);
    }

    /// Hands the server what was put.
    pub fn commit(&self) -> Result<()> {
        let fresh = std::mem::take(&mut *lock(&self.uncommitted));
        self.perform(&mut commit_request(&fresh))
    }

    /// A value of a process or, with a wildcard rank, of a job. It waits until the process has
    /// committed, unless [`keys::IMMEDIATE`] or [`keys::TIMEOUT`] says otherwise.
    pub fn get(&self, proc: &Proc, key: &str, directives: &[Info]) -> Result<Value> {
        if let Some(value) = lock(&self.known).get(proc).and_then(|infos| infos.value(key)) {
            return Ok(value.clone());
        }
        // No process commits the standard's own keys, so there is nothing to wait for.
        let at_once = key.starts_with("pmix.").then(|| Info::new(keys::IMMEDIATE, true));
        let directives = Vec::from_iter(directives.iter().cloned().chain(at_once));
        self.call(&mut get_request(proc, key, &directives), |reader| {
            for Blob(bytes) in reader.remaining()? {
                let mut values = Reader::new(&bytes);
                if values.field::<Proc>()? == *proc
                    && let Some(KeyValue(found)) =
                        values.remaining::<KeyValue>()?.into_iter().find(|pair| pair.0.key == key)
                {
                    return Ok(found.value);
                }
            }
            Err(Status::NOT_FOUND)
        })
    }

    /// Waits until all of `procs` have called it. [`keys::COLLECT_DATA`] spreads their data too.
    pub fn fence(&self, procs: &[Proc], directives: &[Info]) -> Result<()> {
        self.perform(request(command::FENCE).list(procs).list(directives))
    }

    /// Publishes values under keys that any process can look up. Directives go in the same list.
    pub fn publish(&self, infos: &[Info]) -> Result<()> {
        self.perform(request(command::PUBLISH).field(&user()).list(infos))
    }

    /// Finds published values. With [`keys::WAIT`] it waits for them.
    pub fn lookup(&self, keys: &[&str], directives: &[Info]) -> Result<Vec<Published>> {
        self.call(request_with_keys(command::LOOKUP, keys).list(directives), |reader| reader.list())
    }

    /// Withdraws what we published under these keys, or with none all of it.
    pub fn unpublish(&self, keys: &[&str]) -> Result<()> {
        self.perform(request_with_keys(command::UNPUBLISH, keys).list::<Info>(&[]))
    }

    /// Starts a job, and returns its name.
    pub fn spawn(&self, apps: &[App], directives: &[Info]) -> Result<Proc> {
        self.call(request(command::SPAWN).list(directives).list(apps), |reader| {
            let nspace: String = reader.field()?;
            self.learn(&nspace, reader.key_values()?).map(|()| Proc::all(nspace))
        })
    }

    /// Connects processes of several jobs. All of them call it.
    pub fn connect_to(&self, procs: &[Proc], directives: &[Info]) -> Result<()> {
        self.perform(request(command::CONNECT).list(procs).list(directives))
    }

    /// Undoes [`Client::connect_to`]. All of them call it.
    pub fn disconnect_from(&self, procs: &[Proc], directives: &[Info]) -> Result<()> {
        self.perform(request(command::DISCONNECT).list(procs).list(directives))
    }

    /// Forms a group, whose name then serves as a namespace. All members call it.
    pub fn construct_group(&self, name: &str, members: &[Proc], directives: &[Info]) -> Result<()> {
        self.perform(request(command::GROUP_CONSTRUCT).field(name).list(members).list(directives))
    }

    /// Dissolves a group. All members call it.
    pub fn destruct_group(&self, name: &str, members: &[Proc]) -> Result<()> {
        self.perform(request(command::GROUP_DESTRUCT).field(name).list(members).list::<Info>(&[]))
    }

    /// Asks for the events with these codes, or with none for all, including those already raised.
    pub fn subscribe(&self, codes: &[Status]) -> Result<()> {
        self.perform(request(command::REGISTER_EVENTS).list(codes).list::<Info>(&[]))
    }

    /// The next event that we subscribed to, or [`Status::TIMEOUT`].
    pub fn next_event(&self, patience: Duration) -> Result<Event> {
        lock(&self.events).recv_timeout(patience).map_err(|error| match error {
            mpsc::RecvTimeoutError::Timeout => Status::TIMEOUT,
            mpsc::RecvTimeoutError::Disconnected => Status::LOST_CONNECTION,
        })
    }

    /// Raises an event for the other processes in a range.
    pub fn notify(&self, code: Status, range: Range, infos: &[Info]) -> Result<()> {
        self.perform(request(command::NOTIFY).field(&code).field(&range).list(infos))
    }

    /// Asks the resource manager for the value of a key such as [`keys::QUERY_NAMESPACES`].
    pub fn query(&self, key: &str, qualifiers: &[Info]) -> Result<Value> {
        let query = Query { keys: vec![key.to_owned()], qualifiers: qualifiers.to_vec() };
        let mut results = self.fetch(request(command::QUERY).list(&[query]))?;
        if let Some(Value::Infos(nested)) = results.value("pmix.qry.res") {
            results = nested.clone();
        }
        results.value(key).cloned().ok_or(Status::NOT_FOUND)
    }

    /// Logs each entry to the channel that its key names, such as [`keys::LOG_STDERR`].
    pub fn log(&self, entries: &[Info], directives: &[Info]) -> Result<()> {
        self.perform(request(command::LOG).field(&Size(0)).list(entries).list(directives))
    }

    /// Signals or otherwise controls processes, or with none our own job.
    pub fn control(&self, targets: &[Proc], directives: &[Info]) -> Result<Vec<Info>> {
        self.fetch(request(command::JOB_CONTROL).list(targets).list(directives))
    }

    /// Asks the scheduler for resources, or gives some back, and waits for the outcome.
    pub fn allocate(&self, kind: Allocation, infos: &[Info]) -> Result<Vec<Info>> {
        self.fetch(request(command::ALLOCATE).field(&(kind as u8)).list(infos))
    }

    /// Has the server watch for our [`Client::heartbeat`], as [`keys::MONITOR_HEARTBEAT_TIME`] and
    /// its kin direct.
    pub fn monitor_heartbeats(&self, directives: &[Info]) -> Result<()> {
        let what = Info::new(keys::MONITOR_HEARTBEAT, true);
        self.perform(
            request(command::MONITOR).field(&what).field(&Status::HEARTBEAT_ALERT).list(directives),
        )
    }

    /// Shows that we are alive.
    pub fn heartbeat(&self) -> Result<()> {
        self.send(HEARTBEAT_TAG, &[])
    }

    /// Ends the whole job with an exit status.
    pub fn abort(&self, status: i32, message: &str) -> Result<()> {
        self.perform(
            request(command::ABORT).field(&Status(status)).field(message).list::<Proc>(&[]),
        )
    }

    /// Leaves in good order. A rank that exits without this counts as failed.
    pub fn finalize(self) -> Result<()> {
        self.perform(&mut request(command::FINALIZE))
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // It ends the thread that reads, unless the server has done so already.
        let _ = lock(&self.stream).shutdown(Shutdown::Both);
    }
}

fn user() -> u32 {
    rustix::process::geteuid().as_raw()
}

fn request_with_keys(command: u8, keys: &[&str]) -> Writer {
    let mut writer = request(command);
    writer.field(&user()).field(&Size(keys.len() as u64));
    for &key in keys {
        writer.field(key);
    }
    writer
}

/// Returns our name, which a tool learns only now, and the index that the server knows us by.
fn greet(stream: &mut TcpStream, name: Option<Proc>) -> Result<(Proc, u32)> {
    let hello = Hello {
        is_tool: name.is_none(),
        name,
        version: VERSION.to_owned(),
        encoding: Encoding::V41,
    };
    stream.write_all(&hello.encode()).map_err(|_| Status::UNREACHABLE)?;
    let mut read = |length: usize| {
        let mut bytes = vec![0; length];
        stream.read_exact(&mut bytes).map(|()| bytes).map_err(|_| Status::UNREACHABLE)
    };
    let word = |bytes: Vec<u8>| bytes.iter().fold(0, |word, &byte| word << 8 | u32::from(byte));
    Status(word(read(4)?) as i32).ok()?;
    if let Some(name) = hello.name {
        return Ok((name, word(read(4)?)));
    }
    let nspace = read(NAME_FIELD)?;
    let nspace =
        String::from_utf8_lossy(nspace.split(|&byte| byte == 0).next().unwrap_or_default());
    let me = Proc::new(nspace, Rank(word(read(4)?)));
    let _server = read(NAME_FIELD + 4)?;
    Status(word(read(4)?) as i32).ok().map(|()| (me, 0))
}

/// Reads one message and passes it on.
fn receive(mut stream: &TcpStream, waiting: &Waiting, events: &mpsc::Sender<Event>) -> Result<()> {
    let mut header = [0; HEADER];
    stream.read_exact(&mut header).map_err(|_| Status::LOST_CONNECTION)?;
    let frame = Frame::parse(&header, false)?;
    let mut body = vec![0; frame.length];
    stream.read_exact(&mut body).map_err(|_| Status::LOST_CONNECTION)?;
    if frame.tag == EVENT_TAG {
        return events.send(read_event(&body)?).map_err(|_| Status::LOST_CONNECTION);
    }
    let waiter = lock(waiting).as_mut().and_then(|waiting| waiting.remove(&frame.tag));
    waiter.map_or(Ok(()), |waiter| waiter.send(body).map_err(|_| Status::LOST_CONNECTION))
}

fn read_event(message: &[u8]) -> Result<Event> {
    let mut reader = Reader::new(message);
    let _command: u8 = reader.field()?;
    Ok(Event {
        code: reader.field()?,
        source: reader.field()?,
        infos: reader.list()?,
        range: reader.field().unwrap_or(Range::Undefined),
    })
}

/// A server's rendezvous file, which belongs to our user and may lie a few folders down.
fn find(dir: &Path, suffix: &str, depth: u32) -> Option<PathBuf> {
    fs::read_dir(dir).ok()?.flatten().find_map(|entry| {
        let data = entry
            .metadata()
            .ok()
            .filter(|data| std::os::unix::fs::MetadataExt::uid(data) == user())?;
        let name = entry.file_name().into_string().ok()?;
        if data.is_dir() {
            return find(&entry.path(), suffix, depth.checked_sub(1)?);
        }
        (name.starts_with("pmix.") && name.ends_with(suffix)).then(|| entry.path())
    })
}
