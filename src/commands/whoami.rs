//! `podvisa whoami`: signs in from inside a pod, and says as whom.

use std::{
    collections::BTreeMap,
    io::Write,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use futures::future::join_all;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout_at};

use super::output::{Format, write_json};
use crate::{
    config::Reader,
    decision::values::Seconds,
    net::tls,
    providers::Definition,
    signin::container::{Answer, ContainerEnv},
    text::terminal::printable,
    webhook::server::shutdown::stop_signal,
};

const PAUSE: Duration = Duration::from_secs(2);

#[derive(Debug, clap::Args)]
#[command(after_help = "\
It reads the container's variables and files, needs no rights in the cluster, and never prints a token.
The exit status is 0 only if there is an identity, and all of them sign in.

Examples:
  kubectl debug -it uploader --target app --image IMAGE -- /podvisa whoami
  podvisa whoami --wait 30s")]
pub struct Args {
    /// Keep trying for this long, and no longer. 0 is one whole try
    #[arg(long, value_name = "DURATION", default_value = "0")]
    wait: Seconds<0, 3600>,
    /// CAs to trust beside the public ones
    #[arg(long, value_name = "FILE", env = "SSL_CERT_FILE")]
    ca_bundle: Option<PathBuf>,
    /// For the verifier, which has another container's variables and not its files: check only these providers,
    /// and ignore the settings that name a file which is not here
    #[arg(long, value_name = "PROVIDERS", value_delimiter = ',')]
    on_behalf: Vec<String>,
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

pub async fn run(args: &Args, reader: &Reader) -> anyhow::Result<ExitCode> {
    let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    let mut env: BTreeMap<_, _> =
        std::env::vars_os().map(|(name, value)| (text(name), text(value))).collect();
    let (mut definitions, mut ca_bundle) = (reader.definitions.clone(), args.ca_bundle.as_deref());
    if !args.on_behalf.is_empty() {
        let rules = reader.parse("")?.rules;
        let is_credential = |name: &String| rules.names().any(|names| names.shadowing.contains(name));
        let is_absent = |path: &Path| path.is_absolute() && !path.exists();
        env.retain(|name, value| is_credential(name) || !is_absent(Path::new(value)));
        ca_bundle.take_if(|path| is_absent(path));
        // The declared providers have one section together, whose name is no provider's.
        let has_declared = args.on_behalf.iter().any(|name| rules.injector(name).is_none());
        definitions.retain(|definition| {
            args.on_behalf.iter().any(|name| name == definition.section)
                || (has_declared && definition.section != definition.signs_in_to)
        });
    }
    let env =
        ContainerEnv { env, is_on_behalf: !args.on_behalf.is_empty(), roots: tls::read_if_given(ca_bundle)? };
    let attempts =
        join_all(definitions.iter().map(|definition| sign_in(definition, &env, args.wait.duration())));
    // As a container's first process, it would otherwise ignore the kubelet's signal.
    let stop = stop_signal()?;
    let outcomes: Vec<_> = tokio::select! {
        all = attempts => all.into_iter().flatten().collect(),
        () = stop => anyhow::bail!("stopped before the pod had signed in"),
    };
    anyhow::ensure!(
        !outcomes.is_empty(),
        "this container's variables hold no identity that podvisa can sign in with"
    );
    print(&outcomes, args.output)?;
    Ok(if outcomes.iter().all(|outcome| outcome.result.is_ok()) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

/// Tries until it works or the time is up. A try that is cut short leaves what the one before it found.
async fn sign_in(definition: &Definition, env: &ContainerEnv, wait: Duration) -> Vec<Answer> {
    if wait.is_zero() {
        return (definition.whoami)(env).await;
    }
    let end = Instant::now() + wait;
    let silence = format!("no answer came within {}", humantime::format_duration(wait));
    let mut outcomes = vec![Answer { provider: definition.signs_in_to.into(), result: Err(silence) }];
    while let Ok(found) = timeout_at(end, (definition.whoami)(env)).await {
        outcomes = found;
        if outcomes.iter().all(|outcome| outcome.result.is_ok()) || Instant::now() + PAUSE > end {
            break;
        }
        sleep(PAUSE).await;
    }
    outcomes
}

fn print(outcomes: &[Answer], format: Format) -> std::io::Result<()> {
    let mut out = std::io::stdout().lock();
    if format == Format::Json {
        let one = |Answer { provider, result }: &Answer| json!({"provider": provider, "identity": result.as_ref().ok(), "error": result.as_ref().err()});
        return write_json(out, &Vec::from_iter(outcomes.iter().map(one)));
    }
    // Failures come last, since the kubelet keeps only the end of the output.
    for is_ok in [true, false] {
        for Answer { provider, result } in outcomes.iter().filter(|outcome| outcome.result.is_ok() == is_ok) {
            let line = match result {
                Ok(who) => format!("{provider}: signed in as {who}"),
                Err(why) => format!("{provider}: cannot sign in: {why}"),
            };
            writeln!(out, "{}", printable(&line))?;
        }
    }
    Ok(())
}
