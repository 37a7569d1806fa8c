//! An authenticated, encrypted TCP link between two of our processes that share a key: the Noise
//! protocol's `NNpsk0` pattern, carrying postcard messages that are compressed when large.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use snow::StatelessTransportState;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

const PATTERN: &str = "Noise_NNpsk0_25519_ChaChaPoly_BLAKE2s";
/// Messages have no schema of their own, so both ends must be the same release.
const RELEASE: &str = env!("CARGO_PKG_VERSION");
/// The bytes that authenticate a Noise record.
const TAG: usize = 16;
/// How much of a message fits in a record of 65,535 bytes, beside the tag and a byte of flags.
const PIECE: usize = u16::MAX as usize - TAG - 1;
/// The flag of a record that is not its message's last.
const MORE: u8 = 1;
/// The flag of a compressed message's records.
const COMPRESSED: u8 = 2;
/// Messages of this many bytes or more are compressed.
const COMPRESS_FROM: usize = 1024;
/// The largest message, which is the data of a collecting fence.
const MAX_MESSAGE: usize = 1 << 30;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

/// The secret that both ends hold.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Key([u8; 32]);

impl Key {
    fn random() -> io::Result<Self> {
        let mut key = [0; 32];
        getrandom::fill(&mut key).map_err(|error| io::Error::other(error.to_string()))?;
        Ok(Self(key))
    }
}

/// How to reach a listener. It holds the key, so it must stay off command lines.
#[derive(Clone, Serialize, Deserialize)]
pub struct Contact {
    release: String,
    key: Key,
    port: u16,
    /// Names the listener's kernel and network namespace, from which loopback reaches it.
    network: String,
    /// Its other addresses; none if it listens on loopback only.
    addresses: Vec<IpAddr>,
}

/// Who can reach a listener.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// It listens on loopback.
    ThisHost,
    /// It listens on every interface.
    OtherHosts,
}

/// A listening socket that admits only those who have its [`Contact`].
pub struct Listener {
    socket: std::net::TcpListener,
    contact: Contact,
}

impl Listener {
    /// Listens on the first of `ports` that is free, or with none on any.
    pub fn bind(reach: Reach, ports: Option<RangeInclusive<u16>>) -> io::Result<Self> {
        let other_hosts = reach == Reach::OtherHosts;
        let ports = ports.unwrap_or(0..=0);
        let bind = |address: IpAddr| {
            let choices = ports.clone().map(|port| std::net::SocketAddr::new(address, port));
            std::net::TcpListener::bind(&choices.collect::<Vec<_>>()[..]).map_err(|error| {
                match *ports.end() {
                    0 => error,
                    last => io::Error::new(
                        error.kind(),
                        format!("ports {}-{last}: {error}", ports.start()),
                    ),
                }
            })
        };
        let socket = if other_hosts {
            bind(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| bind(Ipv4Addr::UNSPECIFIED.into()))?
        } else {
            bind(Ipv4Addr::LOCALHOST.into())?
        };
        socket.set_nonblocking(true)?;
        let contact = Contact {
            release: RELEASE.to_owned(),
            key: Key::random()?,
            port: socket.local_addr()?.port(),
            network: this_network(),
            addresses: if other_hosts { crate::sys::interface_addresses() } else { Vec::new() },
        };
        Ok(Self { socket, contact })
    }

    /// What a peer needs to connect.
    pub fn contact(&self) -> &Contact {
        &self.contact
    }

