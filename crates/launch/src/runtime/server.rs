//! The sockets of the node's PMIx and PMI server.

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;
use std::time::{Duration, SystemTime};

use regatta_node::Guard;
use regatta_pmix::Proc;
use regatta_pmix::engine::{self, Connection};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::task::AbortHandle;

use super::inbox::{Inbox, Input};

/// How many connections may wait to be accepted. Every rank of a large node may connect at once.
const BACKLOG: u32 = 4096;
const READ_BYTES: usize = 16 << 10;

/// Moves bytes between the server's state machine and the ranks and tools that are connected to it.
pub(super) struct PmixSockets {
    /// The address that ranks are given.
    pub(super) uri: String,
    sockets: BTreeMap<Connection, OpenSocket>,
    inbox: Inbox,
}

/// A connection to a rank or tool: the queue of bytes to write to it, and the tokio task that reads
/// it.
struct OpenSocket {
    to_write: UnboundedSender<Vec<u8>>,
    reading: AbortHandle,
}

impl PmixSockets {
    /// Listens on loopback, as the server with this name.
    pub(super) fn listen(name: &Proc, guard: &Guard, inbox: Inbox) -> io::Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let listener = socket.listen(BACKLOG)?;
        let uri = engine::uri(name, listener.local_addr()?.port());
        tokio::spawn(accept(listener, inbox.clone()));
        if let Err(error) = leave_file_for_tools(&uri, guard) {
            tracing::warn!("PMIx tools will not find this server: {error}");
        }
        Ok(Self { uri, sockets: BTreeMap::new(), inbox })
    }

    /// Starts to read and write a connection's socket.
    pub(super) fn attach(
        &mut self,
        connection: Connection,
        socket: impl AsyncRead + AsyncWrite + Send + 'static,
    ) {
        let (mut reader, mut writer) = tokio::io::split(socket);
        let (to_write, mut queue) = mpsc::unbounded_channel::<Vec<u8>>();
        tokio::spawn(async move {
            while let Some(bytes) = queue.recv().await
                && writer.write_all(&bytes).await.is_ok()
            {}
        });
        let inbox = self.inbox.clone();
        let reading = tokio::spawn(async move {
            let mut buffer = Vec::with_capacity(READ_BYTES);
            while let Ok(1..) = reader.read_buf(&mut buffer).await {
                inbox.send(Input::Received(connection, buffer.clone()));
                buffer.clear();
            }
            inbox.send(Input::Closed(connection));
        });
        self.sockets.insert(connection, OpenSocket { to_write, reading: reading.abort_handle() });
    }

    pub(super) fn write(&mut self, connection: Connection, bytes: Vec<u8>) {
        if let Some(socket) = self.sockets.get(&connection) {
            // A connection that has broken is reported by the tokio task that reads it.
            let _ = socket.to_write.send(bytes);
        }
    }

    /// Closes a connection once what was written to it has gone out.
    pub(super) fn close(&mut self, connection: Connection) {
        if let Some(socket) = self.sockets.remove(&connection) {
            socket.reading.abort();
        }
    }
}

async fn accept(listener: TcpListener, inbox: Inbox) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => inbox.send(Input::Accepted(stream)),
            // Descriptors may be short just now.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

/// Writes the file in which libpmix looks for the server of the process with the guard's pid.
fn leave_file_for_tools(uri: &str, guard: &Guard) -> io::Result<()> {
    let pid = guard.pid();
    let user = rustix::process::geteuid().as_raw();
    let group = rustix::process::getegid().as_raw();
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let path = guard.folder().join(format!("pmix.{}.tool.{pid}", regatta_host::name()));
    std::fs::write(path, format!("{uri}\n{}\n{pid}\n{user}:{group}\n{now}\n", engine::VERSION))
}
