//! The one evaluator of IAM's policy language, which MinIO shares: a Deny wins, and then one Allow must match.

use serde_json::Value;
use wildmatch::WildMatch;

use crate::trust::{Verdict, difference, one_or_many, strings, verdict::Subjects};

/// A value that no policy names.
const UNNAMED: &str = " ";

/// A call, as far as podvisa knows it.
#[derive(Clone)]
pub struct Request<'a> {
    /// The kind of principal, such as `Federated`, and each name that a statement may give it.
    /// `None` for a policy that is attached to its holder, and so names no principal.
    pub principal: Option<(&'static str, Vec<String>)>,
    pub action: &'a str,
    pub facts: Vec<Fact>,
}

#[derive(Clone)]
pub struct Fact {
    pub key: String,
    /// For messages.
    pub title: &'static str,
    pub value: Given,
}

/// What a request has for a condition's key.
#[derive(Clone, PartialEq, Eq)]
pub enum Given {
    Text(String),
    Nothing,
    /// The caller sends whatever gets it in, as a pod can with its token's audience.
    Any,
}

impl Fact {
    pub fn new(key: impl Into<String>, title: &'static str, value: impl Into<Given>) -> Self {
        Self { key: key.into(), title, value: value.into() }
    }
}

impl From<&str> for Given {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

/// From the best for the caller to the worst.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Decision {
    Allowed,
    /// It depends on these keys.
    Unknown(Vec<String>),
    Denied,
    /// How many parts of the nearest Allow differ, how long it takes to say so, and what they are.
    NotAllowed(usize, usize, String),
}

impl From<Decision> for Verdict {
    fn from(decision: Decision) -> Self {
        match decision {
            Decision::Allowed => Self::Admits,
            Decision::Unknown(keys) => {
                Self::NotJudged(format!("cannot judge the condition on {}", keys.join(", ")))
            }
            Decision::Denied => Self::Denies("a Deny statement matches the pod".into()),
            Decision::NotAllowed(.., why) => Self::Differs(why),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Policy<'a> {
    /// The role's ARN, where the document names it.
    pub role: Option<&'a str>,
    pub document: &'a Value,
}

/// One statement, set against a request.
#[derive(Default)]
struct Fit {
    differences: Vec<String>,
    unknown: Vec<String>,
}

impl<'a> Policy<'a> {
    /// Reads `aws iam get-role`, its `Role`, or the bare policy.
    pub fn find(document: &'a Value) -> Option<Self> {
        let role = document.get("Role").unwrap_or(document);
        let document = role.get("AssumeRolePolicyDocument").unwrap_or(role);
        document.get("Statement").map(|_| Self { role: role["Arn"].as_str(), document })
    }

    pub fn with_effect(self, effect: &str) -> impl Iterator<Item = &'a Value> {
        one_or_many(&self.document["Statement"]).iter().filter(move |statement| statement["Effect"] == effect)
    }

    pub fn about(self, effect: &str, action: &str) -> impl Iterator<Item = &'a Value> {
        self.with_effect(effect).filter(move |statement| {
            let names_it = |actions| {
                strings(actions).iter().any(|each| WildMatch::new_case_insensitive(each).matches(action))
            };
            statement.get("NotAction").map_or_else(|| names_it(&statement["Action"]), |not| !names_it(not))
        })
    }

    /// The best that the request can get, on any resource.
    pub fn evaluate(self, request: &Request<'_>) -> Decision {
        self.evaluate_on(request, |_| true)
    }

    /// The same on some of the [`resources`] that the statements name.
    pub fn evaluate_on(self, request: &Request<'_>, is_wanted: impl Fn(&&str) -> bool) -> Decision {
        let denials: Vec<_> = self.about("Deny", request.action).collect();
        let decisions = self.about("Allow", request.action).flat_map(|allow| {
            let resources = Vec::from_iter(resources(allow).into_iter().filter(&is_wanted));
            let calls = choices(request, &[&[allow], &denials[..]].concat());
            Vec::from_iter(
                calls
                    .iter()
                    .flat_map(|call| resources.iter().map(|on| decide(fit(allow, call), &denials, call, on))),
            )
        });
        decisions.min().unwrap_or_else(|| {
            let differences = vec![format!("no statement allows {}", request.action)];
            decide(Fit { differences, ..Fit::default() }, &denials, request, "*")
        })
    }

