//! Lists of host names in Slurm's notation, `node[01-16,20],login`, kept as ranges so that a list of
//! a whole machine is a few bytes.

use serde::{Deserialize, Serialize};

/// More names than any machine has nodes. It bounds what a slip in a range can cost.
const MAX_HOSTS: usize = 1 << 20;

/// Host names in order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostList {
    ranges: Vec<NameRange>,
}

/// Names that differ only in their last number, which counts up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct NameRange {
    /// The position of its first name in the list.
    position: u32,
    count: u32,
    prefix: String,
    /// A name without a number is a range of its own.
    number: Option<Counter>,
    suffix: String,
}

/// The number that counts up within a [`NameRange`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Counter {
    first: u32,
    /// It is padded with zeros to this many digits.
    width: u8,
}

impl NameRange {
    fn name(&self, offset: u32) -> String {
        let Self { prefix, suffix, .. } = self;
        match self.number {
            Some(Counter { first, width }) => {
                format!("{prefix}{:01$}{suffix}", first + offset, width.into())
            }
            None => prefix.clone(),
        }
    }
}

impl HostList {
    /// How many names it has.
    pub fn len(&self) -> u32 {
        self.ranges.last().map_or(0, |range| range.position + range.count)
    }

    /// Whether it has no name.
    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    /// The name at a position, which must be in the list.
    pub fn name(&self, position: u32) -> String {
        let range =
            &self.ranges[self.ranges.partition_point(|range| range.position <= position) - 1];
        range.name(position - range.position)
    }

    /// Adds a name at the end.
    pub fn push(&mut self, name: &str) {
        if let Some(range) = self.ranges.last_mut()
            && range.number.is_some()
            && range.name(range.count) == name
        {
            range.count += 1;
            return;
        }
        // In `n17.rack2.example` it is the first label that counts.
        let label = name.split('.').next().unwrap_or(name);
        let counted = if label.starts_with(|c: char| c.is_ascii_digit()) { name } else { label };
        let end = counted.trim_end_matches(|c: char| !c.is_ascii_digit()).len();
        let start = name[..end].trim_end_matches(|c: char| c.is_ascii_digit()).len();
        let number = if end - start < 10 { name[start..end].parse().ok() } else { None };
        let (prefix, suffix) =
            if number.is_some() { (&name[..start], &name[end..]) } else { (name, "") };
        self.ranges.push(NameRange {
            position: self.len(),
            count: 1,
            prefix: prefix.to_owned(),
            number: number.map(|first| Counter { first, width: (end - start) as u8 }),
            suffix: suffix.to_owned(),
        });
    }
}

impl<S: AsRef<str>> FromIterator<S> for HostList {
    fn from_iter<T: IntoIterator<Item = S>>(names: T) -> Self {
        let mut list = Self::default();
        for name in names {
            list.push(name.as_ref());
        }
        list
    }
}

/// Why a list could not be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// This item is not in Slurm's notation.
    #[error("`{0}` is not a host list such as `node[01-04],login`")]
    Malformed(String),
    /// This item stands for too many names.
    #[error("`{0}` names more than {MAX_HOSTS} hosts")]
    TooMany(String),
}

/// The names in a list.
pub fn expand(list: &str) -> Result<Vec<String>, Error> {
    let mut inside = false;
    let items = list.split(|c| {
        inside = (inside || c == '[') && c != ']';
        c == ',' && !inside
    });
    let mut names = Vec::new();
    for item in items.map(str::trim).filter(|item| !item.is_empty()) {
        names.extend(expand_item(item, MAX_HOSTS.saturating_sub(names.len()))?);
    }
    Ok(names)
}

fn expand_item(item: &str, room: usize) -> Result<Vec<String>, Error> {
    let malformed = || Error::Malformed(item.to_owned());
    let mut names = vec![String::new()];
    let mut rest = item;
    while let Some((text, after)) = rest.split_once('[') {
        let (ranges, after) = after.split_once(']').ok_or_else(malformed)?;
        let mut numbers = Vec::new();
        for range in ranges.split(',') {
            let (low, high) = range.split_once('-').unwrap_or((range, range));
            let bounds = low.parse::<u32>().ok().zip(high.parse::<u32>().ok());
            let (first, last) =
                bounds.filter(|(first, last)| first <= last).ok_or_else(malformed)?;
            if names.len() * (numbers.len() + (last - first) as usize + 1) > room {
                return Err(Error::TooMany(item.to_owned()));
            }
            numbers.extend((first..=last).map(|number| format!("{number:00$}", low.len().min(10))));
        }
        let numbered =
            |name: &String| Vec::from_iter(numbers.iter().map(|n| format!("{name}{text}{n}")));
        names = names.iter().flat_map(numbered).collect();
        rest = after;
    }
    if rest.contains(']') {
        return Err(malformed());
    }
    Ok(names.into_iter().map(|name| name + rest).collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn ranges_keep_their_padding_and_multiply() {
        let names = expand("n[08-10,3],r[1-2]c[1-2].x, login").unwrap();
        assert_eq!(names.join(" "), "n08 n09 n10 n3 r1c1.x r1c2.x r2c1.x r2c2.x login");
        for bad in ["n[1-", "n[3-1]", "n[a]", "n1]", "n[0-4000000000]", "[1-9999][1-9999]"] {
            assert!(expand(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_whole_machine_is_one_run() {
        let list = HostList::from_iter(expand("node[1-30000].rack2.example").unwrap());
        assert_eq!((list.ranges.len(), list.name(29_999).as_str()), (1, "node30000.rack2.example"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_names_come_back(names in prop::collection::vec("[é.]?[0-2]{0,2}[9x]{0,9}", 0..20)) {
            let list = HostList::from_iter(&names);
            prop_assert_eq!(Vec::from_iter((0..list.len()).map(|i| list.name(i))), names);
        }
    }
}
