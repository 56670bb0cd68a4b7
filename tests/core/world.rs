//! A ServiceAccount and its surroundings, and a way to run the binary.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use podvisa::{
    config::{Config, Reader},
    decision::{self, Context, Decision, Refusal, Target, keys::Annotations, pod::Pod, sources::Account},
};
use serde::Deserialize;
use serde_json::{Value, json};

pub const ROLE: &str = "eks.amazonaws.com/role-arn";
pub const EVERY_CLOUD: &str = "
aws: {region: eu-west-1}
gcp: {pool: acme.svc.id.goog, identityProvider: 'https://hub/locations/global/memberships/m', projectNumber: '42'}
azure: {tenantId: 00000000-0000-0000-0000-000000000000, layout: v1.6}
";

pub fn arn(name: &str) -> String {
    format!("arn:aws:iam::111122223333:role/{name}")
}

pub fn pod() -> Value {
    json!({"metadata": {"name": "app"}, "spec": {"serviceAccountName": "app", "containers": [{"name": "app"}]}})
}

pub struct World {
    pub config: Config,
    pub namespace: String,
    pub account: Annotations,
    pub namespace_annotations: Annotations,
}

pub fn annotations(config: &Config, all: &Value) -> Annotations {
    Annotations::select(
        &config.rules,
        all.as_object().into_iter().flatten().map(|(key, value)| (&**key, value.as_str().unwrap())),
    )
}

impl World {
    pub fn new(config: &str, account: &Value) -> Self {
        Self::under(Reader::default().parse(config).unwrap(), account)
    }

    pub fn under(config: Config, account: &Value) -> Self {
        let account = annotations(&config, account);
        Self { config, account, namespace: "shop".into(), namespace_annotations: Annotations::default() }
    }

    pub fn context(&self) -> Context<'_> {
        let account = Account {
            namespace: &self.namespace,
            name: "app",
            annotations: &self.account,
            namespace_annotations: &self.namespace_annotations,
            is_selected: self.config.rules.selects(&self.namespace, None) != Some(false),
        };
        Context { rules: &self.config.rules, account }
    }

    /// The decision, and the pod after its patch.
    pub fn review(&self, pod: &Value, target: Target) -> Result<(Decision, Value), Refusal> {
        let decision = decision::decide(self.context(), &Pod::deserialize(pod).unwrap(), target)?;
        let mut patched = pod.clone();
        decision.patch.apply(&mut patched).unwrap();
        Ok((decision, patched))
    }

    pub fn admit(&self, pod: &Value) -> Value {
        self.review(pod, Target::Cluster { seed: 0 }).unwrap().1
    }
}

pub struct Run {
    pub ok: bool,
    pub out: String,
    pub err: String,
}

pub fn podvisa(args: &[&str], stdin: impl AsRef<[u8]>) -> Run {
    let mut command = Command::new(env!("CARGO_BIN_EXE_podvisa"));
    let mut child = command
        .args(args)
        .env_clear()
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    // It may exit before it reads.
    let _ = child.stdin.take().unwrap().write_all(stdin.as_ref());
    let output = child.wait_with_output().unwrap();
    Run {
        ok: output.status.success(),
        out: String::from_utf8(output.stdout).unwrap(),
        err: String::from_utf8(output.stderr).unwrap(),
    }
}

pub fn file(path: &str) -> String {
    std::fs::read_to_string(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
