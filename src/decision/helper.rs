//! What the sidecar and the verifier share: a container that runs podvisa's own image.

use serde_json::{Value, json};

use super::{
    identity::{Content, EnvVar, File, Purpose},
    keys::SIDECAR_RESOURCES,
    pod::Pod,
    sidecar::Settings,
    sources::Sources,
};

pub const CA_FILE: &str = "ca.crt";
const USER: i64 = 65532;

#[derive(Debug, Clone, Default)]
pub struct Helper {
    pub args: Vec<String>,
    /// Each volume's name and path.
    pub mounts: Vec<(String, String)>,
}

impl Helper {
    /// The file with the further CAs, which the volume at `path` must also hold unless an earlier one does.
    pub fn take_cas(&mut self, path: &str, settings: &Settings) -> Option<File> {
        let is_first = !self.args.iter().any(|arg| arg.starts_with("--ca-bundle="));
        let config_map = settings.ca_config_map.as_ref().filter(|_| is_first)?.to_string();
        self.args.push(format!("--ca-bundle={path}/{CA_FILE}"));
        Some(File { path: CA_FILE.into(), content: Content::Theirs { config_map, key: CA_FILE } })
    }

    /// It passes the restricted Pod Security level.
    pub fn container(&self, name: &str, env: &[EnvVar], sources: &Sources<'_>, pod: &Pod<'_>) -> Value {
        let settings = &sources.rules.sidecar;
        let mut container = json!({
            "name": name,
            "image": settings.image,
            "command": ["/podvisa"],
            "args": self.args,
            "resources": settings.resources.fit(&pod.spec, sources.setting(&SIDECAR_RESOURCES)),
            "securityContext": {
                "runAsNonRoot": true,
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        });
        // Otherwise the image's user holds, or the pod's, or the one that OpenShift assigns.
        if pod.spec.security_context.as_ref().and_then(|context| context.run_as_user) == Some(0) {
            container["securityContext"]["runAsUser"] = USER.into();
        }
        let configured =
            settings.env.iter().map(|(name, value)| EnvVar::new(Purpose::Setting, name.clone(), value));
        let env: Vec<_> = configured
            .chain(env.iter().filter(|own| !settings.env.contains_key(&*own.name)).cloned())
            .collect();
        if !env.is_empty() {
            container["env"] = json!(env);
        }
        let mount =
            |(name, path): &(String, String)| json!({"name": name, "mountPath": path, "readOnly": true});
        if !self.mounts.is_empty() {
            container["volumeMounts"] = self.mounts.iter().map(mount).collect();
        }
        container
    }
}
