//! `regatta manuals`: man pages and shell completions, made from the command line's own help.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

/// Write man pages and shell completions
#[derive(clap::Args)]
#[command(after_help = "Example:\n  regatta manuals ~/.local/share")]
pub(crate) struct Args {
    /// The folder to put man/, bash-completion/, zsh/ and fish/ in
    share: PathBuf,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let all = crate::Cli::command();
    // Completions would offer hidden commands too.
    let mut shown = Command::new("regatta")
        .version(env!("CARGO_PKG_VERSION"))
        .about(all.get_about().cloned().unwrap_or_default())
        .disable_help_subcommand(true)
        .subcommands(all.get_subcommands().filter(|command| !command.is_hide_set()).cloned());
    shown.build();
    write_pages(&shown, &args.share.join("man/man1"))?;
    for (shell, path) in [
        (Shell::Bash, "bash-completion/completions/regatta"),
        (Shell::Zsh, "zsh/site-functions/_regatta"),
        (Shell::Fish, "fish/vendor_completions.d/regatta.fish"),
    ] {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut shown, "regatta", &mut script);
        write(&args.share.join(path), &script)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn write_pages(command: &Command, folder: &Path) -> anyhow::Result<()> {
    // Examples, and the help of `flow`, are laid out already, and man would fill their lines.
    let (title, laid_out) = match command.get_name() {
        "flow" => ("SWIFT'S FLAGS", Some(regatta_flow::HELP.to_owned())),
        _ => ("NOTES", command.get_after_help().map(ToString::to_string)),
    };
    let man = Man::new(command.clone().after_help(None))
        .source(concat!("regatta ", env!("CARGO_PKG_VERSION")));
    let mut page = Vec::new();
    man.render(&mut page)?;
    if let Some(text) = laid_out {
        Roff::new()
            .control("SH", [title])
            .control("nf", [])
            .text([roman(text)])
            .to_writer(&mut page)?;
    }
    write(&folder.join(man.get_filename()), &page)?;
    command.get_subcommands().try_for_each(|inner| write_pages(inner, folder))
}

fn write(path: &Path, bytes: &[u8]) -> anyhow::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))
        .and_then(|()| fs::write(path, bytes))
        .with_context(|| format!("cannot write {}", path.display()))
}
