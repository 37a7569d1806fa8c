//! The greeting with which a client or tool begins.

use super::fields::{Encoding, PLAIN_BUFFER};
use super::frame::Frame;
use super::reader::Reader;
use crate::process::{Proc, Rank};
use crate::status::Status;

/// A namespace in a handshake reply is padded to this length.
pub(crate) const NAME_FIELD: usize = 256;

/// The first message on a connection.
pub(crate) struct Hello {
    /// Who connects. A tool that wants to be given a name has none.
    pub(crate) name: Option<Proc>,
    pub(crate) is_tool: bool,
    /// The library's version, which decides the shape of a few replies.
    pub(crate) version: String,
    pub(crate) encoding: Encoding,
}

impl Hello {
    pub(crate) fn parse(body: &[u8]) -> Result<Self, Status> {
        let mut reader = Reader::new(body);
        let security = c_string(&mut reader)?;
        // The credential is only the peer's own claim; the listener asks the kernel instead.
        let credential = word(&mut reader)?;
        reader.take(credential as usize)?;
        // A client is of kind 0. The others are tools and launchers, which add their user and group.
        let kind = reader.byte()?;
        if kind != 0 {
            reader.take(8)?;
        }
        let name = match kind {
            3 | 6 => None,
            0 | 4 | 5 | 7 => Some(Proc::new(c_string(&mut reader)?, Rank(word(&mut reader)?))),
            _ => return Err(Status::NOT_SUPPORTED),
        };
        let version = c_string(&mut reader)?;
        let encoding = match c_string(&mut reader)?.as_str() {
            "v3" => Encoding::V3,
            "v41" => Encoding::V41,
            _ => return Err(Status::NOT_SUPPORTED),
        };
        if security != "native" || reader.byte()? != PLAIN_BUFFER {
            return Err(Status::NOT_SUPPORTED);
        }
        Ok(Self { name, is_tool: kind != 0, version, encoding })
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let ids = [rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw()];
        let mut body = b"native\0\0\0\0\x08".to_vec();
        body.extend(ids.map(u32::to_ne_bytes).as_flattened());
        match &self.name {
            Some(name) => {
                body.extend(format!("\0{}\0", name.nspace).bytes());
                body.extend(name.rank.0.to_be_bytes());
            }
            None => {
                body.push(3);
                body.extend(ids.map(u32::to_be_bytes).as_flattened());
            }
        }
        body.extend(format!("{}\0v41\0\x01hash\0", self.version).bytes());
        Frame::wrap_greeting(&body)
    }

    pub(crate) fn major_version(&self) -> u32 {
        self.version.split('.').next().and_then(|major| major.parse().ok()).unwrap_or(0)
    }
}

fn c_string(reader: &mut Reader<'_>) -> Result<String, Status> {
    let length = reader.rest().iter().position(|&byte| byte == 0).ok_or(Status::UNPACK_FAILURE)?;
    Ok(String::from_utf8_lossy(&reader.take(length + 1)?[..length]).into_owned())
}

fn word(reader: &mut Reader<'_>) -> Result<u32, Status> {
    Ok(reader.take(4)?.iter().fold(0, |word, &byte| word << 8 | u32::from(byte)))
}
