//! The commands that take ServiceAccounts out of IAM's roles, and end their sessions.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    iam::{POD_IDENTITY, WEB_IDENTITY},
    register::{Issuer, Otherwise, at_gateway, in_account_of, in_one_of},
};
use crate::{
    decision::config_map::sha256,
    providers::aws::{Aws, arn::RoleArn, endpoint::Kind, inject::identity::AwsIdentity, stores},
    trust::{
        Step, command,
        revoke::{Request, Revocation, Revoked, change, for_each, if_found},
        shell::required,
    },
};

/// For jq, on the statements of IAM's language, where `$key` holds the subject. `revoke` takes the subject out of each
/// Allow that is for this cluster only. If an Allow that others need still admits it, that adds `$denials`.
pub const STATEMENTS: &str = r#"def pins($key): paths | select(length == 3 and .[0] == "Condition"
    and (.[1] | test("Not|Null") | not) and (.[2] | ascii_downcase) == ($key | ascii_downcase));
  def pinned($key): [getpath(pins($key)) | [.] | flatten];
  def admits($key): .Effect == "Allow" and all(pinned($key)[]; any(reaches($who)));
  def takes_tokens: .Action // "*" | tostring | test("WebIdentity|[*]"; "i");
  def revoke($key; is_only_ours; may_be_ours; $denials): if any([.] | flatten[]; admits($key) and may_be_ours) then [.] | flatten
    | map(if .Effect == "Allow" and is_only_ours then reduce pins($key) as $at (.; setpath($at; getpath($at) | without($who))) else . end)
    | map(select(all(pinned($key)[]; . != [$nobody]))) as $rest | (if $rest == [] then .[:1] else $rest end)
    | if any(.[]; admits($key) and may_be_ours) then . + ($denials - .) else . end else . end;"#;
