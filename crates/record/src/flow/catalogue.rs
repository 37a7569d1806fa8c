//! Finding tasks among many runs without opening their records.
//!
//! A finished flow leaves a sorted list of hashes of the files it read and made and the sites it
//! used. One that is live or was killed has none, and its record and journal are read instead.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::PathBuf;

use super::rows::{Flow, Made};
use crate::{Error, Home, Kind, Record, RunId};

pub(super) const INDEX: &str = "files.index";
pub(super) const JOURNAL: &str = "journal.jsonl";
const INDEX_MAGIC: &[u8; 8] = b"rgindex1";

/// FNV-1a of a role and a name. It is stored, so it must never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Key(pub(super) i64);

impl Key {
    fn of(role: u8, name: &str) -> Self {
        let bytes = std::iter::once(role).chain(name.bytes());
        Self(
            bytes
                .fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
                    (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
                })
                .cast_signed(),
        )
    }

    pub(super) fn output(path: &str) -> Self {
        Self::of(b'o', path)
    }

    pub(super) fn input(path: &str) -> Self {
        Self::of(b'i', path)
    }

    pub(super) fn site(name: &str) -> Self {
        Self::of(b's', name)
    }

    pub(super) fn all_of(made: &Made) -> impl Iterator<Item = Self> {
        let outputs = made.outputs.iter().map(|output| Self::output(&output.path));
        outputs
            .chain(made.inputs.iter().map(|input| Self::input(&input.path)))
            .chain([Self::site(&made.site)])
    }

    /// The contents of an index file.
    pub(super) fn index(mut keys: Vec<Self>) -> Vec<u8> {
        keys.sort_unstable();
        keys.dedup();
        INDEX_MAGIC.iter().copied().chain(keys.iter().flat_map(|key| key.0.to_le_bytes())).collect()
    }
}

/// What the journal holds beyond the latest snapshot, and which of those tasks made each path.
type Unpublished = (Vec<Made>, HashMap<Key, Vec<usize>>);

/// One flow among those of a home.
pub(super) struct Entry {
    pub(super) run: RunId,
    dir: PathBuf,
    index: Option<Vec<u8>>,
    unpublished: OnceCell<Unpublished>,
}

/// Every flow, oldest first.
pub(super) fn flows(home: &Home) -> Result<Vec<Entry>, Error> {
    let entry = |run: RunId| {
        let dir = home.dir(&run);
        let index = fs::read(dir.join(INDEX)).ok().filter(|index| index.starts_with(INDEX_MAGIC));
        let is_flow =
            index.is_some() || home.header(&run).is_ok_and(|header| header.kind == Kind::Flow);
        is_flow.then(|| Entry { run, dir, index, unpublished: OnceCell::new() })
    };
    Ok(home.runs()?.into_iter().filter_map(entry).collect())
}

impl Entry {
    fn keys(&self) -> Option<&[[u8; 8]]> {
        Some(&self.index.as_ref()?.as_chunks().0[1..])
    }

    /// Whether this flow may have had to do with the file or site of `key`.
    pub(super) fn may_hold(&self, key: Key) -> bool {
        self.keys().is_none_or(|keys| {
            keys.binary_search_by_key(&key.0, |bytes| i64::from_le_bytes(*bytes)).is_ok()
        })
    }

    pub(super) fn may_hold_any(&self, is_wanted: impl Fn(Key) -> bool) -> bool {
        self.keys()
            .is_none_or(|keys| keys.iter().any(|bytes| is_wanted(Key(i64::from_le_bytes(*bytes)))))
    }

    pub(super) fn open(&self) -> Result<Record, Error> {
        Record::open(&self.dir)
    }

    fn unpublished(&self, record: &Record) -> &Unpublished {
        self.unpublished.get_or_init(|| {
            let published =
                record.get::<Flow>().ok().flatten().map_or(0, |flow| flow.journal_bytes);
            let journal = File::open(self.dir.join(JOURNAL))
                .and_then(|mut file| file.seek(SeekFrom::Start(published)).map(|_| file));
            // A kill can cut the last line short.
            let lines = journal
                .into_iter()
                .flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
            let tasks: Vec<Made> =
                lines.filter_map(|line| serde_json::from_str(&line).ok()).collect();
            let mut makers: HashMap<Key, Vec<usize>> = HashMap::new();
            for (at, made) in tasks.iter().enumerate() {
                for output in &made.outputs {
                    makers.entry(Key::output(&output.path)).or_default().push(at);
                }
            }
            (tasks, makers)
        })
    }

    /// The tasks that made `path`, latest first.
    pub(super) fn makers(&self, record: &Record, path: &str) -> Result<Vec<Made>, Error> {
        let key = Key::output(path);
        let (tasks, makers) = self.unpublished(record);
        let mut found: Vec<Made> =
            makers.get(&key).into_iter().flatten().rev().map(|at| tasks[*at].clone()).collect();
        let sql = "SELECT json FROM flow_output JOIN flow_made ON id = made WHERE key = ? ORDER BY made DESC";
        let stored: Vec<String> = record
            .query(|db| db.prepare_cached(sql)?.query_map([key.0], |row| row.get(0))?.collect())?;
        found.extend(stored.iter().filter_map(|json| serde_json::from_str(json).ok()));
        found.retain(|made| made.outputs.iter().any(|output| output.path == path));
        Ok(found)
    }

    /// Visits every task, in the order they ended or its reverse.
    pub(super) fn each_task(
        &self,
        latest_first: bool,
        mut visit: impl FnMut(&Made),
    ) -> Result<(), Error> {
        let record = self.open()?;
        let (unpublished, _) = self.unpublished(&record);
        if latest_first {
            for made in unpublished.iter().rev() {
                visit(made);
            }
        }
        record.query(|db| {
            let mut query = db.prepare(&format!(
                "SELECT json FROM flow_made ORDER BY id {}",
                if latest_first { "DESC" } else { "" }
            ))?;
            for json in query.query_map([], |row| row.get::<_, String>(0))? {
                if let Ok(made) = serde_json::from_str(&json?) {
                    visit(&made);
                }
            }
            Ok(())
        })?;
        if !latest_first {
            for made in unpublished {
                visit(made);
            }
        }
        Ok(())
    }
}
