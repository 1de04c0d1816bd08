//! TLS settings for connections to databases.
//!
//! Database servers often have certificates that the web's rules refuse and OpenSSL's clients accept; PostgreSQL's
//! manual shows how to make three such kinds. So beyond webpki's checks this accepts a certificate that is itself a
//! trusted root, a version 1 certificate signed directly by a root, and a host named only in the common name.

use std::net::IpAddr;
use std::sync::Arc;

use rowcall_common::spec::Secrets;
use rowcall_common::{Code, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, SignatureVerificationAlgorithm, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use secrecy::ExposeSecret;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::{Certificate, Version};

/// What to check of the server's certificate, against root certificates in PEM.
#[derive(Clone, Copy)]
pub enum Check<'a> {
    Nothing,
    Issuer(&'a str),
    IssuerAndName(&'a str),
}

pub fn client_config(check: Check<'_>, secrets: &Secrets) -> Result<ClientConfig> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is the one provider in this build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let roots = match check {
        Check::Nothing => None,
        Check::Issuer(pem) | Check::IssuerAndName(pem) => Some(Roots::from_pem(pem)?),
    };
    let checks_name = matches!(check, Check::IssuerAndName(_));
    let verifier = Verifier { roots, checks_name, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .map_err(|error| Code::Internal.error(error))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    Ok(match identity(secrets, &provider)? {
        Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
        None => builder.with_no_client_auth(),
    })
}

/// Why TLS failed, and the fix.
pub fn explain(error: &rustls::Error) -> String {
    use CertificateError::*;
    match error {
        rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature) => {
            "no trusted root signed the server's certificate; name the right one with sslrootcert".to_owned()
        }
        rustls::Error::InvalidCertificate(cause @ (NotValidForName | NotValidForNameContext { .. })) => {
            format!("the server's certificate is for another host name ({cause}); use that name, or sslmode=verify-ca")
        }
        rustls::Error::InvalidCertificate(cause) => format!("the server's certificate is not valid ({cause})"),
        rustls::Error::AlertReceived(alert) => {
            format!("the server ended the TLS session ({alert:?}); check sslcert, sslkey and the server's log")
        }
        _ => format!("TLS failed: {error}"),
    }
}

fn certificates(what: &str, pem: &str) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err(Code::Invalid.error(format!("the {what} is not in PEM; it must hold -----BEGIN CERTIFICATE-----"))),
    }
}

fn identity(secrets: &Secrets, provider: &CryptoProvider) -> Result<Option<CertifiedKey>> {
    let Some(chain) = &secrets.client_certificate else { return Ok(None) };
    let chain = certificates("client certificate (sslcert)", chain)?;
    let Some(key) = &secrets.client_key else {
        return Err(Code::Invalid.error("the client certificate has no key; name its file with sslkey"));
    };
    let key = PrivateKeyDer::from_pem_slice(key.expose_secret().as_bytes())
        .ok()
        .and_then(|key| provider.key_provider.load_private_key(key).ok())
        .ok_or_else(|| {
            Code::Invalid.error(
                "the client key (sslkey) must be unencrypted PEM, of RSA (2048 to 4096 bits), P-256, P-384 or \
                 Ed25519; `openssl pkey -in OLD -out NEW` converts and decrypts one",
            )
        })?;
    // rustls's own comparison refuses version 1 certificates.
    let certified = parse(&chain[0]).and_then(|certificate| public_key(&certificate)).ok();
    if key.public_key().as_deref() != certified.as_deref() {
        return Err(Code::Invalid.error("the client key (sslkey) does not belong to the client certificate (sslcert)"));
    }
    Ok(Some(CertifiedKey::new(chain, key)))
}

#[derive(Debug)]
struct Roots {
    certificates: Vec<CertificateDer<'static>>,
    store: RootCertStore,
}

impl Roots {
    fn from_pem(pem: &str) -> Result<Self> {
        let certificates = certificates("root certificate (sslrootcert)", pem)?;
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(certificates.iter().cloned());
        if store.is_empty() {
            return Err(Code::Invalid.error("the root certificate (sslrootcert) is damaged; fetch it again"));
        }
        Ok(Self { certificates, store })
    }

