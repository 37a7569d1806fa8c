//! An authenticated, encrypted TCP link between two of our processes that share a key: the Noise
//! protocol's `NNpsk0` pattern, carrying postcard messages that are compressed when large.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;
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
/// A Noise record holds 65,535 bytes, of which 16 are its tag and one is our flags.
const TAG: usize = 16;
const PIECE: usize = u16::MAX as usize - TAG - 1;
const MORE: u8 = 1;
const COMPRESSED: u8 = 2;
const COMPRESS_FROM: usize = 1024;
/// The largest message, which is the data of a collecting fence.
const MAX_MESSAGE: usize = 1 << 30;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

/// The secret that both ends hold.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Key([u8; 32]);

impl Key {
    pub fn random() -> io::Result<Self> {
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

/// A listening socket that admits only those who have its [`Contact`].
pub struct Listener {
    socket: std::net::TcpListener,
    contact: Contact,
}

impl Listener {
    /// Listens on loopback, or for `other_hosts` on every interface.
    pub fn bind(other_hosts: bool) -> io::Result<Self> {
        Self::bind_within(other_hosts, 0..=0)
    }

    /// The same, on the first of these ports that is free.
    pub fn bind_within(other_hosts: bool, ports: RangeInclusive<u16>) -> io::Result<Self> {
        let bind = |address: IpAddr| {
            let choices = ports.clone().map(|port| std::net::SocketAddr::new(address, port));
            std::net::TcpListener::bind(&choices.collect::<Vec<_>>()[..])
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

    pub fn contact(&self) -> &Contact {
        &self.contact
    }

    /// Runs `admitted` for each peer that proves it has the key, with the peer's first message.
    pub async fn serve<T, F>(self, admitted: F) -> io::Result<()>
    where
        T: DeserializeOwned + Send,
        F: Fn(T, Sender, Receiver) + Clone + Send + 'static,
    {
        let (socket, key) = (TcpListener::from_std(self.socket)?, self.contact.key);
        loop {
            let Ok((stream, _)) = socket.accept().await else {
                // Descriptors have run out, and handshakes that time out will free some.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let admitted = admitted.clone();
            tokio::spawn(tokio::time::timeout(HANDSHAKE_TIMEOUT, async move {
                let (sender, mut receiver) = handshake(stream, key, false).await?;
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
            let (port, key) = (self.port, self.key);
            attempts.spawn(async move {
                let attempt = async {
                    handshake(TcpStream::connect((address, port)).await?, key, true).await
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

async fn handshake(stream: TcpStream, key: Key, initiates: bool) -> io::Result<(Sender, Receiver)> {
    stream.set_nodelay(true)?;
    let (reader, mut writer) = stream.into_split();
    let mut reader = BufReader::new(reader);
    let builder = snow::Builder::new(PATTERN.parse().map_err(refused)?);
    let builder = builder
        .psk(0, &key.0)
        .and_then(|builder| builder.prologue(RELEASE.as_bytes()))
        .map_err(refused)?;
    let mut state = if initiates { builder.build_initiator() } else { builder.build_responder() }
        .map_err(refused)?;
    let mut buffer = [0; 128];
    while !state.is_handshake_finished() {
        if state.is_my_turn() {
            let length = state.write_message(&[], &mut buffer).map_err(refused)?;
            writer.write_all(&[&(length as u16).to_be_bytes(), &buffer[..length]].concat()).await?;
        } else {
            state
                .read_message(&record(&mut reader, buffer.len()).await?, &mut buffer)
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

async fn record(reader: &mut (impl AsyncRead + Unpin), limit: usize) -> io::Result<Vec<u8>> {
    let length = usize::from(reader.read_u16().await?);
    if length > limit {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut bytes = vec![0; length];
    reader.read_exact(&mut bytes).await?;
    Ok(bytes)
}

/// A message as it is encrypted, and whether it is compressed.
pub(crate) fn encode(message: &impl Serialize) -> io::Result<(Vec<u8>, bool)> {
    let plain = postcard::to_stdvec(message).map_err(io::Error::other)?;
    if plain.len() < COMPRESS_FROM {
        return Ok((plain, false));
    }
    Ok((zstd::bulk::compress(&plain, 1)?, true))
}

pub struct Sender {
    writer: OwnedWriteHalf,
    cipher: Arc<StatelessTransportState>,
    nonce: u64,
}

impl Sender {
    /// Sends a message, and gives the number of bytes that it took.
    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<usize> {
        let (bytes, compressed) = encode(message)?;
        let (mut rest, mut sent) = (&bytes[..], 0);
        loop {
            let piece = rest.split_off(..rest.len().min(PIECE)).unwrap_or_default();
            let flags = (u8::from(!rest.is_empty()) * MORE) | (u8::from(compressed) * COMPRESSED);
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
        let (mut bytes, mut flags) = (Vec::new(), MORE);
        while flags & MORE != 0 {
            let record = record(&mut self.reader, usize::MAX).await?;
            let mut plain = vec![0; record.len()];
            let length =
                self.cipher.read_message(self.nonce, &record, &mut plain).map_err(refused)?;
            (self.nonce, self.received) = (self.nonce + 1, self.received + 2 + record.len() as u64);
            let piece = plain[..length].split_first().filter(|_| bytes.len() < MAX_MESSAGE);
            let (first, piece) = piece.ok_or(io::ErrorKind::InvalidData)?;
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
