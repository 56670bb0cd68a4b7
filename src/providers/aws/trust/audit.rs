//! Whom a role's trust policy admits: one pod for `doctor`, and any ServiceAccount for `identities`.

use serde_json::Value;

use super::{
    iam::{ASSUME, EXTERNAL_ID, POD_IDENTITY, POD_IDENTITY_ACTIONS, TAG_SESSION, TAGS, WEB_IDENTITY},
    policy::{Decision, Fact, Given, Policy, Request, values_of},
    register::{Issuer, provider},
};
use crate::{
    providers::aws::{
        arn::RoleArn,
        inject::{chain::Hop, identity::AwsIdentity},
    },
    trust::{
        Caller, NoIssuer, Verdict, difference, one_or_many, strings,
        verdict::{Clause, Reading, Subjects, asks_for},
    },
};

const PRINCIPAL_ARN: &str = "aws:PrincipalArn";
const ANY_ACCOUNT: &str =
    "the policy trusts every AWS principal, so anyone with an AWS account can assume the role";

const ANY_OF_ANOTHER_ISSUER: &str = "it also trusts another issuer, and pins no subject there";

/// `provider` is the ARN under which IAM knows the issuer `host`.
fn web_identity(provider: &str, host: &str, caller: Caller<'_>, audience: Given) -> Request<'static> {
    let facts = vec![
        Fact::new(format!("{host}:sub"), "the subject", &*caller.subject()),
        Fact::new(format!("{host}:aud"), "the audience", audience),
    ];
    Request { principal: Some(("Federated", vec![provider.into()])), action: WEB_IDENTITY, facts }
}

fn assume(first: &RoleArn, session: &str, hop: &Hop) -> Request<'static> {
    let (partition, account) = (first.partition(), first.account());
    let names = vec![
        first.to_string(),
        format!("arn:{partition}:sts::{account}:assumed-role/{}/{session}", first.name()),
        format!("arn:{partition}:iam::{account}:root"),
        account.into(),
    ];
    let facts = vec![
        Fact::new(
            EXTERNAL_ID,
            "the external ID",
            hop.external_id.as_deref().map_or(Given::Nothing, Into::into),
        ),
        Fact::new(PRINCIPAL_ARN, "the first role", &**first),
        Fact::new("aws:PrincipalAccount", "the first role's account", account),
        Fact::new("sts:RoleSessionName", "the session's name", session),
    ];
    Request { principal: Some(("AWS", names)), action: ASSUME, facts }
}

/// What a role in an unrelated account gets. An external ID is no secret, so that role may send it.
fn for_outsiders(policy: Policy<'_>) -> Decision {
    let [role, account] = [PRINCIPAL_ARN, "aws:PrincipalAccount"].map(|key| Fact::new(key, "", " "));
    let facts = vec![
        role,
        account,
        Fact::new(EXTERNAL_ID, "", Given::Any),
        Fact::new("sts:RoleSessionName", "", Given::Any),
    ];
    policy.evaluate(&Request { principal: Some(("AWS", vec![" ".into()])), action: ASSUME, facts })
}

/// The host and path in the ARN of an IAM provider.
fn issuer_in(arn: &str) -> Option<&str> {
    arn.split_once(":oidc-provider/").map(|(_, name)| name)
}

/// Whether any token of some issuer other than `host` gets in.
fn is_open_elsewhere(policy: Policy<'_>, host: &str) -> bool {
    let stranger = Caller::new("", "", None, None).stranger();
    let mut providers =
        policy.about("Allow", WEB_IDENTITY).flat_map(|allow| strings(&allow["Principal"]["Federated"]));
    providers.any(|provider| {
        let other = issuer_in(provider).filter(|name| *name != host);
        other.is_some_and(|other| {
            policy.evaluate(&web_identity(provider, other, stranger, Given::Any)) == Decision::Allowed
        })
    })
}

