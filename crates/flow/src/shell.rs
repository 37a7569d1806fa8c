//! Commands as a user would type them.

use regatta_swift::Command;

/// Words as they could be typed into a shell.
pub(crate) fn shell_line<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    let is_plain = |word: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_=+.,/:@%".contains(c))
    };
    let quoted = words.into_iter().map(|word| {
        if is_plain(word) {
            word.into()
        } else {
            shlex::Quoter::new().allow_nul(true).quote(word).unwrap_or_default()
        }
    });
    quoted.collect::<Vec<_>>().join(" ")
}

/// A command with its redirections.
pub(crate) fn command_line(command: &Command) -> String {
    let words = [&command.program].into_iter().chain(&command.arguments);
    let mut line = shell_line(words.map(String::as_str));
    let [input, output, error] = &command.streams;
    for (operator, path) in [("<", input), (">", output), ("2>", error)] {
        match path {
            Some(_) if operator == "2>" && error == output => line += " 2>&1",
            Some(path) => line += &format!(" {operator} {}", shell_line([path.as_str()])),
            None => {}
        }
    }
    line
}