/// For jq. The key names the cluster, so no other has these subjects.
const EDIT: &str = r#".Role.AssumeRolePolicyDocument | . as $before
  | .Statement |= revoke($key; true; takes_tokens and any(.Principal // "*" | .. | strings; . == "*" or . == $deny.Principal.Federated); [$deny])
  | if . == $before then null else . end"#;
/// For jq. IAM takes a while to spread a change, so this also covers the sessions of the next minute.
const END_SESSIONS: &str =
    r#".Statement[0].Condition.DateLessThan["aws:TokenIssueTime"] |= (now + 60 | floor | todate)"#;
const IN_CLUSTER: &str =
    r#".Statement[0].Condition.StringEquals["aws:PrincipalTag/eks-cluster-name"] = $cluster"#;
pub const OR_DENY: &str = "Where a pattern that others need would still admit it, this adds a Deny";

pub fn all(aws: &Aws, request: &Request<'_>) -> Vec<Revocation> {
    let (revoked, asked) = (request.revoked, Vec::from_iter(request.identities::<AwsIdentity>()));
    let in_iam = || asked.iter().filter(|identity| identity.store().is_none());
    let mut roles: BTreeSet<RoleArn> = in_iam().filter_map(|identity| identity.role().cloned()).collect();
    let (mut further, mut all) = (BTreeSet::new(), Vec::new());
    further.extend(in_iam().flat_map(|identity| identity.hops()).map(|hop| hop.role.clone()));

    let documents = request.documents.iter().filter(|document| stores::reader_of(document.value).is_none());
    let readings =
        Vec::from_iter(documents.flat_map(|it| it.readings.iter().map(|reading| (it.file, reading))));
    for (file, reading) in readings.iter().filter(|(_, reading)| revoked.is_named_in(reading)) {
        match reading.target.as_deref().map(str::parse) {
            Some(Ok(role)) => roles.extend([role]),
            _ => all.push(
                request.by_hand(format!("the role of {file}, which names none. Pass the output of get-role")),
            ),
        }
    }
    let trusting =
        readings.iter().filter(|(_, it)| roles.iter().any(|role| it.trusts.contains(&role.to_string())));
    further.extend(trusting.filter_map(|(_, reading)| reading.target.as_deref()?.parse().ok()));

    let gateway =
        |role: &RoleArn| aws.settings.endpoint(role).filter(|it| it.kind == Kind::Aws)?.own_iam(role);
    let amazons = roles.iter().filter(|role| role.is_aws() && gateway(role).is_none());
    let accounts = BTreeSet::from_iter(amazons.map(RoleArn::account));
    let otherwise = if accounts.len() > 1 { Otherwise::Skip } else { Otherwise::Fail };
    if otherwise == Otherwise::Skip {
        let (target, steps) = ("several accounts".into(), vec![in_one_of(&accounts)]);
        all.push(Revocation { target, steps, ..Revocation::default() });
    }
    all.extend(roles.iter().map(|role| match gateway(role) {
        Some(url) => of_gateways_role(revoked, role, url),
        None if role.is_aws() => of_role(revoked, role, otherwise),
        None => request.by_hand(role.to_string()),
    }));

    // Only EKS knows its associations, so a role that could have one is reason enough to look.
    let trusts_eks = |document: &Value| document.to_string().contains(POD_IDENTITY);
    let may_be_associated =
        revoked.issuer.contains(".eks.") && request.documents.iter().any(|it| trusts_eks(it.value));
    if may_be_associated || asked.iter().any(|identity| identity.role().is_none()) {
        all.push(of_associations(revoked));
    }
    all.extend(further.difference(&roles).map(of_further_role));
    all.extend(stores::revoke(aws, request));
    all
}

/// Edits the trust policy, and then runs `also`.
fn edit_role(revoked: Revoked<'_>, role: &RoleArn, also: Option<String>) -> String {
    let (issuer, name) = (Issuer::beside(role, revoked.issuer), format!("--role-name={}", role.name()));
    let key = format!("{}:sub", issuer.host_and_path());
    let deny = json!({
        "Effect": "Deny",
        "Principal": {"Federated": issuer.arn()},
        "Action": WEB_IDENTITY,
        "Condition": {"StringLike": {&key: revoked.subject()}},
    });
    let edit = revoked.jq("-c", &[("key", key.into()), ("deny", deny)], &format!("{STATEMENTS}\n  {EDIT}"));
    let update = format!(
        r#"{} --policy-document="$changed""#,
        command(["aws", "iam", "update-assume-role-policy", &name])
    );
    let mut steps = vec![change(&command([&**role]), &edit, &update)];
    steps.extend(also);
    let read = command(["aws", "iam", "get-role", &name, "--output=json"]);
    if_found(&read, &steps.join(" &&\n  "), "NoSuchEntity", &command(["echo", "not found:", role]))
}

/// A permission policy that denies everything to the older sessions that meet the condition.
fn denial(mut condition: Value) -> Value {
    condition["DateLessThan"] = json!({"aws:TokenIssueTime": "TIME"});
    json!({"Version": "2012-10-17", "Statement": [{"Effect": "Deny", "Action": "*", "Resource": "*", "Condition": condition}]})
}

/// `name` is the role's, as a word of the shell. `cluster` is such a word for the name of an EKS cluster, where the
/// condition does not tell clusters apart.
fn end_sessions(revoked: Revoked<'_>, name: &str, condition: Value, cluster: Option<&str>) -> String {
    let (flag, program) = match cluster {
        Some(word) => (format!(" --arg cluster {word}"), format!("$denial | {END_SESSIONS} | {IN_CLUSTER}")),
        None => (String::new(), format!("$denial | {END_SESSIONS}")),
    };
    let hash = sha256(&format!("{} {}", revoked.issuer, revoked.subject()));
    format!(
        "denial=$(jq -cn{flag} {}) &&\n  aws iam put-role-policy --role-name={name} --policy-name=podvisa-revoked-{hash:.12} --policy-document=\"$denial\"",
        command(["--argjson", "denial", &denial(condition).to_string(), &program]),
    )
}

fn end_all_sessions(role: &RoleArn) -> Step {
    let (name, document) =
        (format!("--role-name={}", role.name()), format!("--policy-document={}", denial(json!({}))));
    Step::new(
        "It ends every session of the role. For TIME, write the present time in a form such as 2030-01-31T12:00:00Z",
        command(["aws", "iam", "put-role-policy", &name, "--policy-name=AWSRevokeOlderSessions", &document]),
    )
}

fn of_role(revoked: Revoked<'_>, role: &RoleArn, otherwise: Otherwise) -> Revocation {
    let key = format!("{}:sub", Issuer::beside(role, revoked.issuer).host_and_path());
    let end =
        end_sessions(revoked, &command([role.name()]), json!({"StringLike": {key: revoked.subject()}}), None);
    let script = in_account_of(&command([&**role]), &edit_role(revoked, role, Some(end)), otherwise);
    let step =
        Step::new(format!("Take it out of the trust policy, and deny its sessions. {OR_DENY}"), script);
    let note = "Its sessions end as soon as IAM has spread the change. After 12 hours they have expired, \
        and you can delete the role's policy whose name starts with podvisa-revoked.";
    Revocation { drastic: vec![end_all_sessions(role)], ..Revocation::new(&**role, vec![step], note) }
}

fn of_gateways_role(revoked: Revoked<'_>, role: &RoleArn, url: &str) -> Revocation {
    let script = at_gateway(url, &edit_role(revoked, role, None));
    let step = Step::new(format!("Take it out of the trust policy. {OR_DENY}"), script);
    let note = "Its sessions last until they expire, which takes up to the role's MaxSessionDuration.";
    Revocation::new(super::target(role, Some(url)), vec![step], note)
}

fn of_further_role(role: &RoleArn) -> Revocation {
    let note = "This role trusts the first role, which others may share, and so it stays as it is. \
        The sessions that were made by way of the first role last up to an hour.";
    Revocation { drastic: vec![end_all_sessions(role)], ..Revocation::new(&**role, Vec::new(), note) }
}

fn of_associations(revoked: Revoked<'_>) -> Revocation {
    let cluster = required("CLUSTER", "the name of the EKS cluster");
    let eks = |verb: &str| format!("aws eks {verb} --cluster-name={cluster}");
    let account = revoked.name.map(|name| format!(" --service-account={name}")).unwrap_or_default();
    let tags = json!({"StringLike": {
        "aws:PrincipalTag/kubernetes-namespace": revoked.namespace,
        "aws:PrincipalTag/kubernetes-service-account": revoked.name.unwrap_or("*"),
    }});
    // The association is all that names the role, so it goes last, and a second run can finish the first.
    let one = format!(
        "role=$({} --association-id=\"$id\" --query=association.roleArn --output=text) &&\n  {} &&\n  \
         {} --association-id=\"$id\" >/dev/null && echo revoked: \"$role\"",
        eks("describe-pod-identity-association"),
        end_sessions(revoked, r#""${role##*/}""#, tags, Some(&cluster)),
        eks("delete-pod-identity-association"),
    );
    let script = format!(
        "ids=$({} --namespace={}{account} --query='associations[].associationId' --output=text) &&\n  {}",
        eks("list-pod-identity-associations"),
        revoked.namespace,
        for_each("id", "ids", &one),
    );
    let step = Step::new("Set CLUSTER. Deny its sessions, and delete its associations", script);
    let note = "Its sessions are found by their tags. Those of an association without session tags last up to 6 hours.";
    Revocation::new("EKS Pod Identity", vec![step], note)
}
