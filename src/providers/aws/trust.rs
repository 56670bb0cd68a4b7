//! A role's trust policy: what it must hold, how it treats a pod, and how to add the pod to it.

use serde_json::{Value, json};

use super::{
    arn::RoleArn,
    identity::AwsIdentity,
    policy::{Fact, Outcome, Policy, Request},
    register::{InOtherAccount, Issuer, in_account_of, in_one_of, provider},
};
use crate::{
    decision::values::quoted,
    issuer,
    trust::{Caller, NoIssuer, Rule, Verdict, command, difference, shell::fail},
};

const ACTION: &str = "sts:AssumeRoleWithWebIdentity";
const POD_IDENTITY: &str = "pods.eks.amazonaws.com";
const POD_IDENTITY_ACTIONS: [&str; 2] = ["sts:AssumeRole", "sts:TagSession"];
const NAMESPACE_TAG: &str = "aws:RequestTag/kubernetes-namespace";
const ACCOUNT_TAG: &str = "aws:RequestTag/kubernetes-service-account";
/// With Pod Identity, only EKS knows the role and the cluster's name.
const ANY_ROLE: &str = r#""${ROLE_ARN:?set it to the ARN of the role}""#;
const ANY_CLUSTER: &str = r#""${CLUSTER:?set it to the name of the EKS cluster}""#;
/// For jq: the policy in what `get-role` printed. The CLI takes only a name, which another account may have too.
pub const POLICY_OF_ARN: &str = r#"if .Role.Arn == $arn then .Role.AssumeRolePolicyDocument else error("these credentials reach \(.Role.Arn), not \($arn)") end"#;
const ADD_STATEMENT: &str = "if any(.Statement | arrays[], objects; . == $new) then . else .Statement = ([.Statement, $new] | flatten) end";
/// The policy that was passed may be an old copy, or another role's.
const REPLACE_IF_SAME: &str = r#"([.Statement] | flatten) as $now | if $now == $new.Statement[:-1] or $now == $new.Statement then $new else error("the role has another policy than the one that you passed") end"#;

/// Why IAM cannot take this issuer as a provider.
pub fn unusable_issuer(url: &str) -> Option<String> {
    let why = if issuer::is_internal(url) {
        "it is not a public https address"
    } else {
        url.parse::<http::Uri>().ok()?.port().map(|_| "a provider's address may not have a port")?
    };
    Some(format!("IAM cannot use the issuer {url}: {why}. See docs/issuer.md"))
}

fn statement(aws: &AwsIdentity, caller: Caller<'_>) -> Result<Value, NoIssuer> {
    let Some(role) = aws.role() else {
        return Ok(json!({
            "Effect": "Allow",
            "Principal": {"Service": POD_IDENTITY},
            "Action": POD_IDENTITY_ACTIONS,
            "Condition": {"StringEquals": {NAMESPACE_TAG: caller.namespace, ACCOUNT_TAG: caller.name}},
        }));
    };
    let issuer = caller.issuer()?;
    let key = |claim| format!("{}:{claim}", provider(issuer));
    Ok(json!({
        "Effect": "Allow",
        "Principal": {"Federated": Issuer::beside(role, issuer).arn()},
        "Action": ACTION,
        "Condition": {"StringEquals": {key("sub"): caller.subject(), key("aud"): aws.audience}},
    }))
}

/// A role in a command, as two words of the shell.
pub struct RoleWords {
    name: String,
    arn: String,
}

impl RoleWords {
    pub fn of(role: &RoleArn) -> Self {
        Self { name: command([role.name()]), arn: command([&**role]) }
    }