/// Each Allow that tokens of the issuer `host` can use, as the provider that it names and its subjects.
fn for_tokens<'a>(policy: Policy<'a>, host: &str) -> Vec<(&'a str, Vec<Subjects>)> {
    let clause = |allow: &'a Value| {
        let principal = &allow["Principal"];
        let is_anyone = principal == "*"
            || ["AWS", "Federated"].iter().any(|kind| strings(&principal[kind]).contains(&"*"));
        let is_ours = |arn: &&str| issuer_in(arn) == Some(host);
        let provider =
            strings(&principal["Federated"]).into_iter().find(is_ours).or(is_anyone.then_some("*"))?;
        let request = Request {
            principal: Some(("Federated", vec![provider.into()])),
            action: WEB_IDENTITY,
            facts: Vec::new(),
        };
        Some((provider, policy.subjects(allow, &request, &format!("{host}:sub"))))
    };
    policy.about("Allow", WEB_IDENTITY).filter_map(clause).collect()
}

/// The further role that the policy belongs to, if it belongs to one.
pub fn hop<'a>(policy: Policy<'_>, aws: &'a AwsIdentity) -> Option<&'a Hop> {
    aws.hops().find(|hop| policy.role == Some(&hop.role))
}

pub fn judge(policy: Policy<'_>, aws: &AwsIdentity, caller: Caller<'_>) -> Result<Verdict, NoIssuer> {
    let session = aws.chain.as_ref().map_or("", |chain| &chain.session_name);
    let ours = match (hop(policy, aws), aws.role(), policy.role) {
        (Some(hop), Some(first), _) => Verdict::from(policy.evaluate(&assume(first, session, hop))),
        (Some(_), None, _) if policy.about("Allow", TAG_SESSION).next().is_none() => {
            Verdict::Differs(format!("no statement allows {TAG_SESSION}, which Pod Identity's sessions need"))
        }
        (Some(_), None, _) => Verdict::NotJudged("only EKS knows the first role".into()),
        (None, Some(role), Some(other)) if **role != *other => {
            Verdict::OtherTarget(difference("the role", other, role))
        }
        (None, Some(role), _) => judge_web_identity(policy, role, &aws.audience, caller)?,
        (None, None, _) => judge_pod_identity(policy, caller),
    };
    Ok(match (ours, for_outsiders(policy)) {
        (Verdict::Admits | Verdict::Loose(_) | Verdict::NotJudged(_), Decision::Allowed) => {
            Verdict::TooWide(ANY_ACCOUNT.into())
        }
        (ours, _) => ours,
    })
}

/// The association chooses who gets the role, so a policy that pins no ServiceAccount is not too wide.
fn judge_pod_identity(policy: Policy<'_>, caller: Caller<'_>) -> Verdict {
    let facts = vec![
        Fact::new(TAGS[0], "the namespace", caller.namespace),
        Fact::new(TAGS[1], "the ServiceAccount", caller.name),
    ];
    let principal = Some(("Service", vec![POD_IDENTITY.into()]));
    let decide =
        |action| policy.evaluate(&Request { principal: principal.clone(), action, facts: facts.clone() });
    Verdict::from(match POD_IDENTITY_ACTIONS.map(decide) {
        [Decision::Denied, _] | [_, Decision::Denied] => Decision::Denied,
        [first @ Decision::NotAllowed(..), _] => first,
        [first, second] => first.max(second),
    })
}

fn judge_web_identity(
    policy: Policy<'_>,
    role: &RoleArn,
    audience: &str,
    caller: Caller<'_>,
) -> Result<Verdict, NoIssuer> {
    let issuer = Issuer::beside(role, caller.issuer()?);
    let decide = |caller, audience| {
        policy.evaluate(&web_identity(&issuer.arn(), issuer.host_and_path(), caller, audience))
    };
    Ok(match decide(caller, audience.into()) {
        Decision::Allowed | Decision::Unknown(_)
            if decide(caller.stranger(), Given::Any) == Decision::Allowed =>
        {
            Verdict::TooWide(
                "the policy does not pin sub, so any ServiceAccount of this cluster can assume the role"
                    .into(),
            )
        }
        Decision::Allowed => {
            let any_audience = "it does not pin aud, so it takes any audience that the IAM provider lists";
            let advice = is_open_elsewhere(policy, issuer.host_and_path())
                .then_some(ANY_OF_ANOTHER_ISSUER)
                .or((decide(caller, " ".into()) == Decision::Allowed).then_some(any_audience));
            Verdict::admitting(
                for_tokens(policy, issuer.host_and_path()).iter().flat_map(|(_, subjects)| subjects),
                advice,
            )
        }
        other => Verdict::from(other),
    })
}

