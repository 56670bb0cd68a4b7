//! The command line: one module for each command.

mod connection;
mod doctor;
mod inject;
mod input;
mod issuer;
mod logging;
mod metadata;
mod serve;
mod trust;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};

/// Gives Kubernetes pods their AWS, Google Cloud and Azure identity, with no stored secret
#[derive(Debug, Parser)]
#[command(
    name = "podvisa",
    version,
    propagate_version = true,
    after_help = "\
Examples:
  podvisa inject -f app.yaml             Show what a pod would get
  podvisa doctor deploy/app -n shop      Find out why it cannot sign in
  podvisa trust shop/uploader            Print the rule that the cloud needs"
)]
enum Command {
    /// Run the admission webhook
    Serve(Box<serve::Args>),
    /// Inject identities into manifests, with no cluster
    Inject(inject::Args),
    /// Walk the chain of trust and name the first broken link
    Doctor(doctor::Args),
    /// Print the cloud's side of a ServiceAccount's identity
    Trust(trust::Args),
    /// Publish a self-hosted cluster's token issuer
    #[command(subcommand)]
    Issuer(issuer::Command),
    /// Serve GKE's metadata API for one pod
    Metadata(metadata::Args),
    /// Print a completion script for a shell
    #[command(after_help = "Examples:\n  source <(podvisa completions bash)")]
    Completions { shell: clap_complete::Shell },
}

pub fn definition() -> clap::Command {
    Command::command().mut_subcommand("serve", serve::eks::extend)
}

pub fn main() -> ExitCode {
    let command = Command::from_arg_matches(&definition().get_matches()).unwrap_or_else(|error| error.exit());
    match run(command) {
        Ok(code) => code,
        // Such as `podvisa inject … | head`.
        Err(error)
            if error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|e| e.kind() == std::io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::FAILURE
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    // Fails only if one is installed already.
    let _ = crate::certificates::provider().install_default();
    // One thread serves thousands of reviews a second, and needs the least memory and CPU for each.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut code = ExitCode::SUCCESS;
    match command {
        Command::Doctor(args) => code = runtime.block_on(doctor::run(&args))?,
        Command::Trust(args) => runtime.block_on(trust::run(&args))?,
        Command::Issuer(command) => runtime.block_on(issuer::run(&command))?,
        Command::Metadata(args) => runtime.block_on(metadata::run(args))?,
        Command::Serve(args) => runtime.block_on(serve::run(*args))?,
        Command::Inject(args) => inject::run(&args)?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut definition(), "podvisa", &mut script);
            std::io::Write::write_all(&mut std::io::stdout(), &script)?;
        }
    }
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    Ok(code)
}
