//! The one check that every call passes before it reaches a service.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::AUTHORIZATION;
use axum::middleware::Next;
use axum::response::Response;
use rowcall_common::{Code, Result};
use rowcall_proto::{Role, status_as};
use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tonic::Status;

use crate::seal;

pub struct Tokens {
    client: SecretString,
    worker: SecretString,
}

impl Tokens {
    pub fn new(client: SecretString, worker: SecretString) -> Result<Self> {
        if client.expose_secret() == worker.expose_secret() {
            return Err(Code::Invalid.error(
                "ROWCALL_TOKEN and ROWCALL_WORKER_TOKEN must differ: a worker is sent the databases' passwords",
            ));
        }
        Ok(Self { client, worker })
    }

    pub fn random() -> Result<Self> {
        let token = || seal::random_bytes::<32>().map(|bytes| hex::encode(bytes).into());
        Self::new(token()?, token()?)
    }

    pub fn of(&self, role: Role) -> &SecretString {
        match role {
            Role::Client => &self.client,
            Role::Worker => &self.worker,
        }
    }

    pub(crate) fn is_of(&self, role: Role, token: &str) -> bool {
        // Hashes are compared, so that the time does not show a token's length either.
        Sha256::digest(self.of(role).expose_secret())[..].ct_eq(&Sha256::digest(token)[..]).into()
    }

    fn admit(&self, request: &Request) -> Result<(), Status> {
        let Some(needed) = role_for(request.uri().path()) else { return Ok(()) };
        let fix = format!("this call needs the coordinator's {}", needed.variable());
        match [Role::Client, Role::Worker]
            .into_iter()
            .find(|role| self.is_of(*role, bearer(request).unwrap_or_default()))
        {
            Some(role) if role == needed => Ok(()),
            Some(_) => {
                let error = Code::Denied.error(format!("the token is for the other role; {fix}"));
                Err(status_as(tonic::Code::PermissionDenied, error))
            }
            None => {
                let error = Code::Login.error(format!("the token is missing or wrong; {fix}"));
                Err(status_as(tonic::Code::Unauthenticated, error))
            }
        }
    }
}

pub(super) async fn check(State(tokens): State<Arc<Tokens>>, request: Request, next: Next) -> Response {
    match tokens.admit(&request) {
        Ok(()) => next.run(request).await,
        Err(refusal) => refusal.into_http(),
    }
}

/// Only health is open, for probes.
fn role_for(path: &str) -> Option<Role> {
    match path.split('/').nth(1) {
        Some("grpc.health.v1.Health") => None,
        Some(rowcall_proto::v1::workers_server::SERVICE_NAME) => Some(Role::Worker),
        _ => Some(Role::Client),
    }
}

fn bearer(request: &Request) -> Option<&str> {
    let (scheme, token) = request.headers().get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}