    /// The identity's first role. For Pod Identity it is in a variable, and a command stops while that is not set.
    pub fn first(aws: &AwsIdentity) -> Self {
        aws.role()
            .map_or_else(|| Self { name: r#""${ROLE_ARN##*/}""#.into(), arn: ANY_ROLE.into() }, Self::of)
    }

    /// Where the identity's roles are in several accounts, each run of the script skips the others' commands.
    pub fn in_its_account(&self, aws: &AwsIdentity, commands: String) -> String {
        match aws.in_other_account() {
            Some(InOtherAccount::Skip) => in_account_of(&self.arn, &commands, InOtherAccount::Skip),
            // These commands compare the role's ARN themselves.
            _ => commands,
        }
    }

    /// Sets `policy` to what `program` makes of the role's trust policy, and runs `then` if that worked.
    /// `arguments` are for jq, as words of the shell.
    fn with_policy(&self, arguments: &str, program: &str, then: &str) -> String {
        let (Self { name, arn }, program) = (self, command([program]));
        format!(
            "role={arn} &&\n  policy=$(aws iam get-role --role-name={name} --output=json |\n  jq -ce --arg arn \"$role\"{arguments} {program}) &&\n  \
             [ -n \"$policy\" ] && {then}"
        )
    }

    fn rewrite(&self, new: &Value, arguments: &str, program: &str) -> String {
        let write = format!(
            "aws iam update-assume-role-policy --role-name={} --policy-document=\"$policy\"",
            self.name
        );
        let arguments = format!("{arguments} --argjson new {}", command([&*new.to_string()]));
        self.with_policy(&arguments, &format!("{POLICY_OF_ARN} | {program}"), &write)
    }

    /// Reads its trust policy, adds a statement that this lacks, and writes it back.
    pub fn add_statement(&self, statement: &Value) -> String {
        self.rewrite(statement, "", ADD_STATEMENT)
    }

    /// The same for a statement whose principal is the role in `$ROLE_ARN`.
    pub fn add_statement_for_variable(&self, statement: &Value) -> String {
        let program = format!("($new | .Principal.AWS = $first) as $new | {ADD_STATEMENT}");
        self.rewrite(statement, &format!(" --arg first {ANY_ROLE}"), &program)
    }

    pub fn put_permission(&self, policy_name: &str, document: &Value) -> String {
        let rest = command(["--policy-name", policy_name, "--policy-document", &document.to_string()]);
        self.with_policy(
            "",
            POLICY_OF_ARN,
            &format!("aws iam put-role-policy --role-name={} {rest}", self.name),
        )
    }
}

pub fn register(aws: &AwsIdentity, role: &RoleArn, issuer: &str) -> (String, String) {
    let issuer = Issuer::beside(role, issuer);
    let register = issuer.register(&[&*aws.audience].into(), aws.own_iam().is_some());
    let what = "Register the cluster and the audience, unless they are registered";
    match aws.in_other_account() {
        Some(otherwise) => (what.into(), in_account_of(&command([&*issuer.arn()]), &register, otherwise)),
        None => (format!("{what}. For a new cluster, set THUMBPRINT"), register),
    }
}

/// Adds the association to a command that changes the role's policy, since EKS refuses it before that.
fn then_associate((what, first): (String, String), role: &str, caller: Caller<'_>) -> (String, String) {
    let eks = |verb: &str| format!("aws eks {verb} --cluster-name={ANY_CLUSTER}");
    let account = command(["--namespace", caller.namespace, "--service-account", caller.name]);
    let associate = format!(
        "id=$({} {account} --query='associations[].associationId' --output=text) &&\n  \
         if [ -z \"$id\" ]; then\n    {} --role-arn={role} {account}\n  else\n    \
         has=$({} --association-id=\"$id\" --query=association.roleArn --output=text) &&\n    \
         {{ [ \"$has\" = {role} ] || {}; }}\n  fi",
        eks("list-pod-identity-associations"),
        eks("create-pod-identity-association"),
        eks("describe-pod-identity-association"),
        fail("EKS associates the ServiceAccount with another role"),
    );
    (
        format!("{what}. Then, with CLUSTER set, associate the two unless they are already"),
        format!("{first} &&\n  {associate}"),
    )
}

/// The commands that add the caller to the role's policy, whatever that holds now.
pub fn admit(aws: &AwsIdentity, caller: Caller<'_>) -> Result<Vec<(String, String)>, NoIssuer> {
    let add = RoleWords::first(aws).add_statement(&statement(aws, caller)?);
    let what = "the ServiceAccount to those that the role trusts";
    Ok(match aws.role() {
        Some(_) => vec![(format!("Add {what}"), add)],
        None => vec![then_associate((format!("Set ROLE_ARN, and add {what}"), add), ANY_ROLE, caller)],
    })
}

pub fn rule(aws: &AwsIdentity, caller: Caller<'_>) -> Result<Rule, NoIssuer> {
    let policy = json!({"Version": "2012-10-17", "Statement": [statement(aws, caller)?]});
    let words = RoleWords::first(aws);
    let in_account = |(what, command)| (what, words.in_its_account(aws, command));
    let mut commands: Vec<_> = admit(aws, caller)?.into_iter().map(in_account).collect();
    let Some(role) = aws.role() else { return Ok(Rule { fields: json!({"trustPolicy": policy}), commands }) };
    let mut fields = json!({"role": role, "audience": aws.audience, "trustPolicy": policy});
    if let Some(why) = unusable_issuer(caller.issuer()?).filter(|_| role.is_aws()) {
        fields["warning"] = why.into();
    }
    commands.insert(0, register(aws, role, caller.issuer()?));
    if aws.in_other_account() == Some(InOtherAccount::Skip) {
        let further = aws.hops().map(|hop| hop.role.account());
        commands.insert(0, in_one_of(&further.chain([role.account()]).collect()));
    }
    Ok(Rule { fields, commands })
}

/// The calls that STS must allow.
fn requests(aws: &AwsIdentity, caller: Caller<'_>, audience: &str) -> Result<Vec<Request>, NoIssuer> {
    let fact = |key: String, title, value: &str| Fact { key, title, value: value.into() };
    let Some(role) = aws.role() else {
        let facts = vec![
            fact(NAMESPACE_TAG.into(), "the namespace", caller.namespace),
            fact(ACCOUNT_TAG.into(), "the ServiceAccount", caller.name),
        ];
        let request =
            |action| Request { principal: ("Service", POD_IDENTITY.into()), action, facts: facts.clone() };
        return Ok(POD_IDENTITY_ACTIONS.map(request).into());
    };
    let issuer = caller.issuer()?;
    let facts = vec![
        fact(format!("{}:sub", provider(issuer)), "the subject", &caller.subject()),
        fact(format!("{}:aud", provider(issuer)), "the audience", audience),
    ];
    Ok(vec![Request { principal: ("Federated", Issuer::beside(role, issuer).arn()), action: ACTION, facts }])
}

fn outcome(policy: &Policy<'_>, requests: &[Request]) -> Outcome {
    let gravity = |outcome: &Outcome| match outcome {
        Outcome::Denied => 0,
        Outcome::NotAllowed(_) => 1,
        Outcome::Unknown(_) => 2,
        Outcome::Allowed => 3,
    };
    requests.iter().map(|request| policy.evaluate(request)).min_by_key(gravity).unwrap_or(Outcome::Allowed)
}

/// The role that the document is about, if that is not the pod's.
pub fn other_role<'a>(policy: &Policy<'a>, aws: &AwsIdentity) -> Option<&'a str> {
    policy.role.filter(|other| aws.role().is_some_and(|role| **role != **other))
}

