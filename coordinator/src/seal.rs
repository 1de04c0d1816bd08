//! Seals passwords and keys before they are stored.

use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use rowcall_common::spec::Secrets;
use rowcall_common::{Code, Result};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The key is hashed, not stretched, so it has to be long.
const SHORTEST_KEY: usize = 16;

#[derive(Clone)]
pub(crate) struct Seal(XChaCha20Poly1305);

#[derive(Serialize, Deserialize)]
struct Exposed {
    password: Option<String>,
    root_certificates: Option<String>,
    client_certificate: Option<String>,
    client_key: Option<String>,
}

impl Seal {
    pub(crate) fn new(key: &SecretString) -> Result<Self> {
        if key.expose_secret().len() < SHORTEST_KEY {
            return Err(
                Code::Invalid.error(format!("ROWCALL_SECRET_KEY must be {SHORTEST_KEY} random characters or more"))
            );
        }
        Ok(Self(XChaCha20Poly1305::new(&Sha256::digest(key.expose_secret()))))
    }

    /// The result opens only for the same `owner`, so it cannot be moved to another record.
    pub(crate) fn close<'a>(&self, owner: &str, secrets: impl Iterator<Item = &'a Secrets>) -> Result<Vec<u8>> {
        let expose = |secret: &Option<SecretString>| secret.as_ref().map(|secret| secret.expose_secret().to_owned());
        let exposed = secrets.map(|secrets| Exposed {
            password: expose(&secrets.password),
            root_certificates: secrets.root_certificates.clone(),
            client_certificate: secrets.client_certificate.clone(),
            client_key: expose(&secrets.client_key),
        });
        let plain = serde_json::to_vec(&exposed.collect::<Vec<_>>()).map_err(|error| Code::Internal.error(error))?;
        let nonce = random_bytes::<24>()?;
        let sealed = self.0.encrypt(&nonce.into(), Payload { msg: &plain, aad: owner.as_bytes() });
        Ok([&nonce[..], &sealed.map_err(|error| Code::Internal.error(error))?].concat())
    }

    pub(crate) fn open(&self, owner: &str, sealed: &[u8]) -> Result<Vec<Secrets>> {
        let open = || {
            let (nonce, msg) = sealed.split_first_chunk::<24>()?;
            let plain = self.0.decrypt(&(*nonce).into(), Payload { msg, aad: owner.as_bytes() }).ok()?;
            serde_json::from_slice::<Vec<Exposed>>(&plain).ok()
        };
        let wrong_key = "the stored passwords were sealed with another key; set ROWCALL_SECRET_KEY as it was then";
        let secrets = open().ok_or_else(|| Code::Invalid.error(wrong_key))?.into_iter().map(|exposed| Secrets {
            password: exposed.password.map(Into::into),
            root_certificates: exposed.root_certificates,
            client_certificate: exposed.client_certificate,
            client_key: exposed.client_key.map(Into::into),
        });
        Ok(secrets.collect())
    }
}

pub(crate) fn random_bytes<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| Code::Internal.error(format!("no random numbers: {error}")))?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sealed_password_opens_only_with_its_key_and_for_its_owner() {
        let seal = |key: &str| Seal::new(&key.repeat(16).into()).unwrap();
        let secrets = Secrets { password: Some("hunter2".into()), ..Secrets::default() };
        let sealed = seal("a").close("job", [&secrets].into_iter()).unwrap();
        assert!(!sealed.windows(7).any(|window| window == b"hunter2"));
        assert_eq!(seal("a").open("job", &sealed).unwrap()[0].password.as_ref().unwrap().expose_secret(), "hunter2");
        assert!(seal("b").open("job", &sealed).is_err());
        assert!(seal("a").open("other", &sealed).is_err());
    }
}
