//! The EKS webhook's flags, with its names and syntax, so that its Deployment can run podvisa.

use std::path::PathBuf;

use clap::{ArgAction, Args};

use crate::{
    config::Config,
    decision::values::{
        Audience, DnsLabel, DnsName, FilePath, MountPath, Region, Switch, TokenLifetime, Url,
    },
};

/// A flag that Go's programs may be given with an empty value, which means "unset".
#[derive(Debug, Clone)]
pub struct Maybe<T>(pub Option<T>);

impl<T: std::str::FromStr> std::str::FromStr for Maybe<T> {
    type Err = T::Err;

    fn from_str(text: &str) -> Result<Self, T::Err> {
        (!text.is_empty()).then(|| text.parse()).transpose().map(Self)
    }
}

/// Takes `--flag` and `--flag=false`.
fn go_switch(arg: clap::Arg) -> clap::Arg {
    arg.action(ArgAction::Set)
        .num_args(0..=1)
        .require_equals(true)
        .default_missing_value("true")
        .value_name("BOOL")
}

/// Flags that are taken and have nothing to do: podvisa reads fresh and logs to stderr.
const IDLE_VALUES: [&str; 7] = [
    "service-account-lookup-grace-period",
    "resync-period",
    "vmodule",
    "stderrthreshold",
    "alsologtostderrthreshold",
    "log_backtrace_at",
    "log_file_max_size",
];
const IDLE_SWITCHES: [&str; 7] = [
    "logtostderr",
    "alsologtostderr",
    "legacy_stderr_threshold_behavior",
    "add_dir_header",
    "one_output",
    "skip_headers",
    "skip_log_headers",
];

/// Gives `serve` the idle flags, and Go's syntax for booleans.
pub fn extend(command: clap::Command) -> clap::Command {
    let idle = |name: &'static str| clap::Arg::new(name).long(name).hide(true);
    let switches = [
        "in_cluster",
        "sts_regional_endpoint",
        "watch_config_map",
        "compose_role_arn",
        "enable_debugging_handlers",
    ];
    let command = switches.into_iter().fold(command, |command, name| command.mut_arg(name, go_switch));
    command.args(IDLE_VALUES.map(idle)).args(IDLE_SWITCHES.map(|name| go_switch(idle(name))))
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Flags of the EKS webhook")]
pub struct Flags {
    /// Sets aws.annotationPrefix
    #[arg(long, value_name = "PREFIX")]
    annotation_prefix: Option<DnsName>,
    /// Sets aws.audience
    #[arg(long, value_name = "AUDIENCE")]
    token_audience: Option<Audience>,
    /// Sets aws.mountPath
    #[arg(long, value_name = "PATH")]
    token_mount_path: Option<MountPath>,
    /// Sets aws.tokenExpiration
    #[arg(long, value_name = "SECONDS", allow_negative_numbers = true)]
    token_expiration: Option<TokenLifetime>,
    /// Sets aws.region
    #[arg(long, value_name = "REGION")]
    aws_default_region: Option<Maybe<Region>>,
    /// Sets aws.stsRegionalEndpoints
    #[arg(long)]
    sts_regional_endpoint: Option<Switch>,
    /// Sets aws.watchConfigMap
    #[arg(long)]
    watch_config_map: Option<Switch>,
    /// Sets aws.podIdentity.identitiesFile
    #[arg(long, value_name = "FILE")]
    watch_container_credentials_config: Option<Maybe<PathBuf>>,
    /// Sets aws.podIdentity.audience
    #[arg(long, value_name = "AUDIENCE")]
    container_credentials_audience: Option<Audience>,
    /// Sets aws.podIdentity.mountPath
    #[arg(long, value_name = "PATH")]
    container_credentials_token_mount_path: Option<MountPath>,
    /// Sets aws.podIdentity.volumeName
    #[arg(long, value_name = "NAME")]
    container_credentials_token_volume_name: Option<DnsLabel>,
    /// Sets aws.podIdentity.tokenPath
    #[arg(long, value_name = "PATH")]
    container_credentials_token_path: Option<FilePath>,
    /// Sets aws.podIdentity.fullUri
    #[arg(long, value_name = "URL")]
    container_credentials_full_uri: Option<Url>,
    /// Needs aws.accountId, which completes bare role names by itself
    #[arg(long)]
    compose_role_arn: Option<Switch>,
    /// With false, serves the certificate files in /etc/webhook/certs
    #[arg(long)]
    pub in_cluster: Option<Switch>,
    /// The API server's address, in place of the kubeconfig's
    #[arg(long, value_name = "URL")]
    pub kube_api: Option<Maybe<http::Uri>>,
    /// From 3 on, the same as --log-level debug
    #[arg(short, long = "v", value_name = "LEVEL", default_value_t = 0)]
    pub verbosity: u8,

    #[arg(long, hide = true)]
    enable_debugging_handlers: Option<Switch>,
    #[arg(long = "log_file", alias = "log_dir", hide = true)]
    log_file: Option<Maybe<String>>,
}

impl Flags {
    pub fn apply(&self, config: &mut Config) {
        fn set<T: Clone>(key: &mut T, flag: Option<&T>) {
            flag.inspect(|flag| key.clone_from(flag));
        }
        let aws = &mut config.aws;
        set(&mut aws.annotation_prefix, self.annotation_prefix.as_ref());
        set(&mut aws.audience, self.token_audience.as_ref());
        set(&mut aws.mount_path, self.token_mount_path.as_ref());
        set(&mut aws.token_expiration, self.token_expiration.as_ref());
        set(&mut aws.region, self.aws_default_region.as_ref().map(|flag| &flag.0));
        set(&mut aws.sts_regional_endpoints, self.sts_regional_endpoint.as_ref().map(|flag| &flag.0));
        set(&mut aws.watch_config_map, self.watch_config_map.as_ref().map(|flag| &flag.0));
        let agent = &mut aws.pod_identity;
        set(&mut agent.identities_file, self.watch_container_credentials_config.as_ref().map(|flag| &flag.0));
        set(&mut agent.audience, self.container_credentials_audience.as_ref());
        set(&mut agent.mount_path, self.container_credentials_token_mount_path.as_ref());
        set(&mut agent.volume_name, self.container_credentials_token_volume_name.as_ref());
        set(&mut agent.token_path, self.container_credentials_token_path.as_ref());
        set(&mut agent.full_uri, self.container_credentials_full_uri.as_ref());
    }

    /// Refuses a flag that cannot apply, and names its replacement.
    pub fn check(&self, config: &Config) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.compose_role_arn != Some(Switch(true)) || config.aws.account_id.is_some(),
            "--compose-role-arn: podvisa never calls instance metadata. Set aws.accountId, and aws.region for the partition, in --config"
        );
        anyhow::ensure!(
            self.enable_debugging_handlers != Some(Switch(true)),
            "--enable-debugging-handlers: podvisa has no debug endpoints. Use `podvisa doctor`"
        );
        anyhow::ensure!(
            self.log_file.as_ref().is_none_or(|flag| flag.0.is_none()),
            "--log_file, --log_dir: podvisa logs only to stderr. Use --log-format and --log-level"
        );
        Ok(())
    }
}
