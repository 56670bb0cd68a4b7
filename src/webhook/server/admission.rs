//! `/mutate`: looks up the ServiceAccount, asks the core, writes what the pod needs, and answers.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Router,
    extract::{Request, State},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use http::{StatusCode, header::CONTENT_TYPE};
use serde::de::IgnoredAny;
use tokio::time::timeout_at;

use super::{advice, body::Bodies, budget::Budget};
use crate::{
    decision::{
        self, Decision, Refusal, Target,
        finding::Kind,
        keys::{INJECTED_LABEL, MIRROR_ANNOTATION, STATUS_ANNOTATION},
        pod::Pod,
    },
    net::json,
    webhook::{
        cluster::{Cluster, LookupError, config_maps::Keeper, drift::Controller, notices::Notice},
        review::{self, Answer, Outcome, Review},
    },
};

/// Leaves time to answer within the webhook's timeout of 3 s.
const DEADLINE: Duration = Duration::from_millis(2800);

struct Admission {
    cluster: Arc<Cluster>,
    keeper: Arc<Keeper>,
    budget: Arc<Budget>,
}

pub fn router(cluster: Arc<Cluster>, keeper: Arc<Keeper>) -> Router {
    let admission = Arc::new(Admission { cluster, keeper, budget: Arc::default() });
    // The EKS webhook's users probe /healthz on this port.
    Router::new().route("/mutate", post(mutate)).route("/healthz", get("ok")).with_state(admission)
}

async fn mutate(State(admission): State<Arc<Admission>>, request: Request) -> Response {
    let (began, metrics) = (Instant::now(), &admission.cluster.metrics);
    let turn_away = |(status, reason): (StatusCode, &str), message: String| {
        metrics.reject(reason);
        (status, message).into_response()
    };
    if !request
        .headers()
        .get(CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"))
    {
        return turn_away((StatusCode::UNSUPPORTED_MEDIA_TYPE, "malformed"), "send application/json".into());
    }
    let mut bodies = Bodies::of(&request, &admission.budget);
    let text = match bodies.read(request.into_body()).await {
        Ok(read) => read,
        Err(error) => return turn_away(error.class(), error.to_string()),
    };
    let review = match Review::<Pod<'_>>::parse(&text) {
        Ok(review) => review,
        Err(error) => {
            return match Review::<IgnoredAny>::parse(&text) {
                Ok(review) if is_new_pod(&review) => {
                    json(admission.unreadable(&review.request.namespace, &error).encode(&review))
                }
                Ok(review) => json(Answer::new(Outcome::Unchanged, "not a new pod").encode(&review)),
                Err(error) => turn_away(
                    (StatusCode::BAD_REQUEST, "malformed"),
                    format!("cannot read the AdmissionReview: {error}"),
                ),
            };
        }
    };
    if &*review.request.kind.kind == "Pod" && &*review.request.operation == "UPDATE" {
        let edit = match &*review.request.sub_resource {
            "" => Some(decision::reapply::restore as fn(_, _, _) -> _),
            "ephemeralcontainers" => Some(decision::debug::serve as _),
            _ => None,
        };
        let (loaded, objects) = (admission.cluster.live.get(), review::both_objects(&text));
        let patch = edit.zip(objects.as_ref()).map(|(edit, (old, new))| edit(&loaded.config.rules, old, new));
        let patch = patch.unwrap_or_default();
        return json(Answer { patch, ..Answer::new(Outcome::Unchanged, "not a new pod") }.encode(&review));
    }
    if !is_new_pod(&review) {
        let warnings = Box::pin(advice::warnings(&admission.cluster, &review, &text)).await;
        return json(Answer { warnings, ..Answer::new(Outcome::Unchanged, "not a new pod") }.encode(&review));
    }

    let answer = admission.review(&review, began).await;
    // An error lets the API server count the failure and apply the failure policy.
    let has_no_verdict = answer.outcome == Outcome::NoVerdict;
    let mut response = if has_no_verdict && answer.patch.is_empty() {
        (StatusCode::SERVICE_UNAVAILABLE, answer.reason).into_response()
    } else {
        bodies
            .hold(answer.encode(&review))
            .map_or_else(|error| turn_away(error.class(), error.to_string()), json)
    };
    if has_no_verdict {
        super::close_after(&mut response);
    }
    metrics.review_seconds.observe(began.elapsed().as_secs_f64());
    response
}

fn is_new_pod<T>(review: &Review<'_, T>) -> bool {
    let request = &review.request;
    matches!(&*request.kind.kind, "Pod" | "")
        && matches!(&*request.operation, "CREATE" | "")
        && request.sub_resource.is_empty()
}

impl Admission {
    fn unreadable(&self, namespace: &str, error: &review::Error) -> Answer {
        let (metrics, rules) = (&self.cluster.metrics, &self.cluster.live.get().config.rules);
        let mut answer = Answer::new(Outcome::Refused, format!("cannot read the pod: {error}"));
        if rules.warns_only(namespace) {
            metrics.would_refuse.inc();
            answer.outcome = Outcome::Unchanged;
            answer.warnings.push(format!("{}{}", rules.if_refused(namespace), answer.reason));
        }
        metrics.reviews.with_label_values(&["none", answer.outcome.as_ref()]).inc();
        answer
    }

