//! The parameters of MySQL's and MariaDB's clients, in libpq's words.

use rowcall_common::{Code, Result};

use super::parameters::{Key, Parameters, choose, value_of};

/// Tried before the names that all engines share.
pub const NAMES: &[(&str, Key)] = &[
    ("socket", Key::Host),
    ("unix_socket", Key::Host),
    ("localSocket", Key::Host),
    ("ssl-mode", Key::SslMode),
    ("ssl-ca", Key::SslRootCert),
    ("serverSslCert", Key::SslRootCert),
    ("ssl-cert", Key::SslCert),
    ("ssl-key", Key::SslKeyFile),
    ("useSSL", Key::UseSsl),
    ("requireSSL", Key::RequireSsl),
    ("verifyServerCertificate", Key::VerifyCertificate),
    ("connectTimeout", Key::ConnectMilliseconds),
];

/// These tune how a driver converts, batches, pools or logs. rowcall reads every value exactly whatever they say.
const WITHOUT_EFFECT: &str = "allowLoadLocalInfile allowMultiQueries allowPublicKeyRetrieval autoReconnect \
    autoReconnectForPools cachePrepStmts characterEncoding characterSetResults charset collation connectionCollation \
    connectionTimeZone createDatabaseIfNotExist defaultFetchSize failOverReadOnly loc maxReconnects \
    nullCatalogMeansCurrent parseTime prepStmtCacheSize prepStmtCacheSqlLimit rewriteBatchedStatements serverTimezone \
    socketTimeout tcpKeepAlive tinyInt1isBit transformedBitIsBoolean useAffectedRows useCompression useCursorFetch \
    useInformationSchema useJDBCCompliantTimezoneShift useLegacyDatetimeCode useOldAliasMetadataBehavior \
    useServerPrepStmts useTimezone useUnicode yearIsDateType zeroDateTimeBehavior";

const SSL_MODES: &[(&str, &str)] = &[
    ("disabled", "disable"),
    ("preferred", "prefer"),
    ("required", "require"),
    ("trust", "require"),
    ("verify_ca", "verify-ca"),
    ("verify_identity", "verify-full"),
];

const ONLY_POSTGRES: [Key; 5] =
    [Key::HostAddr, Key::Passfile, Key::Options, Key::TargetSessionAttrs, Key::ChannelBinding];

pub fn is_without_effect(name: &str) -> bool {
    WITHOUT_EFFECT.split(' ').any(|known| known.eq_ignore_ascii_case(name))
}

pub fn translate(parameters: &mut Parameters) -> Result<()> {
    if let Some(key) = ONLY_POSTGRES.into_iter().find(|key| parameters.get(*key).is_some()) {
        return Err(Code::Invalid.error(format!("MySQL and MariaDB have no parameter {key}; drop it from the URL")));
    }
    if parameters.list(Key::Host).len() > 1 {
        return Err(Code::Unsupported.error("a MySQL or MariaDB URL names one host; pick the one to read"));
    }
    if let Some(database) = parameters.get(Key::Dbname).map(str::to_owned) {
        parameters.set_if_absent(Key::Schema, &database);
    }
    if let Some(milliseconds) = parameters.get(Key::ConnectMilliseconds) {
        let milliseconds: u32 =
            milliseconds.parse().map_err(|_| Key::ConnectMilliseconds.must_be("a number of milliseconds"))?;
        parameters.set_if_absent(Key::ConnectTimeout, &milliseconds.div_ceil(1000).to_string());
    }
    if let Some(mode) = parameters.get(Key::SslMode).and_then(|mode| value_of(SSL_MODES, mode)) {
        parameters.set(Key::SslMode, mode);
    }
    let flag = |key| choose(parameters, key, &[("true", true), ("false", false)]);
    let implied = match (flag(Key::UseSsl)?, flag(Key::RequireSsl)?, flag(Key::VerifyCertificate)?) {
        (Some(false), None | Some(false), _) => "disable",
        (_, _, Some(true)) => "verify-ca",
        (_, Some(true), _) => "require",
        _ => return Ok(()),
    };
    parameters.set_if_absent(Key::SslMode, implied);
    Ok(())
}
