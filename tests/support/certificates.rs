//! Certificates, made by `openssl` as an administrator's are.

use std::path::Path;
use std::process::Command;

/// Writes NAME.crt and NAME.key. Without an issuer, it is an authority's own.
pub fn issue(folder: &Path, name: &str, subject: &str, issuer: Option<&str>, alternative_name: Option<&str>) {
    let mut args = format!(
        "req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN={subject} \
         -out {name}.crt -keyout {name}.key"
    );
    if let Some(issuer) = issuer {
        args += &format!(" -CA {issuer}.crt -CAkey {issuer}.key -addext basicConstraints=CA:false");
    }
    if let Some(name) = alternative_name {
        args += &format!(" -addext subjectAltName={name}");
    }
    let output = Command::new("openssl").args(args.split_whitespace()).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
