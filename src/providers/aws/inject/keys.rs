//! The annotations for AWS.

use crate::decision::keys::{ACCOUNT, ACCOUNT_OR_POD, Effect, Key};

pub static POD_IDENTITY: Key = Key::fixed_main("podvisa.dev/aws-pod-identity");
pub static ASSUME_ROLE: Key = Key::fixed("podvisa.dev/aws-assume-role", ACCOUNT).that(Effect::Asks);
pub static EXTERNAL_ID: Key = Key::fixed("podvisa.dev/aws-external-id", ACCOUNT);
pub static PROFILES: Key = Key::fixed("podvisa.dev/aws-profiles", ACCOUNT).that(Effect::Asks);
pub static BLOCK_NODE: Key = Key::fixed("podvisa.dev/aws-block-node-identity", ACCOUNT).that(Effect::Limits);
pub static MODE: Key = Key::fixed("podvisa.dev/aws-mode", ACCOUNT_OR_POD);
pub static REGION: Key = Key::fixed("podvisa.dev/aws-region", ACCOUNT);
pub static SESSION_NAME: Key = Key::fixed("podvisa.dev/aws-pod-session-name", ACCOUNT_OR_POD);

/// Those of the EKS webhook, whose prefix can be configured.
#[derive(Debug)]
pub struct Keys {
    pub role: Key,
    pub audience: Key,
    pub regional_sts: Key,
    pub expiration: Key,
    pub skip: Key,
}

impl Keys {
    pub fn new(prefix: &str) -> Self {
        Self {
            role: Key::under(prefix, "role-arn", ACCOUNT).main(),
            audience: Key::under(prefix, "audience", ACCOUNT),
            regional_sts: Key::under(prefix, "sts-regional-endpoints", ACCOUNT),
            expiration: Key::under(prefix, "token-expiration", ACCOUNT_OR_POD),
            skip: Key::under(prefix, "skip-containers", ACCOUNT_OR_POD).that(Effect::Limits),
        }
    }

    pub fn all(&self) -> Vec<Key> {
        let Self { role, audience, regional_sts, expiration, skip } = self;
        let own = [
            &POD_IDENTITY,
            &ASSUME_ROLE,
            &EXTERNAL_ID,
            &PROFILES,
            &BLOCK_NODE,
            &MODE,
            &REGION,
            &SESSION_NAME,
        ];
        [role, audience, regional_sts, expiration, skip].into_iter().chain(own).cloned().collect()
    }
}
