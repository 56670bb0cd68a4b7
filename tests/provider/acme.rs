//! podvisa with one more provider, which uses nothing but the public interface.

use std::{process::ExitCode, sync::Arc};

use clap::{Arg, ArgMatches};
use futures::future::{BoxFuture, FutureExt, LocalBoxFuture};
use podvisa::{
    decision::{
        guard::{
            Rule,
            cel::{self, literal},
        },
        identity::{Dir, EnvVar, Grant, Identity, Layout, Purpose},
        injector::{Injector, Names, Resolved},
        keys::Key,
        pod::Pod,
        sources::Sources,
        values::DnsLabel,
    },
    providers::{
        BUILT_IN, Definition, Principal, Provider,
        checks::{Checks, KeySource, TokenService},
        definition::{Conflict, Providers, Section, Surroundings},
        downcast,
        recovery::{Recovered, Recovery, Served},
        relaying::{Basis, DatabaseAccount, Protocol, Relaying, SidecarLogin},
    },
    signin::{
        Attempt, Context, Login, SignIn, SignedIn, TokenSource,
        cached::Cached,
        container::{Answer, ContainerEnv},
        exchange::{Cause, Error, Service, Token},
        relay::{Credential, Route, Signer},
        sidecar::{self, Shared},
    },
    trust::{
        Caller, NoIssuer, RuleFormat, Step, Target, Trust, Verdict, command, difference,
        rule::{self, Member, Warnings, group},
        shell::{UnsafeWord, check_word},
        strings,
        verdict::{Clause, Reading, Readings, Subjects},
    },
};
use serde_json::{Value, json};
use tokio::time::Instant;

static TEAM: Key = Key::fixed_main("acme.example.com/team");
const VARIABLES: [&str; 2] = ["ACME_TEAM", "ACME_TOKEN_FILE"];
const FOLDER: &str = "/var/run/secrets/acme";
const URL_FLAG: &str = "acme-url";
const SIDECAR_FLAGS: [&str; 3] = [URL_FLAG, "acme-team", "acme-token-file"];

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Settings {
    /// For its relays.
    url: String,
}

#[derive(Debug)]
struct Acme {
    names: Names,
    url: String,
}

#[derive(Debug)]
struct Team(DnsLabel, String);

const DEFINITION: Definition = Definition {
    endpoint_flags: &[(URL_FLAG, "The address of Acme")],
    flags: &[("metadata", |metadata| metadata.args(SIDECAR_FLAGS.map(|flag| Arg::new(flag).long(flag))))],
    sidecar_routes,
    whoami,
    relay_signer: |relay, context| Ok(Arc::new(TeamSigner(Cached::new(relay.login()?, context)))),
    ..Definition::of::<Settings>()
};

fn sidecar_routes(flags: &ArgMatches, shared: &Shared) -> anyhow::Result<Option<axum::Router>> {
    let flags = SIDECAR_FLAGS.map(|flag| flags.get_one::<String>(flag).cloned());
    let [Some(url), Some(team), Some(file)] = flags else { return Ok(None) };
    let tokens = Arc::new(Cached::new(TeamLogin { url, team }, shared.context(file.into(), None)?));
    let answer = async move || {
        tokens.get(()).await.map(|token| token.secret).map_err(|error| sidecar::failure(&error))
    };
    Ok(Some(
        shared
            .gate("Authorization")?
            .before(axum::Router::new().route("/acme/token", axum::routing::get(answer))),
    ))
}

fn whoami(env: &ContainerEnv) -> LocalBoxFuture<'_, Vec<Answer>> {
    Box::pin(async {
        let [Some(team), Some(file)] = VARIABLES.map(|name| env.var(name)) else { return Vec::new() };
        let who = async {
            let login = TeamLogin { url: env.require("ACME_URL")?.into(), team: team.into() };
            login.who(&env.context(env.var("ACME_CA_FILE"), TokenSource::File(file.into()))?).await
        };
        vec![Answer::of("acme", who.await)]
    })
}

impl Section for Settings {
    const NAME: &'static str = "acme";

    fn build(section: Option<Self>, _: Surroundings<'_>) -> Result<Providers, Conflict> {
        let names = Names {
            provider: "acme".into(),
            title: "an Acme".into(),
            keys: vec![TEAM.clone()],
            variable_prefixes: &["ACME_"],
            identifying: VARIABLES.map(Into::into).into(),
            ..Names::default()
        };
        Ok(vec![Arc::new(Acme { names, url: section.map(|it| it.url).unwrap_or_default() })])
    }
}

impl Injector for Acme {
    fn names(&self) -> &Names {
        &self.names
    }

    fn resolve(&self, sources: &Sources<'_>, _: &Pod<'_>) -> Resolved {
        Ok(sources.identity(&TEAM)?.map(|team| Box::new(Team(team, self.url.clone())) as _))
    }

    fn guard(&self) -> Option<Rule> {
        Some(Rule {
            asks: format!("{} != ''", cel::nearest(&TEAM)),
            who: cel::nearest(&TEAM),
            audience: literal("acme"),
            is_served: cel::sets_all(&VARIABLES),
            token_folders: vec![FOLDER.into()],
            ..Rule::default()
        })
    }
}

impl Provider for Acme {
    fn principal<'a>(&self, identity: &'a dyn Identity) -> Option<&'a dyn Principal> {
        downcast::<Team>(identity)
    }

    fn relay_basis(&self, _: Protocol, _: Option<&str>) -> Option<Result<Basis, &'static str>> {
        Some(Ok(Basis::of::<Team>(String::new())))
    }
}

