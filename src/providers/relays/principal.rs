//! The far side of a relay. The identity that it signs in with knows the token service, and the grant.

use std::collections::BTreeMap;

use futures::future::{BoxFuture, FutureExt};
use serde_json::{Value, json};

use super::{
    RelayProvider,
    identity::{AT, RelayIdentity},
};
use crate::{
    decision::identity::Identity,
    providers::{
        checks::{Checks, TokenService},
        relaying::DatabaseAccount,
    },
    signin::{
        Attempt, SignIn, SignedIn,
        exchange::{Cause, Error, Refusal},
    },
    trust::{
        Caller, NoIssuer, RuleFormat, Step, Target, Trust, Verdict,
        revoke::{Request, Revocation},
        rule::{Member, Rule, Warnings, group},
        shell::{UnsafeWord, fail},
    },
};

impl RelayIdentity {
    fn account(&self) -> Option<DatabaseAccount<'_>> {
        let database = self.route.upstream.database()?;
        Some(DatabaseAccount { relay: &self.relay.name, database, scope: &self.route.scope })
    }

    /// The basis's rule keeps new credentials away. An HTTP relay has no session beyond that.
    fn revocation(&self) -> Option<Revocation> {
        let account = self.account()?;
        let (variable, who) = (account.variable("END_SESSIONS"), self.who());
        let sql = "SELECT count(pg_terminate_backend(pid)) AS ended FROM pg_stat_activity \
                   WHERE usename = :'user' AND pid <> pg_backend_pid();";
        let end = format!(
            "if [ \"${{{variable}-}}\" = yes ]; then\n  {} &&\n  {}\nelse\n  {}\nfi",
            self.basis.end_credential(&account),
            account.psql(r#" --set=user="$user""#, sql),
            fail(&format!("the sessions of {who} go on. To end them, set {variable}=yes and run this again")),
        );
        let what = format!("With {variable}=yes, end all sessions of {who}, those of other workloads too");
        let note = "The database cannot tell which ServiceAccount opened a session. A running pod can open new ones until its token expires or its password is rotated.";
        Some(Revocation { check: Some(Step::new(what, end)), ..Revocation::new(who, Vec::new(), note) })
    }
}

impl Trust for RelayIdentity {
    /// The user's name was checked when it was read.
    fn check_words(&self) -> Result<(), UnsafeWord> {
        self.basis.check_words()
    }

    fn targets(&self) -> Vec<Target> {
        // An HTTP relay gives no access beyond that of its basis.
        self.route.upstream.database().map(|_| self.who().into()).into_iter().collect()
    }

    fn fields(&self, caller: Caller<'_>) -> Result<Value, NoIssuer> {
        let note = match self.account() {
            Some(account) => self.basis.database_advice(&account, caller),
            None => {
                Some("The relay needs no rule of its own. Grant that identity what it may do there".into())
            }
        };
        let mut fields = json!({"identity": self.who(), "signsInWith": self.basis.who()});
        if let Some(note) = note {
            fields["note"] = note.into();
        }
        Ok(fields)
    }

    fn judge(&self, _: &Value, _: Caller<'_>) -> Result<Verdict, NoIssuer> {
        Ok(Verdict::NotJudged("podvisa does not read a database's grants".into()))
    }
}

impl RuleFormat for RelayProvider {
    fn merge(&self, members: &[Member<'_>], _: &mut Warnings) -> Result<Vec<Rule>, NoIssuer> {
        let steps = |member: &Member<'_>, identity: &RelayIdentity| {
            let account = identity.account();
            Ok(account.map(|account| identity.basis.database_steps(&account, member)).unwrap_or_default())
        };
        let groups = group(members, |_, identity: &RelayIdentity| identity.who());
        groups.into_iter().map(|(target, members)| Rule::of_each(target, &members, steps)).collect()
    }

    fn revoke(&self, request: &Request<'_>) -> Vec<Revocation> {
        let distinct = BTreeMap::from_iter(request.identities::<RelayIdentity>().map(|it| (it.who(), it)));
        distinct.into_values().filter_map(RelayIdentity::revocation).collect()
    }

    fn revoke_earlier(&self, who: &str) -> Option<Revocation> {
        let ((user, _), key) = (who.split_once(AT)?, &self.relay.key.name);
        let note = format!(
            "A running pod still has this user. Put {key}={user} back and run podvisa revoke again, or end its sessions and change any password by hand."
        );
        Some(Revocation::by_hand(who.into(), vec![note]))
    }
}

impl SignIn for RelayIdentity {
    fn sign_in<'a>(&'a self, attempt: Attempt<'a>) -> BoxFuture<'a, Result<SignedIn, Error>> {
        async move {
            let mut signed_in = self.basis.sign_in_for(&self.route, attempt).await?;
            signed_in.who += &format!(", which was not tried at {}", self.route.upstream.address());
            Ok(signed_in)
        }
        .boxed()
    }

    fn remedy(&self, cause: Cause, _: &Refusal, _: Caller<'_>) -> Option<String> {
        // The basis has a finding of its own, with the commands.
        let of_basis = format!("# Apply the fix for {}, with which it signs in", self.basis.provider());
        (cause != Cause::DatabaseGrant).then_some(of_basis)
    }

    fn permissions(&self) -> String {
        self.basis.permissions()
    }
}

impl Checks for RelayIdentity {
    fn token_service(&self) -> TokenService<'_> {
        // The sidecar calls it, whatever a container sets.
        TokenService { hosts: Vec::new(), audience_key: None, ..self.basis.token_service() }
    }
}