    /// Runs `admitted` for each peer that proves it has the key, with the peer's first message.
    pub async fn serve<T, F>(self, admitted: F) -> io::Result<()>
    where
        T: DeserializeOwned + Send,
        F: Fn(T, Sender, Receiver) + Clone + Send + 'static,
    {
        let socket = TcpListener::from_std(self.socket)?;
        let key = self.contact.key;
        loop {
            let Ok((stream, _)) = socket.accept().await else {
                // Descriptors have run out, and handshakes that time out will free some.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let admitted = admitted.clone();
            tokio::spawn(tokio::time::timeout(HANDSHAKE_TIMEOUT, async move {
                let (sender, mut receiver) = handshake(stream, key, Role::Responder).await?;
                // A handshake could be a replay; a first message could not.
                let first = receiver.receive().await?;
                admitted(first, sender, receiver);
                io::Result::Ok(())
            }));
        }
    }
}

fn this_network() -> String {
    let kernel = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    format!(
        "{} {}",
        kernel.trim(),
        std::fs::read_link("/proc/self/ns/net").unwrap_or_default().display()
    )
}

impl Contact {
    /// Reads a contact file, if there is one.
    pub fn read(path: &Path) -> io::Result<Option<Self>> {
        match std::fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            bytes => Ok(Some(serde_json::from_slice(&bytes?)?)),
        }
    }

    /// The content of a contact file, which only this user may be able to read.
    pub fn to_file_content(&self) -> Vec<u8> {
        serde_json::to_vec(self).unwrap_or_default()
    }

    /// The TCP port that the listener has.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Makes other hosts try these addresses instead of every interface's.
    pub fn use_only(&mut self, addresses: Vec<IpAddr>) {
        self.addresses = addresses;
    }