impl Recovery for Acme {
    fn recover(&self, served: &Served<'_>) -> Option<Recovered> {
        Some(Recovered::with(json!({"url": ""}), [(&TEAM, served.who()?)]))
    }
}

impl Identity for Team {
    fn provider(&self) -> &str {
        "acme"
    }

    fn who(&self) -> String {
        self.0.to_string()
    }

    fn layout(&self) -> Layout<'_> {
        Layout {
            volume: "acme",
            mount_path: FOLDER,
            token_path: "token",
            audience: "acme",
            lifetime: 3600,
            ..Layout::default()
        }
    }

    fn grant(&self, dir: &Dir<'_>) -> Grant {
        let [team, token] = VARIABLES;
        let variables = vec![
            EnvVar::new(Purpose::Identity, team, &self.0),
            EnvVar::new(Purpose::Pointer, token, &dir.file("token")),
        ];
        Grant { variables, files: Vec::new() }
    }
}

/// The one description of a sign-in, for `doctor`, `whoami` and the sidecar.
#[derive(serde::Serialize, serde::Deserialize)]
struct TeamLogin {
    url: String,
    team: String,
}

impl Login for TeamLogin {
    type Scope = ();
    type Secret = String;

    async fn credential(&self, context: &Context, (): &()) -> Result<Token, Error> {
        let token = context.token.read()?;
        ACME.oauth(context.client.post(&self.url).form(&[("team", &self.team), ("jwt", &token)]), &token)
            .await
    }
}

impl TeamLogin {
    async fn who(&self, context: &Context) -> Result<SignedIn, Error> {
        self.credential(context, &()).await.map(|_| format!("the team {}", self.team).into())
    }
}

const ACME: Service = Service {
    name: "Acme",
    explain: |refusal| {
        refusal.find(&[("not_a_member", "", Cause::Rule, "the team does not list the ServiceAccount")])
    },
};

impl SignIn for Team {
    fn sign_in<'a>(&'a self, attempt: Attempt<'a>) -> BoxFuture<'a, Result<SignedIn, Error>> {
        async move {
            let url = attempt.endpoints.get(URL_FLAG).ok_or(Error::setup("pass --acme-url"))?.clone();
            TeamLogin { url, team: self.who() }.who(&attempt.context(None)?).await
        }
        .boxed()
    }

    fn permissions(&self) -> String {
        command(["acme", "show", &self.0])
    }
}

impl Relaying for Team {
    fn login(&self, _: &Route, _: &Sources<'_>) -> Result<SidecarLogin, String> {
        Ok(SidecarLogin::new(DEFINITION.section, TeamLogin { url: self.1.clone(), team: self.who() }, None))
    }

    fn database_steps(&self, account: &DatabaseAccount<'_>, _: &Member<'_>) -> Vec<Step> {
        vec![Step::new("Make the user", account.psql("", &account.create_user()))]
    }
}

struct TeamSigner(Cached<TeamLogin>);

impl Signer for TeamSigner {
    fn credential(&self) -> BoxFuture<'_, Result<Credential, Error>> {
        async { Ok(Credential::new(self.0.get(()).await?.secret, &self.0.login().team)) }.boxed()
    }

    fn discard(&self, got: Instant) -> BoxFuture<'_, bool> {
        self.0.discard(&(), got).map(|()| true).boxed()
    }
}

/// The one evaluator of its rules, which are lists of subjects.
fn evaluate(document: &Value, caller: Caller<'_>) -> Verdict {
    let (members, subject) = (strings(&document["acmeMembers"]), caller.subject());
    if members.contains(&&*subject) {
        Verdict::Admits
    } else {
        Verdict::Differs(difference("the subject", &members.join(", "), &subject))
    }
}

impl Trust for Team {
    fn check_words(&self) -> Result<(), UnsafeWord> {
        check_word("the team", &self.0, "-")
    }

    fn targets(&self) -> Vec<Target> {
        vec![self.who().into()]
    }

    fn fields(&self, caller: Caller<'_>) -> Result<Value, NoIssuer> {
        Ok(json!({"acmeMembers": [caller.subject()]}))
    }

    fn judge(&self, document: &Value, caller: Caller<'_>) -> Result<Verdict, NoIssuer> {
        Ok(evaluate(document, caller))
    }
}

impl RuleFormat for Acme {
    fn merge(&self, members: &[Member<'_>], _: &mut Warnings) -> Result<Vec<rule::Rule>, NoIssuer> {
        let add = |member: &Member<'_>, team: &Team| {
            Ok(vec![Step::new(
                "Add it to the team",
                command(["acme", "add", &team.0, &member.caller.subject()]),
            )])
        };
        let teams = group(members, |_, team: &Team| team.who());
        teams.into_iter().map(|(team, members)| rule::Rule::of_each(team, &members, add)).collect()
    }

    fn recognizes(&self, document: &Value) -> bool {
        document.get("acmeMembers").is_some()
    }

    fn read<'a>(&'a self, document: &'a Value, _: Option<&'a str>) -> Result<Readings<'a>, NoIssuer> {
        let subjects =
            strings(&document["acmeMembers"]).into_iter().map(|it| Subjects::Exactly(it.into())).collect();
        let clause = Clause { subjects, judge: Box::new(|caller| evaluate(document, caller)) };
        Ok(vec![Reading { clauses: vec![clause], ..Reading::default() }])
    }
}

impl Checks for Team {
    fn token_service(&self) -> TokenService<'_> {
        TokenService { key_source: KeySource::IssuerOrUpload, ..TokenService::default() }
    }
}

fn main() -> ExitCode {
    podvisa::commands::main(&[&[DEFINITION], BUILT_IN].concat())
}
