//! Shows a message of Open MPI's once, however many ranks print it, as mpirun does.

use std::collections::BTreeMap;

/// Open MPI begins and ends each message with this line, and writes the whole of it at once.
const RULE: &str = "--------------------------------------------------------------------------\n";
/// Two messages count as equal if they differ only in lines whose label has one of these words.
const LABELS_OF_THE_SENDER: [&str; 3] = ["host", "pid", "node"];

/// Drops each of Open MPI's messages that has been shown before, and counts the copies.
#[derive(Default)]
pub(super) struct RepeatFilter {
    /// How many copies of each message were dropped. A key is the message without the lines that
    /// name its sender.
    omitted: BTreeMap<String, u32>,
}

impl RepeatFilter {
    /// Returns a piece of standard error with the repeated messages removed. `None` means that the
    /// piece holds no message of Open MPI's, and is to be shown as it is.
    pub(super) fn filter(&mut self, bytes: &[u8]) -> Option<String> {
        let mut rest = str::from_utf8(bytes).ok().filter(|text| text.contains(RULE))?;
        let mut kept = String::new();
        while let Some((before, after)) = rest.split_once(RULE)
            && let Some((message, after)) = after.split_once(RULE)
        {
            kept.push_str(before);
            let key: String =
                message.split_inclusive('\n').filter(|line| !names_the_sender(line)).collect();
            match self.omitted.get_mut(&key) {
                Some(count) => *count += 1,
                None => {
                    self.omitted.insert(key, 0);
                    kept.extend([RULE, message, RULE]);
                }
            }
            rest = after;
        }
        Some(kept + rest)
    }

    /// A line for each message that was left out.
    pub(super) fn summary(&self) -> impl Iterator<Item = String> {
        self.omitted.iter().filter(|(_, count)| **count > 0).map(|(message, count)| {
            let first_line = message.trim().lines().next().unwrap_or_default();
            format!("{count} more of the message `{first_line}` came; `--mca orte_base_help_aggregate 0` shows all")
        })
    }
}

fn names_the_sender(line: &str) -> bool {
    let Some((label, _)) = line.split_once(':') else { return false };
    let is_of_the_sender =
        |word: &str| LABELS_OF_THE_SENDER.iter().any(|it| word.eq_ignore_ascii_case(it));
    label.split_whitespace().count() <= 2 && label.split_whitespace().any(is_of_the_sender)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_messages_that_differ_in_nothing_but_their_sender_are_left_out() {
        let message = |host: &str, port: u32| {
            format!("{RULE}No link.\n  Local host: {host}\n  Port: {port}\n{RULE}")
        };
        let mut repeats = RepeatFilter::default();
        assert_eq!(repeats.filter(message("a", 1).as_bytes()), Some(message("a", 1)));
        assert_eq!(
            repeats.filter(format!("x\n{}y\n", message("b", 1)).as_bytes()).unwrap(),
            "x\ny\n"
        );
        assert_eq!(repeats.filter(message("b", 2).as_bytes()), Some(message("b", 2)));
        assert_eq!(repeats.filter(format!("{RULE}half").as_bytes()), Some(format!("{RULE}half")));
        assert!(repeats.summary().next().unwrap().starts_with("1 more of the message `No link.`"));
    }
}