    async fn review(&self, review: &Review<'_>, began: Instant) -> Answer {
        let request = &review.request;
        let Some(pod) = &request.object else {
            return Answer::new(Outcome::Refused, "the review holds no pod");
        };
        let (namespace, dry_run) = (&*request.namespace, request.dry_run == Some(true));
        // The kubelet runs such a pod from its own file, whatever the API server stores.
        if pod.metadata.annotations.get(MIRROR_ANNOTATION).is_some() {
            return Answer::new(Outcome::Unchanged, "a mirror pod");
        }
        let labelled = pod.metadata.labels.get(INJECTED_LABEL).is_some();
        let count = |provider: &str, outcome: Outcome| {
            self.cluster.metrics.reviews.with_label_values(&[provider, outcome.as_ref()]).inc()
        };

        let decided = self.decide(pod, namespace, dry_run, began).await;
        let asks = decided.as_ref().is_ok_and(|(decision, _)| !decision.identities.is_empty());
        let answer = match decided {
            Ok((mut decision, warnings)) => {
                let outcome = if decision.injected { Outcome::Injected } else { Outcome::Unchanged };
                decision.identities.iter().for_each(|identity| count(identity.provider(), outcome));
                if dry_run && pod.metadata.annotations.get(STATUS_ANNOTATION).is_some() {
                    let status = serde_json::to_string(&self.cluster.status()).unwrap_or_default();
                    decision.patch.set_key("annotations", STATUS_ANNOTATION, Some(&status));
                }
                Answer { outcome, reason: decision.reason(), patch: decision.patch, warnings }
            }
            // The guard skips labelled pods, so the label must go for it to decide.
            Err(mut answer) if answer.outcome == Outcome::NoVerdict && labelled => {
                answer.patch.set_key("labels", INJECTED_LABEL, None);
                answer.warnings.push(answer.reason.clone());
                answer
            }
            Err(answer) => answer,
        };

        let outcome = answer.outcome.as_ref();
        if !asks {
            count("none", answer.outcome);
        }
        let name =
            if pod.metadata.name.is_empty() { &pod.metadata.generate_name } else { &pod.metadata.name };
        let (pod, reason) = (format_args!("{namespace:.63}/{:.253}", &**name), &answer.reason);
        match answer.outcome {
            Outcome::Refused | Outcome::NoVerdict => {
                tracing::warn!(%pod, outcome, reason, dry_run, "reviewed")
            }
            Outcome::Injected | Outcome::Unchanged => {
                tracing::debug!(%pod, outcome, reason, dry_run, "reviewed")
            }
        }
        answer
    }

    /// The decision and its warnings.
    async fn decide(
        &self,
        pod: &Pod<'_>,
        namespace: &str,
        dry_run: bool,
        began: Instant,
    ) -> Result<(Decision, Vec<String>), Answer> {
        let refuse = |reason: String| Answer::new(Outcome::Refused, reason);
        let (cluster, name) = (&self.cluster, pod.spec.account_name());
        let found = cluster.look_up(namespace, name, cluster.live.get().config.lookup).await;
        let found = found.map_err(|error| {
            cluster.metrics.lookup_failures.inc();
            // What podvisa or the API server needs in order to recover is left to the guard, which lets it start.
            let may_be_needed = decision::guard::boot_namespaces(&cluster.namespace).contains(&namespace);
            match error {
                LookupError::Behind
                    if !may_be_needed && !cluster.live.get().config.rules.warns_only(namespace) =>
                {
                    refuse(error.to_string())
                }
                _ => Answer::new(Outcome::NoVerdict, error.to_string()),
            }
        })?;

        let context = found.context(namespace, name);
        let mut decision = decision::decide(context, pod, Target::Cluster { seed: fastrand::u32(..) })
            .map_err(|refusal| refuse(refusal.message))?;
        let note = |message| Kind::Patch.with(message);
        decision.findings.extend(
            (!found.exists).then(|| note(format!("ServiceAccount {namespace}/{name} does not exist"))),
        );

        for config_map in decision.config_maps.iter().filter(|_| !dry_run) {
            let written = match found.exists {
                true => {
                    Box::pin(timeout_at((began + DEADLINE).into(), self.keeper.ensure(namespace, config_map)))
                        .await
                }
                // Else any caller could have files written for names that it makes up.
                false => Ok(Err(anyhow::anyhow!("the ServiceAccount does not exist"))),
            };
            let Err(error) = written.unwrap_or_else(|late| Err(late.into())) else { continue };
            let problem = format!("cannot write ConfigMap {namespace}/{}: {error}", config_map.name);
            if self.keeper.holds_files(&config_map.name) {
                let reason = format!("{problem}. The pod needs it to sign in");
                if !context.warns_only() {
                    return Err(refuse(reason));
                }
                decision.findings.push(Refusal::new(reason).into());
                continue;
            }
            decision
                .findings
                .push(note(format!("containers with envFrom get no default region or project: {problem}")));
        }
        let mut refusals = decision.findings.iter().filter(|finding| finding.refusal.is_some()).peekable();
        if refusals.peek().is_some() && !dry_run {
            cluster.metrics.would_refuse.inc();
            let workload = Controller::or_pod(namespace, pod);
            refusals.for_each(|finding| cluster.notices.offer(&workload, &Notice::new(context, finding)));
        }
        let warnings = decision.findings.iter().map(|finding| finding.text(context.if_refused())).collect();
        Ok((decision, warnings))
    }
}
