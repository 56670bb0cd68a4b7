//! The commands that delete the federated credentials of ServiceAccounts.

use std::collections::BTreeSet;

use crate::{
    providers::azure::inject::identity::AzureIdentity,
    trust::{
        Step, command, one_or_many,
        revoke::{Document, Request, Revocation, Revoked, change, for_each},
        shell::required,
    },
};

/// For jq, with the field that names a credential to `az` at its end.
const OURS: &str =
    r#"map(select(.issuer == $issuer and (.subject // "" | is($who)))) | if . == [] then null else .[]"#;
/// For jq. An expression has its patterns in single quotes.
const CHECK: &str = r#".[] | select(.issuer == $issuer and any(.claimsMatchingExpression.value // "" | split("\u0027")[]; reaches($who)))
  | error("the credential \(.name) may still admit \($who), by its expression. Narrow it by hand, and run this again")"#;
const FIND_IDENTITY: &str = r#"first(.[] | select(.clientId | ascii_downcase == $client).id)
  // error("no application that you may read, and no managed identity in this subscription, has the client ID \($client)")"#;
const LASTS: &str = "Entra ID cannot end the tokens that it already has. They last up to 24 hours. \
    A credential with a matching expression stays as it is.";

/// What to do with the credentials in `$found`. It gets the arguments of [`delete`].
type Action = fn(Revoked<'_>, &str, &str, &str) -> String;

fn check(revoked: Revoked<'_>, _place: &str, _field: &str, _one: &str) -> String {
    revoked.jq("-r", &[], CHECK)
}

/// Runs `one` for each of its credentials, with that one's `field` in the variable of the same name.
fn delete(revoked: Revoked<'_>, place: &str, field: &str, one: &str) -> String {
    let ours = revoked.jq("-r", &[], &format!("{OURS}.{field} end"));
    change(place, &ours, &for_each(field, "changed", one))
}

/// For the managed identity whose resource ID is in `$identity`.
fn from_managed_identity(revoked: Revoked<'_>, act: Action) -> String {
    let part = |number| format!(r#""$(printf %s "$identity" | cut -d/ -f{number})""#);
    format!(
        "set -- --subscription={} --resource-group={} --identity-name={} &&\n  \
         found=$(az identity federated-credential list \"$@\" --output=json) &&\n  {}",
        part(3),
        part(5),
        part(9),
        act(
            revoked,
            r#""$identity""#,
            "name",
            r#"az identity federated-credential delete "$@" --name="$name" --yes"#
        ),
    )
}

/// `client` is a word of the shell.
fn from_client(revoked: Revoked<'_>, client: &str, act: Action) -> String {
    let one = r#"az ad app federated-credential delete --id="$client" --federated-credential-id="$id""#;
    format!(
        "client={client} &&\nif found=$(az ad app federated-credential list --id=\"$client\" --output=json 2>/dev/null); then\n  {}\nelse\n  \
         found=$(az identity list --output=json) &&\n  identity=$(printf %s \"$found\" | jq -r --arg client \"$client\" {}) &&\n  {}\nfi",
        act(revoked, r#""$client""#, "id", one),
        command([FIND_IDENTITY]),
        from_managed_identity(revoked, act),
    )
}

pub fn all(request: &Request<'_>) -> Vec<Revocation> {
    let revocation = |((target, delete), (_, check))| Revocation {
        check: Some(Step::new(
            format!("Check that no expression of {target} may match it"),
            format!("({check})"),
        )),
        ..Revocation::new(
            target,
            vec![Step::new("Delete its federated credentials", format!("({delete})"))],
            LASTS,
        )
    };
    let all = BTreeSet::from_iter(scripts(request, delete).into_iter().zip(scripts(request, check)));
    all.into_iter().map(revocation).collect()
}

/// Each application and managed identity, with the script that acts on its credentials.
fn scripts(request: &Request<'_>, act: Action) -> Vec<(String, String)> {
    let revoked = request.revoked;
    let unknown = |variable: &str, target: String| {
        (
            format!("{target}, whose client ID you put into {variable}"),
            from_client(revoked, &required(variable, "the client ID"), act),
        )
    };
    let asked = request.identities::<AzureIdentity>().map(|identity| match identity.client {
        Some(_) => (identity.target(), from_client(revoked, &command([&*identity.target()]), act)),
        None => unknown("CLIENT_ID", "the application that its pods name".into()),
    });
    // Only the credentials of a managed identity say whose they are.
    let of_document = |document: &Document<'_>| {
        let first = one_or_many(document.value.get("value").unwrap_or(document.value)).first();
        match first.and_then(|it| it["id"].as_str()?.split_once("/federatedIdentityCredentials/")) {
            Some((id, _)) => (
                id.into(),
                format!("identity={} &&\n  {}", command([id]), from_managed_identity(revoked, act)),
            ),
            None => unknown(
                &format!("CLIENT_ID_{}", document.number),
                format!("the application of {}", document.file),
            ),
        }
    };
    asked.chain(request.naming().map(of_document)).collect()
}
