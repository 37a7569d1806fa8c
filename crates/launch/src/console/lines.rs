//! Merges many ranks' output into one stream without mixing their lines.
//!
//! Whole lines go out at once. An unfinished one, such as a prompt, goes out after a moment, and its
//! rank then holds the stream until the line ends.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::message::Stream;
use crate::session::Source;

/// How long an unfinished line waits for its end before it is shown.
const PROMPT_DELAY: Duration = Duration::from_millis(50);
/// An unfinished line of more bytes than this does not wait.
const LONG_LINE: usize = 64 << 10;
/// How long other ranks' lines wait behind an unfinished one before it is interrupted.
const UNTAGGED_HOLD: Duration = Duration::from_secs(1);
/// The same where lines have tags, which the user has asked for to keep them apart.
const TAGGED_HOLD: Duration = Duration::from_secs(10);
/// How many bytes may pile up behind an unfinished line.
const MAX_HELD: usize = 16 << 20;

/// What each line of the ranks' output begins with.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Tag {
    /// Nothing.
    #[default]
    None,
    /// `[1,0]<stdout>:`, as under mpirun.
    JobRankAndStream,
    /// `[0] `, as under Hydra.
    Rank,
}

/// What one rank has printed to one stream, and has not been written.
struct UnwrittenOutput {
    bytes: Vec<u8>,
    /// The length of the whole lines among them.
    whole: usize,
    since: Duration,
    has_ended: bool,
}

/// One of the launcher's two output streams, which all ranks share.
pub(super) struct Lines {
    tag: Tag,
    waiting: BTreeMap<Source, UnwrittenOutput>,
    /// Who has begun a line on the stream, and when.
    holder: Option<(Source, Duration)>,
}

impl Lines {
    pub(super) fn new(tag: Tag) -> Self {
        Self { tag, waiting: BTreeMap::new(), holder: None }
    }

    fn is_tagged(&self) -> bool {
        self.tag != Tag::None
    }

    /// Takes a rank's bytes. There are none when its stream has ended.
    pub(super) fn push(&mut self, now: Duration, source: Source, bytes: &[u8]) {
        let waiting = self.waiting.entry(source).or_insert(UnwrittenOutput {
            bytes: Vec::new(),
            whole: 0,
            since: now,
            has_ended: false,
        });
        if let Some(last) = bytes.iter().rposition(|&byte| byte == b'\n') {
            waiting.whole = waiting.bytes.len() + last + 1;
        }
        waiting.bytes.extend_from_slice(bytes);
        waiting.has_ended = bytes.is_empty();
    }

    /// When [`Lines::drain`] may next have something without more input.
    pub(super) fn deadline(&self) -> Option<Duration> {
        let oldest = self.waiting.values().map(|waiting| waiting.since).min()?;
        Some(match self.holder {
            Some((_, since)) if self.is_tagged() => since.max(oldest) + TAGGED_HOLD,
            Some((_, since)) => since.max(oldest) + UNTAGGED_HOLD,
            None => oldest + PROMPT_DELAY,
        })
    }

    /// Appends what may be written now.
    pub(super) fn drain(&mut self, now: Duration, out: &mut Vec<u8>) {
        if !self.finish_line(now, out) {
            return;
        }
        for (source, mut waiting) in std::mem::take(&mut self.waiting) {
            let length = if waiting.has_ended { waiting.bytes.len() } else { waiting.whole };
            self.write(source, &waiting.bytes[..length], out);
            if waiting.has_ended && waiting.whole < length && self.is_tagged() {
                out.push(b'\n');
            }
            if length < waiting.bytes.len() {
                waiting.bytes.drain(..length);
                let since = if length > 0 { now } else { waiting.since };
                self.waiting.insert(source, UnwrittenOutput { whole: 0, since, ..waiting });
            }
        }
        let is_due = |_: &Source, waiting: &mut UnwrittenOutput| {
            waiting.since + PROMPT_DELAY <= now || waiting.bytes.len() > LONG_LINE
        };
        let due = self.waiting.extract_if(.., is_due).next();
        if let Some((source, waiting)) = due {
            self.write(source, &waiting.bytes, out);
            self.holder = Some((source, now));
        }
    }

