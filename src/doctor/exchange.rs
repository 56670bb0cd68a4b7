//! Step 4: trade a token with each cloud, and say where to look when that works.

mod meanings;

use super::{
    Doctor,
    report::{Report, Status, Step},
};
use crate::{
    decision::{
        clouds::{
            Identities,
            aws::{
                Aws,
                arn::{PARTITIONS, partition_of},
            },
            azure::Azure,
            gcp::{Delivery, Gcp, settings::DEFAULT_UNIVERSE},
        },
        grant::Identity,
    },
    exchange::{
        self, Error,
        google::{self, CLOUD_PLATFORM, Google},
    },
    trust::{Caller, command},
};

/// A token goes only to a cloud's own address or to one of these, never to one that the cluster names.
#[derive(Debug, clap::Args)]
#[group(id = "doctor_endpoints")]
pub struct Endpoints {
    /// In place of AWS's STS
    #[arg(long, value_name = "URL")]
    aws_sts_url: Option<String>,
    #[command(flatten)]
    google: google::Endpoints,
    /// In place of Entra ID
    #[arg(long, value_name = "URL")]
    azure_authority_url: Option<String>,
}

enum Failure {
    NotRun(String),
    Cloud(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let is_verdict = matches!(&error, Error::Refused { cause, .. } if !error.is_transient() && !cause.starts_with("Throttling"));
        if is_verdict { Self::Cloud(error) } else { Self::NotRun(error.to_string()) }
    }
}

struct Trader<'a> {
    doctor: &'a Doctor<'a>,
    endpoints: &'a Endpoints,
    caller: Caller<'a>,
}

/// Who the pod is, and the command that shows what it may do.
type Traded = Result<(String, String), Failure>;

fn not_run<T>(why: &str) -> Result<T, Failure> {
    Err(Failure::NotRun(why.into()))
}

impl Trader<'_> {
    async fn token(&self, audience: &str) -> Result<String, Failure> {
        let token = self.doctor.token(self.caller.namespace, self.caller.name, audience).await;
        token.map_err(|error| Failure::NotRun(format!("cannot request a token: {error}")))
    }

    async fn aws(&self, aws: &Aws) -> Traded {
        let Some(role) = aws.role() else {
            return not_run("EKS Pod Identity is traded by the agent on the pod's node");
        };
        let partition =
            PARTITIONS.iter().find(|partition| role.is_aws() && partition.name == role.partition());
        let own = partition.map(|partition| {
            // A made-up region could name a host that is not STS, such as a bucket's.
            let is_real = |region: &&str| {
                region.split('-').count() >= 3
                    && !region.starts_with("s3")
                    && region.ends_with(|c: char| c.is_ascii_digit())
            };
            let region =
                aws.region.as_deref().filter(is_real).filter(|region| partition_of(region) == partition.name);
            format!("https://sts.{}.{}/", region.unwrap_or(partition.home), partition.domain)
        });
        let Some(url) = self.endpoints.aws_sts_url.clone().or(own) else {
            return not_run("the role is not in AWS; pass --aws-sts-url");
        };
        let session =
            exchange::aws::assume_role(&self.doctor.web, &url, role, &self.token(&aws.audience).await?)
                .await?;
        Ok((session, command(["aws", "iam", "list-attached-role-policies", "--role-name", role.name()])))
    }

    async fn gcp(&self, gcp: &Gcp) -> Traded {
        let given = &self.endpoints.google;
        if matches!(gcp.delivery, Delivery::OwnFile(_)) {
            return not_run("the pod's own credential file decides what is sent to Google");
        }
        if &*gcp.universe != DEFAULT_UNIVERSE && (given.gcp_sts_url.is_none() || given.gcp_iam_url.is_none())
        {
            return not_run("the config names another universe; pass --gcp-sts-url and --gcp-iam-url");
        }
        let (google, scopes) =
            (Google::new(self.doctor.web.clone(), DEFAULT_UNIVERSE, given, None), [CLOUD_PLATFORM.into()]);
        let federated = google
            .federate(&gcp.federation.sts_audience(), &scopes, &self.token(&gcp.audience).await?)
            .await?;
        if let Some(email) = &gcp.choices.email {
            google
                .impersonate(
                    &federated,
                    email,
                    &scopes,
                    gcp.choices.lifetime.map_or(3600, |lifetime| lifetime.0),
                )
                .await?;
        }
        let filter =
            format!("--filter=bindings.members:\"{}\"", gcp.choices.email.as_deref().unwrap_or(&gcp.subject));
        Ok((
            gcp.who(),
            command([
                "gcloud",
                "projects",
                "get-iam-policy",
                "PROJECT_ID",
                "--flatten=bindings[].members",
                &filter,
            ]),
        ))
    }

    async fn azure(&self, azure: &Azure) -> Traded {
        let (Some(client), Some(tenant)) = (&azure.client, &azure.tenant) else {
            return not_run("the client ID or the tenant is not set");
        };
        let is_custom = self
            .doctor
            .installation
            .config
            .azure
            .as_ref()
            .is_some_and(|settings| settings.authority_host.is_some());
        let own = (!is_custom).then_some(&azure.authority);
        let Some(url) = self.endpoints.azure_authority_url.as_ref().or(own) else {
            return not_run("the config names its own authority; pass --azure-authority-url");
        };
        exchange::azure::sign_in(&self.doctor.web, url, tenant, client, &self.token(&azure.audience).await?)
            .await?;
        Ok((
            format!("client {client} in tenant {tenant}"),
            command(["az", "role", "assignment", "list", "--all", "--assignee", client]),
        ))
    }
}

pub async fn check(doctor: &Doctor<'_>, identities: &Identities, caller: Caller<'_>, report: &mut Report) {
    let Some(endpoints) = doctor.exchange else {
        return report
            .about(Step::Exchange, "exchange", "")
            .not_run("pass --exchange to trade a token with the cloud");
    };
    let (trader, mut results) = (Trader { doctor, endpoints, caller }, Vec::new());
    if let Some(aws) = &identities.aws {
        results.push(("aws", trader.aws(aws).await));
    }
    if let Some(gcp) = &identities.gcp {
        results.push(("gcp", trader.gcp(gcp).await));
    }
    if let Some(azure) = &identities.azure {
        results.push(("azure", trader.azure(azure).await));
    }
    for (cloud, result) in results {
        let pod_is_right = ![Step::Federation, Step::Account, Step::Identity]
            .into_iter()
            .any(|step| report.has_fault_in(step));
        let check = report.about(Step::Exchange, "exchange", cloud);
        match result {
            Err(Failure::NotRun(why)) => check.not_run(why),
            Err(Failure::Cloud(error)) => {
                let said = error.to_string();
                let (meaning, fix) = meanings::of(&said);
                let fix = fix.map_or_else(|| doctor.trust_commands(identities, caller, cloud), Into::into);
                check.fault(format!("{meaning}\n{said}"), fix);
            }
            Ok((who, look)) => {
                check.pass(format!("the ServiceAccount signs in as {who}"));
                if pod_is_right {
                    let message = format!(
                        "sign-in works, so an \"access denied\" is a missing permission. Look with:\n{look}"
                    );
                    report.about(Step::Beyond, "permission", cloud).end(Status::Note, message, None);
                }
            }
        }
    }
}
