//! Reads a command line as mpirun and mpiexec do: long flags may have one dash, `:` separates
//! programs, and a file may list them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, Command, CommandFactory, FromArgMatches, Parser};

use super::args::{Args, Program};

/// One program of a command line, with the flags before it.
#[derive(Default)]
struct Segment {
    /// The flags and their values, written as clap wants them.
    flags: Vec<OsString>,
    /// The value of `--app`.
    app_file: Option<OsString>,
    /// The program and its arguments.
    program: Vec<OsString>,
}

impl Segment {
    fn into_words(self) -> Vec<OsString> {
        [vec!["regatta run".into()], self.flags, self.program].concat()
    }
}

/// Reads the words after `run`, and exits on a usage error.
pub(crate) fn read(words: &[OsString]) -> Args {
    let mut command = Args::command();
    command.build();
    let mut segments = split(&command, words);
    if let Some(path) = segments[0].app_file.take() {
        if segments.len() > 1 || !segments[0].program.is_empty() {
            refuse(&command, "with --app or -configfile, every program is named in the file");
        }
        add_programs_of_file(&command, path.as_ref(), &mut segments);
    }
    let mut segments = segments.into_iter().map(Segment::into_words);
    let matches = command.get_matches_from(segments.next().unwrap_or_default());
    let mut args = Args::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    args.others = segments.map(Program::parse_from).collect();
    args
}

fn refuse(command: &Command, message: &str) -> ! {
    command.clone().error(ErrorKind::UnknownArgument, regatta_text::printable(message)).exit()
}

fn split(command: &Command, words: &[OsString]) -> Vec<Segment> {
    words.split(|word| word == ":").map(|words| read_segment(command, words)).collect()
}

/// Adds a segment for each line of a file. The flags of a line without a program go with the next.
fn add_programs_of_file(command: &Command, path: &Path, segments: &mut Vec<Segment>) {
    let lines = regatta_run::read_text_file(path, |text| {
        let text = regatta_text::as_unix_text(text);
        let lines = text.lines().enumerate();
        let words_of = |(index, line): (usize, &str)| {
            shlex::split(line).ok_or(format!("line {}: a quotation is not closed", index + 1))
        };
        lines.map(words_of).collect::<Result<Vec<_>, _>>()
    });
    let lines = lines.unwrap_or_else(|error| refuse(command, &error.to_string()));
    for words in lines.into_iter().filter(|words| !words.is_empty()) {
        for mut segment in split(command, &Vec::from_iter(words.into_iter().map(OsString::from))) {
            if segment.app_file.is_some() {
                refuse(
                    command,
                    &format!("{}: a file of programs cannot name another", path.display()),
                );
            } else if let Some(earlier) = segments.pop_if(|earlier| earlier.program.is_empty()) {
                segment.flags.splice(..0, earlier.flags);
            }
            segments.push(segment);
        }
    }
    if segments.last().is_some_and(|last| last.program.is_empty()) {
        refuse(command, &format!("{}: it ends without a program", path.display()));
    }
}

fn read_segment(command: &Command, mut words: &[OsString]) -> Segment {
    let mut segment = Segment::default();
    while let Some((first, rest)) = words.split_first()
        && let Some(typed) = first.to_str().filter(|word| word.starts_with('-') && *word != "--")
    {
        let Some((flag, mut flag_words)) = recognize(command, typed) else {
            refuse(command, &format!("the flag '{typed}' is not supported"));
        };
        words = rest;
        let value_count = flag.get_num_args().map_or(0, |range| range.min_values());
        while flag_words.len() <= value_count
            && let Some(value) = words.split_off_first()
        {
            // Hydra takes `-env NAME=VALUE` as well as `-env NAME VALUE`.
            let may_be_assignment =
                flag_words.len() == 1 && ["env", "genv"].contains(&flag.get_id().as_str());
            let parts = value
                .as_bytes()
                .splitn(if may_be_assignment { 2 } else { 1 }, |&byte| byte == b'=');
            flag_words.extend(parts.map(|part| OsStr::from_bytes(part).to_owned()));
        }
        match &flag_words[..] {
            [_, path] if flag.get_id() == "app" => segment.app_file = Some(path.clone()),
            // Joined so, a value may begin with a dash.
            [name, value] if value_count <= 1 && name.as_bytes().starts_with(b"--") => {
                segment.flags.push([name.clone(), value.clone()].join(OsStr::new("=")));
            }
            _ => segment.flags.extend(flag_words),
        }
    }
    segment.program = words.to_vec();
    segment
}

/// The flag that a word stands for, and its name as clap wants it with any value that was attached.
fn recognize<'a>(command: &'a Command, typed: &str) -> Option<(&'a Arg, Vec<OsString>)> {
    let bare = typed.trim_start_matches('-');
    let (name, attached) =
        bare.split_once('=').map_or((bare, None), |(name, value)| (name, Some(value)));
    let words = |name: String, value: Option<&str>| {
        [name.into()].into_iter().chain(value.map(OsString::from)).collect()
    };
    let has_long_name = |flag: &&Arg| {
        flag.get_long() == Some(name)
            || flag.get_all_aliases().is_some_and(|all| all.contains(&name))
    };
    if let Some(flag) = command.get_arguments().find(has_long_name) {
        return Some((flag, words(format!("--{name}"), attached)));
    }
    let letter = name.chars().next()?;
    let rest = &name[letter.len_utf8()..];
    let has_letter = |flag: &&Arg| {
        flag.get_short() == Some(letter)
            || flag.get_all_short_aliases().is_some_and(|all| all.contains(&letter))
    };
    let flag = command.get_arguments().find(has_letter)?;
    if rest.is_empty() {
        Some((flag, words(format!("-{letter}"), attached)))
    } else if matches!(flag.get_action(), ArgAction::Count)
        && rest.chars().all(|other| other == letter)
    {
        Some((flag, words(format!("-{name}"), None)))
    } else {
        // Only a number may be attached, so that `-nolocal` is not read as `-n olocal`.
        let is_number =
            flag.get_action().takes_values() && rest.bytes().all(|byte| byte.is_ascii_digit());
        is_number.then(|| (flag, words(format!("-{letter}"), Some(rest))))
    }
}
