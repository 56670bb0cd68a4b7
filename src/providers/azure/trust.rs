//! Federated identity credentials.

mod revoke;

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::{Value, json};

use super::{Azure, inject::identity::AzureIdentity};
use crate::{
    decision::{config_map::sha256, identity::Identity},
    k8s::issuer::SUBJECT_PREFIX,
    trust::{
        Caller, NoIssuer, RuleFormat, Step, Target, Trust, Verdict, command, difference, one_or_many,
        revoke::{Request, Revocation},
        rule::{Limit, Member, Rule, Warnings, group},
        shell::{UnsafeWord, check_word, fail, required},
        strings,
        terraform::{Block, Name},
        verdict::{Clause, Reading, Readings, Subjects},
    },
};

pub const MATCH_AUDIENCES: &str =
    "Make the credential's audience and azure.audience in podvisa's config the same";
const EXPRESSION: &str = "a credential uses a matching expression, which only Entra ID can judge";
/// For jq.
const HAS_CREDENTIAL: &str = "any(.[]; {issuer, subject, audiences} == ($new | del(.name)))";
const CREDENTIALS: Limit = Limit {
    most: 20,
    unit: "federated credentials",
    advice: "Entra ID does not raise it, so spread the ServiceAccounts over more identities",
};

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Credential<'a> {
    name: String,
    issuer: &'a str,
    subject: String,
    audiences: [&'a str; 1],
}

impl AzureIdentity {
    /// Client IDs are GUIDs, which people write in either case.
    fn target(&self) -> String {
        self.who().to_lowercase()
    }

    fn credential<'a>(&'a self, caller: Caller<'a>) -> Result<Credential<'a>, NoIssuer> {
        let (issuer, subject) = (caller.issuer()?, caller.subject());
        // A name takes up to 120 letters, digits, '-' and '_'. The hash tells clusters apart.
        let hint = format!("{}-{}", caller.namespace, caller.name).replace('.', "-");
        let name = format!("{hint:.100}-{:.8}", sha256(&format!("{issuer} {subject}")));
        Ok(Credential { name, issuer, subject, audiences: [&self.settings.audience] })
    }

    fn step(&self, member: &Member<'_>, credential: &Credential<'_>) -> Step {
        let [identity, group] = ["IDENTITY", "GROUP"].map(|name| member.variable(name));
        let place =
            format!(r#""${{{identity}}}" --resource-group={}"#, required(&group, "the resource group"));
        let Credential { name, issuer, subject, audiences: [audience] } = credential;
        let flags = [("name", &**name), ("issuer", issuer), ("subject", subject), ("audiences", audience)];
        let flags = flags.map(|(flag, value)| command([&*format!("--{flag}={value}")])).join(" ");
        // The variables may be left over from another ServiceAccount's script.
        let check = self.client.as_ref().map(|_| {
            format!(
                "has=$(az identity show --name={place} --query=clientId --output=tsv) &&\n  \
                 {{ [ \"$has\" = {} ] || {}; }} &&\n  ",
                command([&*self.target()]),
                fail("that managed identity has another client ID than the ServiceAccount names"),
            )
        });
        let for_identity = format!(
            "{}az identity federated-credential create --identity-name={place} {flags}",
            check.unwrap_or_default()
        );
        // Unlike a managed identity, an application refuses a credential that it has.
        let unknown = || required("CLIENT_ID", "the client ID of the application");
        let (client, json) = (
            self.client.as_deref().map_or_else(unknown, |client| command([client])),
            json!(credential).to_string(),
        );
        let for_app = format!(
            "known=$(az ad app federated-credential list --id={client} --output=json) &&\n  \
             {{ printf %s \"$known\" | {} >/dev/null ||\n    az ad app federated-credential create --id={client} {}; }}",
            command(["jq", "-e", "--argjson", "new", &json, HAS_CREDENTIAL]),
            command([&*format!("--parameters={json}")]),
        );
        Step::new(
            format!(
                "Add the credential to the app registration. For a managed identity, first set {identity} and {group}"
            ),
            format!("if [ -n \"${{{identity}-}}\" ]; then\n  {for_identity}\nelse\n  {for_app}\nfi"),
        )
    }
}

/// A client ID does not say where its managed identity is, so a variable asks.
fn terraform(client: &str, credentials: &BTreeSet<Credential<'_>>) -> Vec<Block> {
    let identity = Name::new(&format!("identity {client}"), &[client]);
    let description = format!("The resource ID of the managed identity with the client ID {client}");
    let resource = |Credential { name, issuer, subject, audiences }: &Credential<'_>| {
        let block = Name::new(subject.trim_start_matches(SUBJECT_PREFIX), &[client, issuer, subject]);
        Block::resource("azurerm_federated_identity_credential", &block)
            .text("name", name)
            .reference("user_assigned_identity_id", "var", &identity, "")
            .text("issuer", issuer)
            .text("subject", subject)
            .list("audience", audiences)
    };
    [Block::string_variable(&identity, &description)]
        .into_iter()
        .chain(credentials.iter().map(resource))
        .collect()
}

