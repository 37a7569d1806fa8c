//! `regatta sites`: writes a catalogue of the sites that workflows can use, and tries them.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use regatta_flow::config::Request;
use regatta_flow::survey;
use regatta_text::printable;

/// Find and try the sites that workflows run on
#[derive(clap::Args)]
#[command(after_help = "Example:\n  regatta sites discover > swift.conf && regatta sites check")]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print a swift.conf for this host's Slurm partitions and HTCondor pool
    #[command(after_help = "Example:\n  regatta sites discover > swift.conf")]
    Discover {
        /// Ask only this HTCondor collector
        #[arg(long, value_name = "HOST[:PORT]")]
        collector: Option<String>,
    },
    /// Run a probe task on each site, and say what is wrong
    #[command(after_help = "Example:\n  regatta sites check slurm")]
    Check {
        /// The sites to try [default: those that the configuration selects]
        #[arg(value_name = "SITE", value_delimiter = ',')]
        sites: Vec<String>,
        /// Read this instead of ./swift.conf
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
        /// How long a probe may take, its wait in the queue included
        #[arg(long, value_name = "TIME", default_value = "300", value_parser = regatta_text::parse_duration)]
        timeout: Duration,
    },
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut out = io::stdout().lock();
    match args.action {
        Action::Discover { collector } => {
            let text = survey::discover(collector.as_deref())?;
            out.write_all(text.as_bytes())?;
            Ok(ExitCode::SUCCESS)
        }
        Action::Check { sites, config, timeout } => {
            let overrides = (!sites.is_empty()).then(|| ("sites".into(), sites.join(",")));
            let request = Request {
                file: config,
                overrides: Vec::from_iter(overrides),
                ..Request::default()
            };
            let verdicts = survey::check(&request, timeout)?;
            for survey::Verdict { site, result } in &verdicts {
                let (word, text) = match result {
                    Ok(success) => ("ok", success.to_string()),
                    Err(error) => ("failed", error.to_string()),
                };
                let lines: Vec<_> = text.trim_end().lines().map(printable).collect();
                writeln!(out, "{}: {word}: {}", printable(site), lines.join("\n    "))?;
            }
            Ok(u8::from(verdicts.iter().any(|verdict| verdict.result.is_err())).into())
        }
    }
}
