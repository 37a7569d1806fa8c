//! A file's bytes with edits laid over them. Untouched ranges are never read into memory.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use crate::error::{Cause, Result};

/// The largest table read at once. LLVM's string table, among the largest there are, is 4 MiB.
const MAX_READ: u64 = 256 << 20;

#[derive(Clone, Debug)]
enum Piece {
    File { file: Arc<File>, offset: u64, len: u64 },
    Bytes(Vec<u8>),
    Zeros(u64),
}

impl Piece {
    fn len(&self) -> u64 {
        match self {
            Self::File { len, .. } | Self::Zeros(len) => *len,
            Self::Bytes(bytes) => bytes.len() as u64,
        }
    }

    fn slice(&self, start: u64, end: u64) -> Self {
        match self {
            Self::File { file, offset, .. } => {
                Self::File { file: file.clone(), offset: offset + start, len: end - start }
            }
            Self::Bytes(bytes) => Self::Bytes(bytes[start as usize..end as usize].to_vec()),
            Self::Zeros(_) => Self::Zeros(end - start),
        }
    }
}

/// The contents of a file, as they are or as they will be.
#[derive(Clone, Debug)]
pub(crate) struct Image {
    pieces: Vec<Piece>,
}

impl Image {
    pub(crate) fn of_file(file: Arc<File>, len: u64) -> Self {
        Self { pieces: vec![Piece::File { file, offset: 0, len }] }
    }

    pub(crate) fn of_bytes(bytes: Vec<u8>) -> Self {
        Self { pieces: vec![Piece::Bytes(bytes)] }
    }

    pub(crate) fn len(&self) -> u64 {
        self.pieces.iter().map(Piece::len).sum()
    }

    /// Whether `len` bytes at `offset` lie inside the file.
    pub(crate) fn holds(&self, offset: u64, len: u64) -> bool {
        offset.checked_add(len).is_some_and(|end| end <= self.len())
    }

    pub(crate) fn read(&self, offset: u64, len: u64) -> Result<Vec<u8>> {
        if !self.holds(offset, len) {
            return Err(Cause::Malformed("a table lies past the end of the file"));
        }
        if len > MAX_READ {
            return Err(Cause::Malformed("a table is larger than 256 MiB"));
        }
        let mut bytes = vec![0; len as usize];
        let mut done = 0;
        for piece in self.range(offset, offset + len) {
            let part = &mut bytes[done..done + piece.len() as usize];
            done += part.len();
            match piece {
                Piece::File { file, offset, .. } => file.read_exact_at(part, offset)?,
                Piece::Bytes(source) => part.copy_from_slice(&source),
                Piece::Zeros(_) => {}
            }
        }
        Ok(bytes)
    }

    /// Puts `bytes` where the `len` bytes at `offset` were.
    pub(crate) fn splice(&mut self, offset: u64, len: u64, bytes: Vec<u8>) {
        self.put(offset, len, Piece::Bytes(bytes));
    }

    pub(crate) fn insert_zeros(&mut self, offset: u64, len: u64) {
        self.put(offset, 0, Piece::Zeros(len));
    }

    /// Writes the image to an empty file. The kernel copies untouched ranges; zeros become holes.
    pub(crate) fn write_to(&self, mut out: &File) -> io::Result<()> {
        for piece in &self.pieces {
            match piece {
                Piece::File { file, offset, len } => {
                    let mut source = file.as_ref();
                    source.seek(SeekFrom::Start(*offset))?;
                    if io::copy(&mut source.take(*len), &mut out)? != *len {
                        return Err(io::ErrorKind::UnexpectedEof.into());
                    }
                }
                Piece::Bytes(bytes) => out.write_all(bytes)?,
                Piece::Zeros(len) => out.seek_relative(*len as i64)?,
            }
        }
        out.set_len(self.len())
    }

    fn put(&mut self, offset: u64, len: u64, piece: Piece) {
        let mut pieces = self.range(0, offset);
        pieces.push(piece);
        pieces.extend(self.range(offset + len, self.len()));
        self.pieces = pieces;
    }

    fn range(&self, start: u64, end: u64) -> Vec<Piece> {
        let mut position = 0;
        let mut pieces = Vec::new();
        for piece in &self.pieces {
            let from = start.max(position);
            let to = end.min(position + piece.len());
            if from < to {
                pieces.push(piece.slice(from - position, to - position));
            }
            position += piece.len();
        }
        pieces
    }
}