    fn verify(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
        algorithms: &[&dyn SignatureVerificationAlgorithm],
    ) -> Result<(), rustls::Error> {
        let certificate = parse(der)?;
        if self.certificates.contains(der) {
            return verify_dates(&certificate, now);
        }
        let content = &certificate.tbs_certificate;
        if content.version != Version::V1 {
            // webpki would complain that a self-signed certificate is an authority's, which hides the cause.
            let is_self_signed = content.issuer == content.subject;
            let parsed = ParsedCertificate::try_from(der)?;
            return verify_server_cert_signed_by_trust_anchor(&parsed, &self.store, intermediates, now, algorithms)
                .map_err(|error| if is_self_signed { CertificateError::UnknownIssuer.into() } else { error });
        }
        let signed = content.to_der().map_err(|_| CertificateError::BadEncoding)?;
        let issuer = (self.certificates.iter().filter_map(|root| parse(root).ok())).find(|root| {
            root.tbs_certificate.subject == content.issuer
                && may_sign_any_name(root)
                && is_signed_by(root, algorithms, &signed, certificate.signature.raw_bytes())
        });
        verify_dates(&issuer.ok_or(CertificateError::UnknownIssuer)?, now)?;
        verify_dates(&certificate, now)
    }

    /// webpki applies a root's name constraints only to alternative names, so a common name could escape them.
    fn constrain_names(&self) -> bool {
        self.store.roots.iter().any(|root| root.name_constraints.is_some())
    }
}

#[derive(Debug)]
struct Verifier {
    roots: Option<Roots>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(roots) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        roots.verify(der, intermediates, now, self.algorithms.all)?;
        if !self.checks_name {
            return Ok(ServerCertVerified::assertion());
        }
        let certificate = parse(der)?;
        let is_constrained = roots.constrain_names()
            || intermediates.iter().any(|issuer| !parse(issuer).is_ok_and(|issuer| may_sign_any_name(&issuer)));
        if is_constrained || !common_name_matches(&certificate, &host.to_str()) {
            let parsed = ParsedCertificate::try_from(der).map_err(|_| CertificateError::NotValidForName)?;
            verify_server_name(&parsed, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = self.algorithms.mapping.iter().find(|(scheme, _)| *scheme == signed.scheme);
        let algorithms = algorithms.map(|(_, algorithms)| *algorithms).unwrap_or_default();
        if !is_signed_by(&parse(der)?, algorithms, message, signed.signature()) {
            return Err(CertificateError::BadSignature.into());
        }
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature_with_raw_key(message, &public_key(&parse(der)?)?.into(), signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn parse(der: &[u8]) -> Result<Certificate, CertificateError> {
    Certificate::from_der(der).map_err(|_| CertificateError::BadEncoding)
}

fn public_key(certificate: &Certificate) -> Result<Vec<u8>, CertificateError> {
    certificate.tbs_certificate.subject_public_key_info.to_der().map_err(|_| CertificateError::BadEncoding)
}

fn is_signed_by(
    signer: &Certificate,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = signer.tbs_certificate.subject_public_key_info.subject_public_key.raw_bytes();
    algorithms.iter().any(|algorithm| algorithm.verify_signature(key, message, signature).is_ok())
}

fn may_sign_any_name(issuer: &Certificate) -> bool {
    matches!(issuer.tbs_certificate.get::<x509_cert::ext::pkix::NameConstraints>(), Ok(None))
}

fn verify_dates(certificate: &Certificate, now: UnixTime) -> Result<(), rustls::Error> {
    let validity = certificate.tbs_certificate.validity;
    if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
        return Err(CertificateError::NotValidYet.into());
    }
    if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
        return Err(CertificateError::Expired.into());
    }
    Ok(())
}

/// As in libpq, the common name counts only where no alternative name is of the host's kind.
fn common_name_matches(certificate: &Certificate, host: &str) -> bool {
    let content = &certificate.tbs_certificate;
    let is_ip = host.parse::<IpAddr>().is_ok();
    let Ok(alternatives) = content.get::<SubjectAltName>() else { return false };
    let is_of_kind = |name: &GeneralName| match name {
        GeneralName::IpAddress(_) => is_ip,
        GeneralName::DnsName(_) => !is_ip,
        _ => false,
    };
    if alternatives.is_some_and(|(_, names)| names.0.iter().any(is_of_kind)) {
        return false;
    }
    let mut attributes = content.subject.0.iter().flat_map(|part| part.0.iter());
    let Some(name) = attributes.find(|attribute| attribute.oid == COMMON_NAME) else { return false };
    match (name.value.value().strip_prefix(b"*."), host.split_once('.')) {
        (Some(domain), Some((_, host_domain))) if !is_ip => domain.eq_ignore_ascii_case(host_domain.as_bytes()),
        _ => name.value.value().eq_ignore_ascii_case(host.as_bytes()),
    }
}
