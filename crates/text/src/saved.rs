//! Text files as editors on other systems save them.

/// The text without byte-order marks, and with `\n` at the end of each line. Files that were
/// joined together may have a mark at the start of each part.
pub fn as_unix_text(text: &str) -> String {
    text.replace('\u{feff}', "").replace("\r\n", "\n").replace('\r', "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_line_end_counts_once() {
        assert_eq!(as_unix_text("\u{feff}a\r\nb\r\r\u{feff}c\n"), "a\nb\n\nc\n");
    }
}