pub fn judge(policy: &Policy<'_>, aws: &AwsIdentity, caller: Caller<'_>) -> Result<Verdict, NoIssuer> {
    if let Some((other, role)) = other_role(policy, aws).zip(aws.role()) {
        return Ok(Verdict::Differs(difference("the role", other, role)));
    }
    let ours = outcome(policy, &requests(aws, caller, &aws.audience)?);
    // No name has a space, so only a rule that takes anything takes this one.
    const ANY: &str = " ";
    let stranger = Caller { namespace: ANY, name: ANY, ..caller };
    // With Pod Identity, the association chooses who gets the role.
    let is_irsa = aws.role().is_some();
    let for_strangers = outcome(policy, &requests(aws, stranger, &aws.audience)?);
    let open = "the policy does not pin sub, so any ServiceAccount of this cluster can assume the role";
    Ok(match ours {
        Outcome::Denied => Verdict::Differs("a Deny statement matches the pod".into()),
        Outcome::NotAllowed(why) => Verdict::Differs(why),
        _ if is_irsa && for_strangers == Outcome::Allowed => Verdict::TooWide(open.into()),
        Outcome::Unknown(conditions) => {
            Verdict::CannotTell(format!("the policy names the pod; cannot judge the condition {conditions}"))
        }
        Outcome::Allowed if !is_irsa => Verdict::Admits,
        Outcome::Allowed => {
            let patterns = policy.patterns(ACTION, &format!("{}:sub", provider(caller.issuer()?)));
            let patterns =
                patterns.iter().map(|pattern| format!("it admits every subject like {}", quoted(pattern)));
            let any_audience = outcome(policy, &requests(aws, caller, ANY)?) == Outcome::Allowed;
            let any_audience = any_audience
                .then(|| "it does not pin aud, so it takes any audience that the IAM provider lists".into());
            let advice: Vec<_> = patterns.chain(any_audience).collect();
            if advice.is_empty() { Verdict::Admits } else { Verdict::Loose(advice.join(", and ")) }
        }
    })
}

/// The commands that write `policy` back with the caller added. There are none where an Allow would not help.
pub fn mend(
    policy: &Policy<'_>,
    aws: &AwsIdentity,
    caller: Caller<'_>,
) -> Result<Vec<(String, String)>, NoIssuer> {
    let outcome = outcome(policy, &requests(aws, caller, &aws.audience)?);
    if other_role(policy, aws).is_some() || outcome == Outcome::Denied {
        return Ok(Vec::new());
    }
    let Some(role) = aws.role().cloned().or_else(|| policy.role?.parse().ok()) else {
        return admit(aws, caller);
    };
    let mut merged = policy.document.clone();
    merged["Statement"] = policy.statements().iter().cloned().chain([statement(aws, caller)?]).collect();
    let update = RoleWords::of(&role).rewrite(&merged, "", REPLACE_IF_SAME);
    let update = ("Write back the policy that you passed, with the ServiceAccount added".into(), update);
    Ok(vec![if aws.role().is_some() { update } else { then_associate(update, &command([&*role]), caller) }])
}