    /// The subjects that an Allow may admit, where `key` holds the subject. `request` is one that it is about.
    pub fn subjects(self, allow: &'a Value, request: &Request<'_>, key: &str) -> Vec<Subjects> {
        // A Deny of all other subjects narrows an Allow just as its own condition does.
        let is_fence = |deny: &&Value| conditions(deny).count() == 1 && names_principal(deny, request);
        let fences = self.about("Deny", request.action).filter(is_fence).flat_map(conditions);
        let own = conditions(allow).filter(|condition| !condition.is_negated());
        let pins =
            own.chain(fences.filter(Condition::is_negated)).filter(|it| it.key.eq_ignore_ascii_case(key));
        let pins = pins.filter_map(|condition| {
            let read: fn(&str) -> Subjects = match &*condition.test() {
                "StringEquals" => |value| Subjects::Exactly(value.into()),
                "StringEqualsIgnoreCase" => |value| Subjects::Exactly(value.to_lowercase()),
                "StringLike" => Subjects::pattern,
                _ => return None,
            };
            Some(Vec::from_iter(strings(condition.values).into_iter().map(read)))
        });
        // All conditions must hold, so any one of them finds every candidate. One with no pattern finds the fewest.
        let narrowest = pins.min_by_key(|values| values.iter().any(Subjects::is_pattern));
        narrowest.unwrap_or_else(|| vec![Subjects::all()])
    }
}

pub fn resources(statement: &Value) -> Vec<&str> {
    statement.get("Resource").map_or(vec!["*"], strings)
}

/// Whether the statement's principal and conditions may hold for the request.
pub fn may_apply(statement: &Value, request: &Request<'_>) -> bool {
    choices(request, &[statement]).iter().any(|call| fit(statement, call).differences.is_empty())
}

/// The request with each value that is worth trying where the caller may send any.
fn choices<'a>(request: &Request<'a>, statements: &[&Value]) -> Vec<Request<'a>> {
    let Some(at) = request.facts.iter().position(|fact| fact.value == Given::Any) else {
        return vec![request.clone()];
    };
    let named = statements.iter().flat_map(|statement| values_of(statement, &request.facts[at].key));
    let with = |value: &str| {
        let mut request = request.clone();
        request.facts[at].value = value.into();
        choices(&request, statements)
    };
    named.chain([UNNAMED]).flat_map(with).collect()
}

fn decide(allow: Fit, denials: &[&Value], request: &Request<'_>, resource: &str) -> Decision {
    // Only stores have resources, and all of theirs are in S3.
    let resource = if resource == "*" { "arn:aws:s3:::*" } else { resource };
    let covers = |denied| strings(denied).iter().any(|each| WildMatch::new(each).matches(resource));
    let denying = denials.iter().filter(|deny| deny.get("Resource").is_none_or(covers));
    let denying: Vec<_> =
        denying.map(|deny| fit(deny, request)).filter(|fit| fit.differences.is_empty()).collect();
    if denying.iter().any(|fit| fit.unknown.is_empty()) {
        return Decision::Denied;
    }
    let variable = resource.split("${").skip(1).filter_map(|rest| rest.split('}').next()).map(String::from);
    let unknown: Vec<_> =
        denying.into_iter().flat_map(|fit| fit.unknown).chain(allow.unknown).chain(variable).collect();
    match allow.differences.join("\n") {
        why if !why.is_empty() => Decision::NotAllowed(allow.differences.len(), why.len(), why),
        _ if unknown.is_empty() => Decision::Allowed,
        _ => Decision::Unknown(unknown),
    }
}

struct Condition<'a> {
    operator: &'a str,
    key: &'a str,
    values: &'a Value,
}

fn conditions(statement: &Value) -> impl Iterator<Item = Condition<'_>> {
    statement["Condition"].as_object().into_iter().flatten().flat_map(|(operator, keys)| {
        keys.as_object().into_iter().flatten().map(move |(key, values)| Condition { operator, key, values })
    })
}

/// The values that a statement's conditions name for one key.
pub fn values_of<'a>(statement: &'a Value, key: &str) -> impl Iterator<Item = &'a str> {
    conditions(statement).filter(move |it| it.key.eq_ignore_ascii_case(key)).flat_map(|it| strings(it.values))
}

