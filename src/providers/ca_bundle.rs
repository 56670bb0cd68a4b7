//! The CAs of a private service, as the config gives them.

use std::{borrow::Cow, str::FromStr, sync::Arc};

use rustls::pki_types::{CertificateDer, pem::PemObject};

use crate::decision::{
    config_map::LARGEST_FILE,
    identity::{Content, File},
    values::Expected,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CaBundle(Arc<str>);

impl CaBundle {
    /// In a folder of its own, since some SDKs take a folder and read all of it.
    pub const FOLDER: &str = "ca";
    pub const PATH: &str = "ca/bundle.crt";

    pub fn certificates(&self) -> Vec<CertificateDer<'static>> {
        CertificateDer::pem_slice_iter(self.0.as_bytes()).flatten().collect()
    }

    pub fn text(&self) -> String {
        self.0.to_string()
    }

    pub fn file(&self) -> File {
        File { path: Self::PATH.into(), content: Content::Kept(self.0.to_string()) }
    }
}

impl FromStr for CaBundle {
    type Err = Expected;

    fn from_str(text: &str) -> Result<Self, Expected> {
        let text: String = text.trim().lines().flat_map(|line| [line.trim(), "\n"]).collect();
        let is_valid = |der: CertificateDer<'_>| x509_parser::parse_x509_certificate(&der).is_ok();
        let mut certificates = CertificateDer::pem_slice_iter(text.as_bytes()).peekable();
        if text.contains("PRIVATE KEY") {
            Err(Expected("certificates and no private key, since podvisa copies this into pods"))
        } else if text.len() > LARGEST_FILE {
            Err(Expected("at most 16 KiB of certificates"))
        } else if certificates.peek().is_none() || !certificates.all(|der| der.is_ok_and(is_valid)) {
            Err(Expected("certificates in PEM, from -----BEGIN CERTIFICATE----- on, with their line breaks"))
        } else {
            Ok(Self(text.as_str().into()))
        }
    }
}

impl schemars::JsonSchema for CaBundle {
    fn schema_name() -> Cow<'static, str> {
        "CaBundle".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "string"})
    }
}