/// Reads one credential or a list, as `az` or the REST APIs print them.
fn credentials(document: &Value) -> Option<Vec<&Value>> {
    let all = one_or_many(document.get("value").unwrap_or(document));
    all.iter()
        .map(|one| Some(one.get("properties").unwrap_or(one)).filter(|one| one.get("issuer").is_some()))
        .collect()
}

fn has_expression(credential: &Value) -> bool {
    !credential["claimsMatchingExpression"].is_null()
}

/// How the credentials treat a token. With no audience, the pod projects whichever one they want.
fn evaluate(credentials: &[&Value], issuer: &str, subject: &str, audience: Option<&str>) -> Verdict {
    let wanted = [
        ("the issuer", "issuer", Some(issuer)),
        ("the subject", "subject", Some(subject)),
        ("the audience", "audiences", audience),
    ];
    // Entra ID compares exactly: letter case and a final slash count.
    let differences = |credential: &&Value| -> Vec<_> {
        let all = wanted
            .iter()
            .filter_map(|(what, field, ours)| Some((what, strings(&credential[field]), (*ours)?)));
        all.filter(|(_, theirs, ours)| !theirs.contains(ours))
            .map(|(what, theirs, ours)| difference(what, &theirs.join(", "), ours))
            .collect()
    };
    match credentials.iter().map(differences).min_by_key(Vec::len) {
        Some(differences) if differences.is_empty() => Verdict::Admits,
        _ if credentials.iter().any(|it| it["issuer"] == issuer && has_expression(it)) => {
            Verdict::NotJudged(EXPRESSION.into())
        }
        Some(differences) => Verdict::Differs(differences.join("\n")),
        None => Verdict::Differs("the identity has no federated credential".into()),
    }
}

impl Trust for AzureIdentity {
    fn check_words(&self) -> Result<(), UnsafeWord> {
        self.client.iter().try_for_each(|client| check_word("the client ID", client, "-"))
    }

    fn targets(&self) -> Vec<Target> {
        self.client.iter().map(|_| self.target().into()).collect()
    }

    fn fields(&self, caller: Caller<'_>) -> Result<Value, NoIssuer> {
        Ok(
            json!({"clientId": self.client, "tenantId": self.tenant, "federatedCredential": self.credential(caller)?}),
        )
    }

    fn judge(&self, document: &Value, caller: Caller<'_>) -> Result<Verdict, NoIssuer> {
        Ok(evaluate(
            &credentials(document).unwrap_or_default(),
            caller.issuer()?,
            &caller.subject(),
            Some(&self.settings.audience),
        ))
    }

    fn fix(&self, document: &Value, Member { caller, .. }: &Member<'_>) -> Option<Vec<Step>> {
        let with_any_audience = evaluate(&credentials(document)?, caller.issuer?, &caller.subject(), None);
        let what = "Entra ID takes one credential for each issuer and subject";
        (with_any_audience == Verdict::Admits).then(|| vec![Step::new(what, format!("# {MATCH_AUDIENCES}"))])
    }
}

impl RuleFormat for Azure {
    fn merge(&self, members: &[Member<'_>], warnings: &mut Warnings) -> Result<Vec<Rule>, NoIssuer> {
        let mut rules = Vec::new();
        for (client, members) in group(members, |_, azure: &AzureIdentity| azure.target()) {
            let mut credentials = BTreeSet::new();
            let rule = Rule::of_each(client.clone(), &members, |member, azure| {
                let credential = azure.credential(member.caller)?;
                let step = azure.step(member, &credential);
                credentials.insert(credential);
                Ok(vec![step])
            })?;
            warnings.extend(CREDENTIALS.check(&format!("the Azure client {client}"), credentials.len()));
            rules.push(Rule {
                fields: json!({"federatedCredentials": credentials}),
                terraform: Ok(terraform(&client, &credentials)),
                ..rule
            });
        }
        Ok(rules)
    }

    fn recognizes(&self, document: &Value) -> bool {
        credentials(document).is_some()
    }

    fn read<'a>(&'a self, document: &'a Value, issuer: Option<&'a str>) -> Result<Readings<'a>, NoIssuer> {
        let (issuer, mut ours) = (issuer.ok_or(NoIssuer)?, credentials(document).unwrap_or_default());
        ours.retain(|credential| credential["issuer"] == issuer);
        let subjects = ours
            .iter()
            .flat_map(|it| strings(&it["subject"]))
            .map(|it| Subjects::Exactly(it.into()))
            .collect();
        let not_judged = ours.iter().filter(|it| has_expression(it)).map(|_| EXPRESSION.into()).collect();
        let judge = Box::new(move |caller: Caller<'_>| evaluate(&ours, issuer, &caller.subject(), None));
        Ok(vec![Reading { clauses: vec![Clause { subjects, judge }], not_judged, ..Reading::default() }])
    }

    fn revoke(&self, request: &Request<'_>) -> Vec<Revocation> {
        revoke::all(request)
    }
}
