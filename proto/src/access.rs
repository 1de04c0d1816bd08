//! Who is calling, and how a caller proves it.

use std::path::{Path, PathBuf};

use rowcall_common::{Code, Result};
use secrecy::{ExposeSecret, SecretString};
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Channel;
use tonic::{Request, Status};

const MIN_TOKEN_LENGTH: usize = 16;

/// A channel that presents a token on every call.
pub type Connection = InterceptedService<Channel, Credential>;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Client,
    Worker,
}

impl Role {
    pub fn variable(self) -> &'static str {
        match self {
            Self::Client => "ROWCALL_TOKEN",
            Self::Worker => "ROWCALL_WORKER_TOKEN",
        }
    }

    /// Where, in its state folder, a coordinator keeps the token that it generated.
    pub fn file_name(self) -> &'static str {
        match self {
            Self::Client => "client.token",
            Self::Worker => "worker.token",
        }
    }

    /// Drops the line break that a token pasted from a file often has.
    pub fn read_token(self, text: &str) -> Result<SecretString> {
        let token = text.trim_start_matches('\u{feff}').trim();
        if token.len() < MIN_TOKEN_LENGTH || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Code::Invalid.error(format!(
                "{} must be at least {MIN_TOKEN_LENGTH} ASCII characters, with no space; make one with \
                 `openssl rand -hex 32`",
                self.variable()
            )));
        }
        Ok(token.into())
    }
}

#[derive(Clone)]
pub enum Credential {
    Token(SecretString),
    /// Read at each call, so that a worker may start before the coordinator that generates it.
    Generated {
        role: Role,
        state_dir: PathBuf,
    },
}

impl Interceptor for Credential {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let token = match self {
            Self::Token(token) => token.clone(),
            Self::Generated { role, state_dir } => generated_token(*role, state_dir).map_err(crate::status)?,
        };
        let mut header: AsciiMetadataValue = format!("Bearer {}", token.expose_secret())
            .parse()
            .map_err(|_| crate::status(Code::Invalid.error("the token is not printable ASCII")))?;
        header.set_sensitive(true);
        request.metadata_mut().insert("authorization", header);
        Ok(request)
    }
}

fn generated_token(role: Role, state_dir: &Path) -> Result<SecretString> {
    let path = state_dir.join(role.file_name());
    std::fs::read_to_string(&path).ok().and_then(|text| role.read_token(&text).ok()).ok_or_else(|| {
        let (variable, path) = (role.variable(), path.display());
        Code::Connection.error(format!(
            "{variable} is not set, and there is no token in {path}; set it, or start `rowcall coordinator` as this user"
        ))
    })
}
