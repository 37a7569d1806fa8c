//! Asks the kernel which user owns the other end of a loopback connection. PMIx's own credential is
//! only what the peer claims.

use std::io;
use std::net::SocketAddr;

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLM_F_REQUEST: u16 = 1;
const TCP_ESTABLISHED: u8 = 1;
/// The length of `nlmsghdr`, and of it with `inet_diag_req_v2`.
const HEADER: usize = 16;
const REQUEST: u32 = 72;
/// Offsets in `inet_diag_msg`.
const STATE: usize = 1;
const UID: usize = 64;
const INODE: usize = 68;

/// Whether the peer of a connection that we accepted runs as our own user. If the kernel will not
/// tell, it does not.
pub fn is_own_user(local: SocketAddr, peer: SocketAddr) -> io::Result<bool> {
    let (SocketAddr::V4(local), SocketAddr::V4(peer)) = (local, peer) else { return Ok(false) };
    let mut request = REQUEST.to_ne_bytes().to_vec();
    request.extend([SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST].map(u16::to_ne_bytes).as_flattened());
    request.extend([0; 8]);
    request.extend([AddressFamily::INET.as_raw() as u8, 6, 0, 0]);
    request.extend((1u32 << TCP_ESTABLISHED).to_ne_bytes());
    // The peer's socket has our address as its destination.
    request.extend([peer.port(), local.port()].map(u16::to_be_bytes).as_flattened());
    for address in [peer.ip(), local.ip()] {
        request.extend(address.octets().into_iter().chain([0; 12]));
    }
    // Any interface, no cookie.
    request.extend([0; 4].into_iter().chain([0xff; 8]));

    let family = AddressFamily::NETLINK;
    let flags = SocketFlags::CLOEXEC;
    let socket =
        rustix::net::socket_with(family, SocketType::DGRAM, flags, Some(netlink::SOCK_DIAG))?;
    rustix::net::send(&socket, &request, SendFlags::empty())?;
    let mut reply = [0; 512];
    let (length, _) = rustix::net::recv(&socket, &mut reply, RecvFlags::empty())?;
    if length < HEADER + INODE + 4 || reply[4..6] != SOCK_DIAG_BY_FAMILY.to_ne_bytes() {
        return Ok(false);
    }
    let message = &reply[HEADER..];
    // Once the peer has closed, its socket has no inode and shows as root's.
    let open = message[STATE] == TCP_ESTABLISHED && message[INODE..INODE + 4] != [0; 4];
    Ok(open && message[UID..UID + 4] == rustix::process::geteuid().as_raw().to_ne_bytes())
}
