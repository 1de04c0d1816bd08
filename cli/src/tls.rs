//! Certificates and keys for gRPC, from PEM files.

use std::path::Path;

use rowcall_common::{Code, Result};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

/// Trusts the certificates in the file alone, or else the system's.
pub fn trusting(ca_file: Option<&Path>) -> Result<ClientTlsConfig> {
    Ok(match ca_file {
        Some(path) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read_pem(path, "CERTIFICATE")?)),
        None => ClientTlsConfig::new().with_native_roots(),
    })
}

pub fn identity(certificate: &Path, key: &Path) -> Result<Identity> {
    Ok(Identity::from_pem(
        read_pem(certificate, "CERTIFICATE").map_err(|error| error.within("--tls-cert"))?,
        read_pem(key, "PRIVATE KEY").map_err(|error| error.within("--tls-key"))?,
    ))
}

fn read_pem(path: &Path, label: &str) -> Result<String> {
    let name = path.display();
    let bytes = std::fs::read(path).map_err(|error| Code::Invalid.error(format!("cannot read {name}: {error}")))?;
    let text = String::from_utf8_lossy(&bytes);
    if !text.contains(&format!("{label}-----")) {
        return Err(Code::Invalid.error(format!("{name} holds no {} in PEM form", label.to_lowercase())));
    }
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
