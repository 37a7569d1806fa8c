//! Suggestions for misspelt names.

/// Names whose lengths differ by this much are not compared, which keeps huge names cheap.
const LENGTH_DIFFERENCE: usize = 10;

/// The known name that `typed` is most likely a misspelling of, if one is close. Letter case does
/// not count.
pub fn nearest<S: AsRef<str>>(typed: &str, known: impl IntoIterator<Item = S>) -> Option<String> {
    let wanted = typed.to_lowercase();
    let is_comparable =
        |name: &str| name != typed && name.len().abs_diff(typed.len()) < LENGTH_DIFFERENCE;
    let is_close = |edits: usize| edits <= typed.len().div_ceil(3) && edits < typed.len();
    known
        .into_iter()
        .map(|name| name.as_ref().to_owned())
        .filter(|name| is_comparable(name))
        .map(|name| (strsim::osa_distance(&wanted, &name.to_lowercase()), name))
        .filter(|(edits, _)| is_close(*edits))
        .min()
        .map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_close_name_is_suggested() {
        let known = ["cores", "memory", "maxWallTime"];
        assert_eq!(nearest("memroy", known).as_deref(), Some("memory"));
        assert_eq!(nearest("maxwalltime", known).as_deref(), Some("maxWallTime"));
        assert_eq!(nearest("queue", known), None);
    }
}