    /// Continues the line that is on the stream, and says whether the stream is free.
    fn finish_line(&mut self, now: Duration, out: &mut Vec<u8>) -> bool {
        let Some((source, _)) = self.holder else { return true };
        let mut has_ended = false;
        if let Some(mut waiting) = self.waiting.remove(&source) {
            if let Some(end) = waiting.bytes.iter().position(|&byte| byte == b'\n') {
                out.extend(waiting.bytes.drain(..=end));
                self.waiting.insert(
                    source,
                    UnwrittenOutput { whole: waiting.whole - end - 1, since: now, ..waiting },
                );
                self.holder = None;
                return true;
            }
            out.extend(waiting.bytes);
            has_ended = waiting.has_ended;
        }
        let held: usize = self.waiting.values().map(|waiting| waiting.bytes.len()).sum();
        if has_ended || held > MAX_HELD || self.deadline().is_some_and(|deadline| deadline <= now) {
            out.extend(self.is_tagged().then_some(b'\n'));
            self.holder = None;
        }
        self.holder.is_none()
    }

    /// Appends all that is left.
    pub(super) fn close(&mut self, now: Duration, out: &mut Vec<u8>) {
        for source in Vec::from_iter(
            self.waiting.keys().copied().chain(self.holder.map(|(source, _)| source)),
        ) {
            self.push(now, source, &[]);
        }
        self.drain(now, out);
    }

    fn write(&self, Source { job_number, rank, stream }: Source, bytes: &[u8], out: &mut Vec<u8>) {
        let tag = match (self.tag, stream) {
            (Tag::None, _) => return out.extend_from_slice(bytes),
            (Tag::JobRankAndStream, Stream::Out) => format!("[{job_number},{rank}]<stdout>:"),
            (Tag::JobRankAndStream, Stream::Err) => format!("[{job_number},{rank}]<stderr>:"),
            (Tag::Rank, _) => format!("[{rank}] "),
        };
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            out.extend_from_slice(tag.as_bytes());
            out.extend_from_slice(line);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use regatta_pmix::Rank;

    use super::*;

    fn source(rank: u32) -> Source {
        Source { job_number: 1, rank: Rank(rank), stream: Stream::Out }
    }

    #[test]
    fn a_prompt_shows_and_holds_others_back_only_so_long() {
        let mut lines = Lines::new(Tag::JobRankAndStream);
        let mut out = Vec::new();
        lines.push(Duration::ZERO, source(0), b"name? ");
        lines.drain(lines.deadline().unwrap(), &mut out);
        lines.push(PROMPT_DELAY, source(1), b"busy\n");
        lines.drain(PROMPT_DELAY, &mut out);
        assert_eq!(out, b"[1,0]<stdout>:name? ");
        lines.drain(lines.deadline().unwrap(), &mut out);
        assert_eq!(out, b"[1,0]<stdout>:name? \n[1,1]<stdout>:busy\n");
    }

    proptest! {
            #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

            #[test]
            fn each_rank_gets_back_its_own_lines(writes in prop::collection::vec((0..3u32, "[ab\n]{1,6}", 0..120u64), 0..60)) {
                let mut lines = Lines::new(Tag::JobRankAndStream);
    let mut out = Vec::new();
    let mut now = Duration::ZERO;
                let mut written = vec![String::new(); 3];
                for (rank, text, pause) in writes {
                    lines.push(now, source(rank), text.as_bytes());
                    written[rank as usize] += &text;
                    now += Duration::from_millis(pause);
                    lines.drain(now, &mut out);
                }
                lines.close(now, &mut out);
                let out = String::from_utf8(out).unwrap();
                for (rank, text) in written.iter().enumerate() {
                    let tag = format!("[1,{rank}]<stdout>:");
                    let shown = Vec::from_iter(out.lines().filter_map(|line| line.strip_prefix(&tag)));
                    prop_assert_eq!(shown, Vec::from_iter(text.lines()));
                }
            }
        }
}
