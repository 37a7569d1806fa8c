//! The sockets of the node's PMIx and PMI-1 server.

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;
use std::time::{Duration, SystemTime};

use regatta_pmix::Proc;
use regatta_pmix::engine::{self, Connection};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::task::AbortHandle;

use super::{Inbox, Input, Shell};
use regatta_node::Guard;

/// Every rank of a large node may connect at once.
const BACKLOG: u32 = 4096;

pub(super) struct Server {
    pub(super) uri: String,
    connections: BTreeMap<Connection, (UnboundedSender<Vec<u8>>, AbortHandle)>,
}

impl Server {
    /// Listens on loopback, and leaves the file by which tools find the server.
    pub(super) fn start(name: &Proc, guard: &Guard, inbox: Inbox) -> io::Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let listener = socket.listen(BACKLOG)?;
        let uri = engine::uri(name, listener.local_addr()?.port());
        tokio::spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => inbox.send(Input::Accepted(stream)),
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        });
        let (pid, user, group) =
            (guard.pid(), rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let path = guard.folder().join(format!("pmix.{}.tool.{pid}", regatta_host::name()));
        // Without it only tools are at a loss.
        let _ = std::fs::write(
            path,
            format!("{uri}\n{}\n{pid}\n{user}:{group}\n{now}\n", engine::VERSION),
        );
        Ok(Self { uri, connections: BTreeMap::new() })
    }

    pub(super) fn attach(
        &mut self,
        connection: Connection,
        stream: impl AsyncRead + AsyncWrite + Send + 'static,
        inbox: Inbox,
    ) {
        let (mut reader, mut writer) = tokio::io::split(stream);
        let (sender, mut queue) = mpsc::unbounded_channel::<Vec<u8>>();
        tokio::spawn(async move {
            while let Some(bytes) = queue.recv().await
                && writer.write_all(&bytes).await.is_ok()
            {}
        });
        let reading = tokio::spawn(async move {
            loop {
                let mut bytes = Vec::with_capacity(16 << 10);
                let length = reader.read_buf(&mut bytes).await.unwrap_or(0);
                inbox.send(Input::Bytes(connection, bytes));
                if length == 0 {
                    return;
                }
            }
        });
        self.connections.insert(connection, (sender, reading.abort_handle()));
    }

    pub(super) fn write(&mut self, connection: Connection, bytes: Vec<u8>) {
        if let Some((sender, _)) = self.connections.get(&connection) {
            // The reader reports a connection that has broken.
            let _ = sender.send(bytes);
        }
    }

    /// Closes a connection once what was written to it has gone out.
    pub(super) fn close(&mut self, connection: Connection) {
        if let Some((_, reading)) = self.connections.remove(&connection) {
            reading.abort();
        }
    }
}

impl Shell {
    pub(super) fn accept(&mut self, stream: TcpStream) {
        let is_ours = || regatta_pmix::is_own_user(stream.local_addr()?, stream.peer_addr()?);
        if is_ours().unwrap_or(false) && stream.set_nodelay(true).is_ok() {
            let connection = self.agent.pmix.open();
            self.server.attach(connection, stream, self.inbox.clone());
        }
    }
}
