//! What a user's variables and files add to a URL.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use rowcall_common::spec::Secrets;
use rowcall_common::{Code, Result};

use super::parameters::{Key, Parameters, VARIABLES};
use super::{Address, Engine, Host, SOCKET_FOLDERS, SslMode, passfile};

const SYSTEM_ROOTS: &str = "system";

/// Not `Debug`: the variables may hold a password.
#[derive(Clone, Default)]
pub struct Environment {
    pub variables: HashMap<String, String>,
    pub home: Option<PathBuf>,
    /// The operating system's name for the user.
    pub user: Option<String>,
}

impl Environment {
    pub fn of_process() -> Self {
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect();
        Self { variables, home: std::env::home_dir(), user: whoami::username().ok() }
    }

    fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Adds what the URL left out.
    pub(super) fn fill_in(&self, engine: Engine, parameters: &mut Parameters) -> Result<()> {
        let is_mysql = engine == Engine::MySql;
        // Ignoring the service would reach another server than psql does.
        if !is_mysql && self.variable("PGSERVICE").is_some() && parameters.get(Key::Host).is_none() {
            return Err(Code::Unsupported.error("PGSERVICE is set, but service files are not read; name the host"));
        }
        for (name, key) in if is_mysql { &[("MYSQL_PWD", Key::Password)] } else { VARIABLES } {
            if let Some(value) = self.variable(name) {
                parameters.set_if_absent(*key, value);
            }
        }
        if let (None, Some(user)) = (parameters.get(Key::User), &self.user) {
            parameters.set(Key::User, user);
        }
        if parameters.get(Key::SslRootCert) == Some(SYSTEM_ROOTS) {
            parameters.set_if_absent(Key::SslMode, "verify-full");
        }
        if !is_mysql && parameters.get(Key::HostAddr).is_none() {
            fill_in_sockets(engine, parameters)?;
        }
        Ok(())
    }

    pub(super) fn secrets(&self, address: &Address, parameters: &Parameters) -> Result<Secrets> {
        let password = match parameters.get(Key::Password) {
            Some(password) => Some(password.to_owned()),
            None => self.stored_password(address, parameters)?,
        };
        let mut secrets = Secrets { password: password.map(Into::into), ..Secrets::default() };
        if !address.may_use_tls() {
            return Ok(secrets);
        }
        secrets.root_certificates = self.root_certificates(address, parameters)?;
        if let Some(certificate) = self.file(address, parameters, Key::SslCert, ".postgresql/postgresql.crt") {
            secrets.client_certificate = Some(read(Key::SslCert, &certificate)?);
            let key = self.file(address, parameters, Key::SslKeyFile, ".postgresql/postgresql.key");
            secrets.client_key = key.map(|key| read_private_key(&key)).transpose()?.map(Into::into);
        }
        Ok(secrets)
    }

    /// The file that a parameter names, or else libpq's default one if it exists.
    fn file(&self, address: &Address, parameters: &Parameters, key: Key, default: &str) -> Option<PathBuf> {
        let Some(path) = parameters.get(key) else {
            return Some(self.home.as_ref()?.join(default))
                .filter(|path| address.engine != Engine::MySql && path.exists());
        };
        // No shell expands a tilde within a URL.
        match (path.strip_prefix("~/"), &self.home) {
            (Some(rest), Some(home)) => Some(home.join(rest)),
            _ => Some(path.into()),
        }
    }

    fn stored_password(&self, address: &Address, parameters: &Parameters) -> Result<Option<String>> {
        let Some(path) = self.file(address, parameters, Key::Passfile, ".pgpass") else { return Ok(None) };
        // libpq goes on without a password file that it cannot use: the server may ask for no password.
        let contents = match read(Key::Passfile, &path) {
            Ok(_) if fs::metadata(&path).is_ok_and(|file| file.mode() & 0o077 != 0) => {
                tracing::warn!("ignoring {0}, which others can access; run chmod 600 {0}", path.display());
                return Ok(None);
            }
            Ok(contents) => contents,
            Err(error) => {
                tracing::warn!("{error}");
                return Ok(None);
            }
        };
        let mut passwords = address.hosts.iter().map(|host| passfile::find(&contents, host, address));
        let first = passwords.next().flatten();
        if passwords.any(|other| other != first) {
            return Err(Code::Unsupported.error(format!(
                "{} does not give all hosts of the URL the same password; make their lines agree, or name one host",
                path.display()
            )));
        }
        Ok(first.filter(|password| !password.is_empty()))
    }

    fn root_certificates(&self, address: &Address, parameters: &Parameters) -> Result<Option<String>> {
        if parameters.get(Key::SslRootCert) != Some(SYSTEM_ROOTS) {
            let path = self.file(address, parameters, Key::SslRootCert, ".postgresql/root.crt");
            return path.map(|path| read(Key::SslRootCert, &path)).transpose();
        }
        // Anyone can get a certificate from a public authority, so only its name proves something.
        if address.ssl_mode != SslMode::VerifyFull {
            return Err(Key::SslMode.must_be("verify-full with sslrootcert=system"));
        }
        let roots = rustls_native_certs::load_native_certs().certs;
        if roots.is_empty() {
            return Err(Code::Invalid.error("the system has no root certificates; name a file with sslrootcert"));
        }
        let pem =
            |der| format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", BASE64_STANDARD.encode(der));
        Ok(Some(roots.iter().map(pem).collect()))
    }
}

/// Replaces each host that was left out with the usual folder that holds the socket of its port.
fn fill_in_sockets(engine: Engine, parameters: &mut Parameters) -> Result<()> {
    let ports = parameters.list(Key::Port);
    let mut names = Vec::new();
    for (index, name) in parameters.get(Key::Host).unwrap_or_default().split(',').enumerate() {
        if !name.is_empty() {
            names.push(name);
            continue;
        }
        let port = super::port_of(engine, &ports, index)?;
        let has_socket =
            |folder: &&str| Path::new(&Host { name: (*folder).into(), ip: None, port }.socket_path()).exists();
        names.push(SOCKET_FOLDERS.into_iter().find(has_socket).unwrap_or(SOCKET_FOLDERS[0]));
    }
    parameters.set(Key::Host, names.join(","));
    Ok(())
}

fn read_private_key(path: &Path) -> Result<String> {
    let key = read(Key::SslKeyFile, path)?;
    // Root may share a key with a group.
    if fs::metadata(path).is_ok_and(|file| file.mode() & if file.uid() == 0 { 0o037 } else { 0o077 } != 0) {
        return Err(Code::Invalid.error(format!("others can access the key {0}; run chmod 600 {0}", path.display())));
    }
    Ok(key)
}

fn read(key: Key, path: &Path) -> Result<String> {
    let failure = |cause: &str| Code::Invalid.error(format!("cannot read the {key} file {}: {cause}", path.display()));
    let bytes = fs::read(path).map_err(|error| failure(&error.to_string()))?;
    if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") {
        return Err(failure("it is UTF-16; save it as UTF-8"));
    }
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned())
}
