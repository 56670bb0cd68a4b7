//! The command line: one module for each command.

mod diff;
mod doctor;
mod identities;
mod inject;
mod input;
mod issuer;
mod logging;
mod metadata;
mod output;
mod revoke;
mod scope;
mod secrets;
mod serve;
mod trust;
mod whoami;

use std::{io::Write, process::ExitCode};

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser};

use crate::{config::Reader, providers::Definition};

/// Signs Kubernetes pods in to AWS, Google Cloud, Azure and other services, with no stored secret
#[derive(Debug, Parser)]
#[command(
    name = "podvisa",
    version,
    propagate_version = true,
    after_help = "\
Examples:
  podvisa inject -f app.yaml             Show what a pod would get
  podvisa diff -A                        Show what would change for running workloads
  podvisa doctor deploy/app -n shop      Find out why it cannot sign in
  podvisa secrets -A                     List the stored credentials that are left
  podvisa identities -A                  List who can be whom
  podvisa trust shop/uploader            Print the rule that the cloud needs
  podvisa revoke shop/uploader           Print the commands that take that access away"
)]
enum Command {
    /// Run the admission webhook
    Serve(Box<serve::Args>),
    /// Inject identities into manifests, with no cluster
    Inject(inject::Args),
    /// Show what each workload's next pod would gain, lose or be refused for
    Diff(diff::Args),
    /// Walk the chain of trust and name the first broken link
    Doctor(doctor::Args),
    /// List who can be whom, in one cluster or several
    Identities(identities::Args),
    /// List the stored credentials that workloads still carry, and what would replace each
    Secrets(secrets::Args),
    /// Print the cloud's side of the identities of one ServiceAccount or many
    Trust(trust::Args),
    /// Print the commands that take the access of a ServiceAccount or a namespace away
    Revoke(revoke::Args),
    /// Inside a pod: sign in with each of its identities, and print who it is
    Whoami(whoami::Args),
    /// Publish a self-hosted cluster's token issuer
    #[command(subcommand)]
    Issuer(issuer::Command),
    /// Run the sidecar that signs in for one pod
    Metadata(metadata::Args),
    /// Print a completion script for a shell
    #[command(after_help = "Examples:\n  source <(podvisa completions bash)")]
    Completions { shell: clap_complete::Shell },
    /// Print the JSON Schema of the config
    #[command(after_help = "Examples:\n  podvisa schema > podvisa.schema.json")]
    Schema,
}

/// A derived set of flags would put its own description in place of the command's.
fn extend(command: clap::Command, add_flags: impl FnOnce(clap::Command) -> clap::Command) -> clap::Command {
    let about = command.get_about().cloned().unwrap_or_default();
    add_flags(command).about(about)
}

pub fn command_line(definitions: &[Definition]) -> clap::Command {
    let with_flags =
        |command: clap::Command, definition: &Definition| {
            let endpoint = |(flag, help): &(&'static str, &'static str)| {
                clap::Arg::new(flag).long(flag).help(help).value_name("URL")
            };
            let add = |command: clap::Command, (name, add): &(&str, _)| {
                command.mut_subcommand(name, |it| extend(it, *add))
            };
            definition.flags.iter().fold(command, add).mut_subcommand("doctor", |doctor| {
                doctor.args(definition.endpoint_flags.iter().map(endpoint))
            })
        };
    definitions.iter().fold(
        Command::command()
            .mut_subcommand("serve", |serve| extend(serve, serve::compatibility::add_idle_flags)),
        with_flags,
    )
}

/// Runs the command line with these providers.
pub fn main(definitions: &[Definition]) -> ExitCode {
    let matches = command_line(definitions).get_matches();
    let command = Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let flags = matches.subcommand().map_or(&matches, |(_, flags)| flags);
    let failure = match command {
        Command::Diff(_) => diff::FAILURE.into(),
        Command::Secrets(_) => secrets::FAILURE.into(),
        _ => ExitCode::FAILURE,
    };
    match run(command, &Reader { definitions: definitions.into(), flags: None }, flags) {
        Ok(code) => code,
        // Such as `podvisa inject … | head`.
        Err(error)
            if error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|e| e.kind() == std::io::ErrorKind::BrokenPipe) =>
        {
            failure
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            failure
        }
    }
}

/// `flags` holds those that the providers added.
fn run(command: Command, reader: &Reader, flags: &ArgMatches) -> anyhow::Result<ExitCode> {
    // Fails only if one is installed already.
    let _ = crate::net::tls::provider().install_default();
    // One thread serves thousands of reviews a second, and needs the least memory and CPU for each.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut code = ExitCode::SUCCESS;
    match command {
        Command::Doctor(args) => code = runtime.block_on(doctor::run(&args, reader, flags))?,
        Command::Diff(args) => code = runtime.block_on(diff::run(&args, reader))?,
        Command::Identities(args) => runtime.block_on(identities::run(&args, reader))?,
        Command::Secrets(args) => code = runtime.block_on(secrets::run(&args, reader))?,
        Command::Trust(args) => runtime.block_on(trust::run(&args, reader))?,
        Command::Revoke(args) => runtime.block_on(revoke::run(args, reader))?,
        Command::Whoami(args) => code = runtime.block_on(whoami::run(&args, reader))?,
        Command::Issuer(command) => runtime.block_on(issuer::run(&command))?,
        Command::Metadata(args) => runtime.block_on(metadata::run(&args, &reader.definitions, flags))?,
        Command::Serve(args) => {
            runtime.block_on(serve::run(*args, Reader { flags: Some(flags.clone()), ..reader.clone() }))?
        }
        Command::Inject(args) => inject::run(&args, reader)?,
        Command::Schema => writeln!(std::io::stdout(), "{:#}", reader.schema()?)?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command_line(&reader.definitions), "podvisa", &mut script);
            std::io::stdout().write_all(&script)?;
        }
    }
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    Ok(code)
}
