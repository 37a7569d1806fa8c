//! Reaches another host through ssh, or through a command that is called like it.

use std::process::Command;

use serde::{Deserialize, Serialize};

/// A command that is called as `COMMAND HOST WORDS...`, and has the host's shell read the words.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RemoteShell {
    program: String,
    /// What comes before the host.
    arguments: Vec<String>,
}

impl RemoteShell {
    /// Any such command, with the arguments that come before the host.
    pub fn new(program: &str, arguments: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { program: program.into(), arguments: arguments.into_iter().map(Into::into).collect() }
    }

    /// ssh, told to ask no question: nobody could answer one on a node far from the user.
    pub fn ssh() -> Self {
        Self::new("ssh", ["-x", "-o", "BatchMode=yes"])
    }

    /// Reads a command as a user typed it. A path with spaces is taken whole.
    pub fn parse(text: &str) -> Option<Self> {
        if std::path::Path::new(text).is_file() {
            let path = std::path::absolute(text).ok()?;
            return Some(Self { program: path.to_string_lossy().into(), arguments: Vec::new() });
        }
        let words = shlex::split(text)?;
        let (program, arguments) = words.split_first()?;
        Some(Self::new(program, arguments))
    }

    /// The command that runs `words` on `host`, each of which arrives there as one argument.
    pub fn command(&self, host: &str, words: &[String]) -> Command {
        let mut command = self.calling(host);
        // Only a word with a zero byte cannot be quoted, and no argument has one.
        command
            .args(words.iter().map(|word| shlex::try_quote(word).unwrap_or_default().into_owned()));
        command
    }

    /// The command by which ssh has the shell of `login`, a `[USER@]HOST[:PORT]`, read `script`. It
    /// is for a link of days over a wide network, so it notices when the other end has gone.
    pub fn login(login: &str, script: &str) -> Command {
        let has_port = |(host, _): &(&str, &str)| !host.contains(':') || host.ends_with(']');
        let (host, port) = login.rsplit_once(':').filter(has_port).unzip();
        let mut ssh = Self::ssh();
        let options = ["-T", "-o", "ConnectTimeout=30", "-o", "ServerAliveInterval=30"];
        ssh.arguments.extend(options.map(String::from));
        if let Some(port) = port {
            ssh.arguments.extend(["-p", port].map(String::from));
        }
        ssh.arguments.push("--".into());
        let mut command = ssh.calling(&host.unwrap_or(login).replace(['[', ']'], ""));
        command.arg(script);
        command
    }

    fn calling(&self, host: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).arg(host);
        command
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_is_split_into_its_host_and_port() {
        for (login, ending) in [
            ("me@far", &["--", "me@far", "true"][..]),
            ("far:2222", &["-p", "2222", "--", "far", "true"]),
            ("[::1]:22", &["-p", "22", "--", "::1", "true"]),
            ("fe80::1", &["ServerAliveInterval=30", "--", "fe80::1", "true"]),
        ] {
            let command = RemoteShell::login(login, "true");
            let arguments: Vec<_> = command.get_args().map(|word| word.to_str().unwrap()).collect();
            assert!(arguments.ends_with(ending), "{arguments:?}");
        }
    }
}
