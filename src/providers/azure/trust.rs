//! Federated identity credentials.

use serde_json::{Value, json};

use super::identity::AzureIdentity;
use crate::{
    decision::config_map::sha256,
    trust::{Caller, NoIssuer, Rule, Verdict, command, difference, one_or_many, shell::fail, strings},
};

const ANY_CLIENT: &str = r#""${CLIENT_ID:?set it to the client ID of the application}""#;
const IDENTITY: &str = r#""${IDENTITY}""#;
const GROUP: &str = r#"--resource-group="${GROUP:?set it to the resource group}""#;
/// For jq.
const HAS_CREDENTIAL: &str = "any(.[]; {issuer, subject, audiences} == ($new | del(.name)))";

pub fn rule(azure: &AzureIdentity, caller: Caller<'_>) -> Result<Rule, NoIssuer> {
    let (issuer, subject) = (caller.issuer()?, caller.subject());
    // Takes up to 120 letters, digits, '-' and '_'. The hash tells clusters apart.
    let name = format!(
        "{:.100}-{:.8}",
        format!("{}-{}", caller.namespace, caller.name).replace('.', "-"),
        sha256(&format!("{issuer} {subject}"))
    );
    let credential =
        json!({"name": name, "issuer": issuer, "subject": subject, "audiences": [azure.settings.audience]});
    let client = azure.client.as_deref().map_or(ANY_CLIENT.into(), |client| command([client]));
    let audience = &*azure.settings.audience;
    let flags = [("name", &*name), ("issuer", issuer), ("subject", &subject), ("audiences", audience)];
    let flags = flags.map(|(flag, value)| command([&*format!("--{flag}={value}")])).join(" ");
    // The variables may be left over from another ServiceAccount's script.
    let check = azure.client.as_ref().map(|client| {
        format!(
            "has=$(az identity show --name={IDENTITY} {GROUP} --query=clientId --output=tsv) &&\n  \
             {{ [ \"$has\" = {} ] || {}; }} &&\n  ",
            command([&*client.to_lowercase()]),
            fail("that managed identity has another client ID than the ServiceAccount names"),
        )
    });
    let for_identity = format!(
        "{}az identity federated-credential create --identity-name={IDENTITY} {GROUP} {flags}",
        check.unwrap_or_default()
    );
    // Unlike a managed identity, an application refuses a credential that it has.
    let has_it = command(["jq", "-e", "--argjson", "new", &credential.to_string(), HAS_CREDENTIAL]);
    let for_app = format!(
        "known=$(az ad app federated-credential list --id={client} --output=json) &&\n  \
         {{ printf %s \"$known\" | {has_it} >/dev/null ||\n    az ad app federated-credential create --id={client} {}; }}",
        command([&*format!("--parameters={credential}")]),
    );
    let commands = vec![(
        "Add the credential to the app registration. For a managed identity, first set IDENTITY and GROUP"
            .into(),
        format!("if [ -n \"${{IDENTITY-}}\" ]; then\n  {for_identity}\nelse\n  {for_app}\nfi"),
    )];
    Ok(Rule {
        fields: json!({"clientId": azure.client, "tenantId": azure.tenant, "federatedCredential": credential}),
        commands,
    })
}

/// Reads one credential or a list, as `az` or the REST APIs print them.
pub fn credentials(document: &Value) -> Option<Vec<&Value>> {
    let all = one_or_many(document.get("value").unwrap_or(document));
    all.iter()
        .map(|one| Some(one.get("properties").unwrap_or(one)).filter(|one| one.get("issuer").is_some()))
        .collect()
}

pub fn judge(credentials: &[&Value], azure: &AzureIdentity, caller: Caller<'_>) -> Result<Verdict, NoIssuer> {
    let wanted = [
        ("the issuer", "issuer", caller.issuer()?),
        ("the subject", "subject", &caller.subject()),
        ("the audience", "audiences", &azure.settings.audience),
    ];
    // Entra ID compares exactly: letter case and a final slash count.
    let differences = |credential: &&Value| -> Vec<_> {
        let all = wanted.iter().map(|(what, field, ours)| (what, strings(&credential[field]), ours));
        all.filter(|(_, theirs, ours)| !theirs.contains(ours))
            .map(|(what, theirs, ours)| difference(what, &theirs.join(", "), ours))
            .collect()
    };
    Ok(match credentials.iter().map(differences).min_by_key(Vec::len) {
        Some(differences) if differences.is_empty() => Verdict::Admits,
        _ if credentials.iter().any(|credential| !credential["claimsMatchingExpression"].is_null()) => {
            Verdict::CannotTell(
                "a credential uses a matching expression, which only Entra ID can judge".into(),
            )
        }
        Some(differences) => Verdict::Differs(differences.join("\n")),
        None => Verdict::Differs("the identity has no federated credential".into()),
    })
}