/// The roles in `aws iam list-roles`, `get-account-authorization-details`, `get-role`, or a bare policy.
pub fn roles(document: &Value) -> Option<&[Value]> {
    let listed = document.get("Roles").or(document.get("RoleDetailList"));
    let roles = one_or_many(listed.unwrap_or(document));
    (listed.is_some() || roles.iter().any(|role| Policy::find(role).is_some())).then_some(roles)
}

pub fn read<'a>(document: &'a Value, issuer: &'a str) -> Vec<Reading<'a>> {
    let mut readings: Vec<_> =
        roles(document).unwrap_or_default().iter().map(|role| reading(role, provider(issuer))).collect();
    if document["IsTruncated"] == true || document["NextToken"].is_string() {
        readings.push(Reading {
            not_judged: vec!["this is one page of a longer list".into()],
            ..Reading::default()
        });
    }
    readings
}

/// The role behind a session's ARN, or else the principal as it is.
fn role_of(principal: &str) -> String {
    let session = principal
        .split_once(":assumed-role/")
        .and_then(|(start, rest)| Some((start, rest.split('/').next()?)));
    session
        .map_or(principal.into(), |(start, name)| format!("{}:role/{name}", start.replace(":sts:", ":iam:")))
}

fn reading<'a>(document: &'a Value, host: &'a str) -> Reading<'a> {
    let target = document.get("Role").unwrap_or(document)["Arn"].as_str().map(Into::into);
    let mut reading = Reading {
        target,
        document: Some(document),
        is_for: asks_for(|aws: &AwsIdentity| aws.store().is_none()),
        ..Reading::default()
    };
    let Some(policy) = Policy::find(document) else {
        reading
            .not_judged
            .push("its trust policy is missing, or is not decoded as the AWS CLI prints it".into());
        return reading;
    };
    if policy.with_effect("Allow").any(|allow| allow["Principal"].is_null()) {
        reading
            .not_judged
            .push("a statement names no principal, so this may be a store's or a permission policy".into());
    }
    if for_outsiders(policy) == Decision::Allowed {
        reading.too_wide = Some(ANY_ACCOUNT);
    }
    for allow in policy.about("Allow", ASSUME) {
        let (principal, roles) = (&allow["Principal"], strings(&allow["Principal"]["AWS"]));
        if reading.too_wide.is_none() && (principal == "*" || roles.contains(&"*")) {
            reading.not_judged.push("it trusts every AWS principal that meets its conditions".into());
        }
        if strings(&principal["Service"]).contains(&POD_IDENTITY) {
            reading.not_judged.push("it trusts EKS Pod Identity, whose associations are in EKS".into());
        }
        // A statement for a whole account may name the role in a condition.
        reading.trusts.extend(roles.into_iter().chain(values_of(allow, PRINCIPAL_ARN)).map(role_of));
    }
    for (provider, mut subjects) in for_tokens(policy, host) {
        let has_variable =
            |subjects: &mut Subjects| matches!(subjects, Subjects::Exactly(text) if text.contains("${"));
        if subjects.extract_if(.., has_variable).count() > 0 {
            reading.not_judged.push("a subject holds a policy variable, which only IAM can fill in".into());
        }
        // A pod can project a token for any audience.
        let judge = move |caller: Caller<'_>| {
            Verdict::from(policy.evaluate(&web_identity(provider, host, caller, Given::Any)))
        };
        reading.clauses.push(Clause { subjects, judge: Box::new(judge) });
    }
    if !reading.clauses.is_empty() && is_open_elsewhere(policy, host) {
        reading.too_wide.get_or_insert(ANY_OF_ANOTHER_ISSUER);
    }
    reading
}
