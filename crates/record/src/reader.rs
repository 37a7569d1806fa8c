//! Reads a published record.

use std::fs::File;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, OpenFlags, OptionalExtension};

use crate::error::{Error, FORMAT};
use crate::header::Header;
use crate::section::Section;

pub(crate) const RECORD_FILE: &str = "record.sqlite";
/// A copy of the header beside the record, so that listing runs opens no database. It also has the
/// latest heartbeat.
pub(crate) const HEADER_FILE: &str = "header.json";

/// The copy of the header in a run's folder, if it is sound.
pub(crate) fn header_copy(dir: &Path) -> Option<Header> {
    serde_json::from_slice(&std::fs::read(dir.join(HEADER_FILE)).ok()?).ok()
}

/// Opens a database without file locks, which shared file systems often lack. That is safe because
/// a published record is replaced, never changed.
pub(crate) fn open_unlocked(path: &Path, flags: OpenFlags) -> rusqlite::Result<Connection> {
    Connection::open_with_flags_and_vfs(path, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX, c"unix-none")
}

/// The latest published snapshot of a run.
#[derive(Debug)]
pub struct Record {
    dir: PathBuf,
    path: PathBuf,
    db: Connection,
    header: Header,
}

impl Record {
    /// Opens the record in a run's folder.
    pub fn open(dir: &Path) -> Result<Self, Error> {
        let path = dir.join(RECORD_FILE);
        // SQLite does not say why a file will not open.
        File::open(&path).map_err(Error::io(&path))?;
        let db =
            open_unlocked(&path, OpenFlags::SQLITE_OPEN_READ_ONLY).map_err(Error::sql(&path))?;
        let format = db.pragma_query_value(None, "user_version", |row| row.get(0));
        match format.map_err(Error::sql(&path))? {
            0 => return Err(Error::NotARecord { path }),
            format if format > FORMAT => return Err(Error::TooNew { path, format }),
            _ => {}
        }
        let Some(mut header) = section::<Header>(&db, &path)? else {
            return Err(Error::NotARecord { path });
        };
        if header.exit_code.is_none() {
            header.alive_at = header_copy(dir).and_then(|copy| copy.alive_at).or(header.alive_at);
        }
        Ok(Self { dir: dir.to_owned(), path, db, header })
    }

    /// What the record says of its run.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The run's folder.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Reads a section, if the run wrote it.
    pub fn get<S: Section>(&self) -> Result<Option<S>, Error> {
        section(&self.db, &self.path)
    }

    /// Runs a query on the record's tables.
    pub fn query<T>(
        &self,
        read: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, Error> {
        read(&self.db).map_err(Error::sql(&self.path))
    }
}

fn section<S: Section>(db: &Connection, path: &Path) -> Result<Option<S>, Error> {
    let json: Option<String> = db
        .query_row("SELECT json FROM section WHERE name = ?1", [S::NAME], |row| row.get(0))
        .optional()
        .map_err(Error::sql(path))?;
    json.map(|json| serde_json::from_str(&json)).transpose().map_err(|cause| Error::Section {
        path: path.to_owned(),
        name: S::NAME,
        cause,
    })
}