    /// Connects by whichever address answers first. The caller must send the first message.
    pub async fn connect(&self) -> io::Result<(Sender, Receiver)> {
        if self.release != RELEASE {
            return Err(io::Error::other(format!(
                "it runs regatta {}, and this is {RELEASE}",
                self.release
            )));
        }
        let loopback = [IpAddr::from(Ipv4Addr::LOCALHOST)];
        let addresses =
            if self.network == this_network() { &loopback[..] } else { &self.addresses };
        let mut attempts = JoinSet::new();
        for &address in addresses {
            let Self { port, key, .. } = *self;
            attempts.spawn(async move {
                let attempt = async {
                    let stream = TcpStream::connect((address, port)).await?;
                    handshake(stream, key, Role::Initiator).await
                };
                let outcome = tokio::time::timeout(HANDSHAKE_TIMEOUT, attempt)
                    .await
                    .unwrap_or_else(|late| Err(late.into()));
                outcome.map_err(|error| {
                    io::Error::new(error.kind(), format!("{address} port {port}: {error}"))
                })
            });
        }
        let mut failure = io::Error::other("it listens only on its own host");
        while let Some(outcome) = attempts.join_next().await {
            match outcome? {
                Ok(link) => return Ok(link),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }
}

/// Which end of a handshake this is.
enum Role {
    Initiator,
    Responder,
}

async fn handshake(stream: TcpStream, key: Key, role: Role) -> io::Result<(Sender, Receiver)> {
    stream.set_nodelay(true)?;
    let (reader, mut writer) = stream.into_split();
    let mut reader = BufReader::new(reader);
    let builder = snow::Builder::new(PATTERN.parse().map_err(refused)?);
    let builder = builder
        .psk(0, &key.0)
        .and_then(|builder| builder.prologue(RELEASE.as_bytes()))
        .map_err(refused)?;
    let state = match role {
        Role::Initiator => builder.build_initiator(),
        Role::Responder => builder.build_responder(),
    };
    let mut state = state.map_err(refused)?;
    let mut buffer = [0; 128];
    while !state.is_handshake_finished() {
        if state.is_my_turn() {
            let length = state.write_message(&[], &mut buffer).map_err(refused)?;
            writer.write_all(&[&(length as u16).to_be_bytes(), &buffer[..length]].concat()).await?;
        } else {
            state
                .read_message(&read_record(&mut reader, buffer.len()).await?, &mut buffer)
                .map_err(refused)?;
        }
    }
    let cipher = Arc::new(state.into_stateless_transport_mode().map_err(refused)?);
    Ok((
        Sender { writer, cipher: cipher.clone(), nonce: 0 },
        Receiver { reader, cipher, nonce: 0, received: 0 },
    ))
}

fn refused(error: snow::Error) -> io::Error {
    io::Error::new(
        io::ErrorKind::PermissionDenied,
        format!("the peer does not have the key ({error})"),
    )
}

/// Reads one Noise record of at most `limit` bytes, which follows its length.
async fn read_record(reader: &mut (impl AsyncRead + Unpin), limit: usize) -> io::Result<Vec<u8>> {
    let length = usize::from(reader.read_u16().await?);
    if length > limit {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut bytes = vec![0; length];
    reader.read_exact(&mut bytes).await?;
    Ok(bytes)
}

/// A message as it is encrypted.
pub struct Encoded {
    /// The serialized message.
    pub bytes: Vec<u8>,
    is_compressed: bool,
}

/// Serializes a message, and compresses it if it is large.
pub fn encode(message: &impl Serialize) -> io::Result<Encoded> {
    let plain = postcard::to_stdvec(message).map_err(io::Error::other)?;
    if plain.len() < COMPRESS_FROM {
        return Ok(Encoded { bytes: plain, is_compressed: false });
    }
    Ok(Encoded { bytes: zstd::bulk::compress(&plain, 1)?, is_compressed: true })
}

/// The sending half of a link.
pub struct Sender {
    writer: OwnedWriteHalf,
    cipher: Arc<StatelessTransportState>,
    nonce: u64,
}

impl Sender {
    /// Sends a message, and returns the number of bytes that it took.
    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<usize> {
        let Encoded { bytes, is_compressed } = encode(message)?;
        let mut rest = &bytes[..];
        let mut sent = 0;
        loop {
            let piece = rest.split_off(..rest.len().min(PIECE)).unwrap_or_default();
            let mut flags = if is_compressed { COMPRESSED } else { 0 };
            if !rest.is_empty() {
                flags |= MORE;
            }
            let length = 1 + piece.len() + TAG;
            let mut record = vec![0; 2 + length];
            record[..2].copy_from_slice(&(length as u16).to_be_bytes());
            self.cipher
                .write_message(self.nonce, &[&[flags], piece].concat(), &mut record[2..])
                .map_err(refused)?;
            self.nonce += 1;
            self.writer.write_all(&record).await?;
            sent += record.len();
            if rest.is_empty() {
                return Ok(sent);
            }
        }
    }
}

/// The receiving half of a link.
pub struct Receiver {
    reader: BufReader<OwnedReadHalf>,
    cipher: Arc<StatelessTransportState>,
    nonce: u64,
    /// The bytes received so far.
    pub received: u64,
}

impl Receiver {
    /// The next message. It must not be cancelled part way.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut bytes = Vec::new();
        let mut flags = MORE;
        while flags & MORE != 0 {
            let record = read_record(&mut self.reader, usize::MAX).await?;
            let mut plain = vec![0; record.len()];
            let length =
                self.cipher.read_message(self.nonce, &record, &mut plain).map_err(refused)?;
            self.nonce += 1;
            self.received += 2 + record.len() as u64;
            if bytes.len() >= MAX_MESSAGE {
                return Err(io::ErrorKind::InvalidData.into());
            }
            let (first, piece) = plain[..length].split_first().ok_or(io::ErrorKind::InvalidData)?;
            flags = *first;
            bytes.extend_from_slice(piece);
        }
        if flags & COMPRESSED != 0 {
            let size = zstd::zstd_safe::get_frame_content_size(&bytes).ok().flatten().unwrap_or(0);
            bytes = zstd::bulk::decompress(&bytes, MAX_MESSAGE.min(size as usize))?;
        }
        postcard::from_bytes(&bytes).map_err(io::Error::other)
    }
}

/// Runs a future on this thread, and does not wait for blocking work that it leaves behind.
pub fn block_on<T>(future: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(future);
    runtime.shutdown_background();
    result
}
