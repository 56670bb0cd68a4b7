//! `podvisa issuer export`: the files that let a cloud verify a self-hosted cluster's tokens.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::Context;

use crate::{
    commands::input,
    decision::values::Url,
    k8s::{
        api,
        issuer::{self, DISCOVERY_PATH, KEYS_PATH, Keys},
    },
    trust::command,
};

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  podvisa issuer export --issuer https://oidc.example.com --out oidc")]
pub struct Args {
    /// The folder to write. Keys that it already holds are kept
    #[arg(short, long, value_name = "FOLDER")]
    out: PathBuf,
    /// The address at which the folder will be served. Default: the cluster's issuer
    #[arg(long, value_name = "URL")]
    issuer: Option<Url>,
    /// Drop the keys that the API server no longer has
    #[arg(long)]
    prune: bool,
    /// Default: KUBECONFIG, then ~/.kube/config
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

pub async fn run(Args { out, issuer, prune, kubeconfig, context }: &Args) -> anyhow::Result<()> {
    let client = api::config(kubeconfig.as_deref(), context.as_deref()).await?.try_into()?;
    let current = issuer::name(&client).await.context("cannot read the cluster's issuer")?;
    let issuer = issuer.as_deref().unwrap_or(&current);
    anyhow::ensure!(
        issuer.starts_with("https://") && !issuer.contains(['?', '#']),
        "an issuer is an https:// address with no query"
    );
    let mut keys: Keys =
        api::get_document(&client, KEYS_PATH).await.context("cannot read the cluster's keys")?;

    let [discovery_file, keys_file] = [DISCOVERY_PATH, KEYS_PATH].map(|path| out.join(&path[1..]));
    let mut retired = 0;
    if keys_file.exists() && !prune {
        let earlier = serde_json::from_str(&input::text(&keys_file)?);
        retired = keys.keep(earlier.with_context(|| {
            format!("cannot read the keys in {}; --prune drops them", keys_file.display())
        })?);
    }
    write(&keys_file, &keys)?;
    write(&discovery_file, &keys.discovery(issuer))?;

    let mut text = format!("Wrote {} and {}.\n", discovery_file.display(), keys_file.display());
    text += &format!("Keys: {} current, {retired} earlier.", keys.keys.len() - retired);
    if retired > 0 {
        text += " Run with --prune once the tokens they signed have expired.";
    }
    text += &format!(
        "\n\nServe the folder at {issuer}, as application/json, to anyone.\nThe API server needs these flags:\n"
    );
    let mut flags = vec![format!("--service-account-issuer={issuer}")];
    flags.extend((issuer != current).then(|| format!("--service-account-issuer={current}")));
    flags.push(format!("--service-account-jwks-uri={}", issuer::url(issuer, KEYS_PATH)));
    flags.iter().for_each(|flag| text += &format!("  {}\n", command([&**flag])));
    if issuer != current {
        text +=
            "The first issuer signs new tokens. The second is today's, and keeps existing tokens valid.\n";
        text += "If --api-audiences is set, leave it as it is.\n";
    }
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}

/// A web server may be reading the file, so it is replaced in one step.
fn write(path: &Path, content: &impl serde::Serialize) -> anyhow::Result<()> {
    let write = || {
        path.parent().map(std::fs::create_dir_all).transpose()?;
        let partial = path.with_extension("partial");
        std::fs::write(&partial, serde_json::to_string_pretty(content)? + "\n")?;
        std::fs::rename(partial, path)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