fn names_principal(statement: &Value, request: &Request<'_>) -> bool {
    let (Some((kind, ours)), principal) = (&request.principal, &statement["Principal"]) else { return true };
    let is_us = |name: &&str| *name == "*" || ours.iter().any(|ours| ours == name);
    principal == "*"
        || strings(&principal["AWS"]).contains(&"*")
        || strings(&principal[kind]).iter().any(is_us)
}

fn fit(statement: &Value, request: &Request<'_>) -> Fit {
    let exceptions =
        ["NotPrincipal", "NotResource"].into_iter().filter(|field| statement.get(field).is_some());
    let mut fit = Fit { unknown: exceptions.map(Into::into).collect(), differences: Vec::new() };
    if let Some((kind, ours)) = &request.principal
        && statement.get("NotPrincipal").is_none()
        && !names_principal(statement, request)
    {
        let what = if *kind == "Federated" { "the issuer" } else { "the principal" };
        let trusted = strings(&statement["Principal"][kind]);
        let theirs = if trusted.is_empty() { statement["Principal"].to_string() } else { trusted.join(", ") };
        fit.differences.push(difference(what, &theirs, &ours[0]));
    }
    for condition in conditions(statement) {
        match condition.mismatch(&request.facts) {
            Some(mismatch) => fit.differences.extend(mismatch),
            None => fit.unknown.push(condition.key.escape_debug().to_string()),
        }
    }
    fit
}

impl Condition<'_> {
    fn is_negated(&self) -> bool {
        self.operator.contains("Not")
    }

    /// The operator without its negation and its modifiers.
    fn test(&self) -> String {
        self.operator.rsplit(':').next().unwrap_or_default().trim_end_matches("IfExists").replace("Not", "")
    }

    /// How the request fails it, if it does. The outer `None` is for where podvisa cannot tell.
    fn mismatch(&self, facts: &[Fact]) -> Option<Option<String>> {
        let (key, values) = (self.key, strings(self.values));
        let is_association = |value: &&str| value.contains(":podidentityassociation/");
        if key.eq_ignore_ascii_case("aws:SourceArn")
            && !self.is_negated()
            && values.iter().all(is_association)
        {
            return Some(Some(difference(
                "aws:SourceArn",
                &values.join(", "),
                "never the ARN of its association",
            )));
        }
        let Some(fact) = facts.iter().find(|fact| fact.key.eq_ignore_ascii_case(key)) else {
            // A request holds the claims of its own issuer and of no other.
            let claim = [":sub", ":aud"].into_iter().find(|claim| key.to_lowercase().ends_with(claim))?;
            let ours = facts.iter().find(|fact| fact.key.ends_with(claim));
            let ours = ours.map_or("no such key, since it shows STS no token", |fact| &fact.key);
            return Some((!self.holds(None)?).then(|| difference("the condition's key", key, ours)));
        };
        let actual = if let Given::Text(text) = &fact.value { Some(&**text) } else { None };
        let explain = || {
            let values = match values.join(", ") {
                values if self.is_negated() => format!("not {values}"),
                values if self.operator.contains("Equals") && values.contains('*') => {
                    format!("{values} (* needs StringLike)")
                }
                values => values,
            };
            difference(fact.title, &values, actual.unwrap_or("none"))
        };
        Some((!self.holds(actual)?).then(explain))
    }

    /// `actual` is `None` for a key that the request lacks. The result is `None` where podvisa cannot tell.
    fn holds(&self, actual: Option<&str>) -> Option<bool> {
        let matches: fn(&str, &str) -> bool = match &*self.test() {
            "Null" => {
                let wants_absent =
                    one_or_many(self.values).iter().any(|value| value == true || value == "true");
                return Some(wants_absent == actual.is_none());
            }
            "StringEquals" => |value, actual| value == actual,
            "StringEqualsIgnoreCase" => str::eq_ignore_ascii_case,
            "StringLike" | "ArnLike" | "ArnEquals" => |value, actual| WildMatch::new(value).matches(actual),
            _ => return None,
        };
        let Some(actual) = actual else {
            return Some(
                self.operator.ends_with("IfExists")
                    || self.operator.starts_with("ForAllValues")
                    || (self.is_negated() && !self.operator.starts_with("ForAnyValue")),
            );
        };
        let values = strings(self.values);
        let matched = values.iter().any(|value| matches(value, actual));
        // Only IAM can fill in a policy variable.
        (matched || !values.iter().any(|value| value.contains("${"))).then_some(matched != self.is_negated())
    }
}
