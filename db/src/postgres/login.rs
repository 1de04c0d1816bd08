//! The start of a login, up to where the driver can take over. It answers openGauss's sha256 and sm3 challenges,
//! which the driver does not know, and hands anything else on unread.
//!
//! Only under protocol 3.51 does a challenge say how often to stretch the password, and only openGauss speaks that.
//! So a wrong guess at the protocol costs a second connection, but never a password.

use std::io;
use std::ops::RangeInclusive;

use hmac::{Hmac, KeyInit, Mac};
use rowcall_common::spec::Secrets;
use rowcall_common::{Code, Error, Result};
use secrecy::ExposeSecret;
use sha1::Sha1;
use sha2::{Digest, Sha256};
use sm3::Sm3;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::error::{classify_handshake, no_channel_binding, no_password};
use crate::address::{Address, ChannelBinding, Engine};

/// From openGauss's least, below which a proof would give the password away cheaply, to a few seconds of work.
const ITERATIONS: RangeInclusive<u32> = 2048..=5_000_000;
/// Longer than any challenge of openGauss's.
const LONGEST_CHALLENGE: usize = 256;
const SHA256: u32 = 10;
const MD5_OF_SHA256: u32 = 11;
const SM3: u32 = 13;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Protocol {
    Standard = 0x0003_0000,
    OpenGauss = 0x0003_0033,
}

pub(super) enum Opening {
    /// The driver goes on, and must first be given these bytes from the server.
    Continue(Vec<u8>),
    /// No password was sent. The bytes are the server's answer so far.
    WrongProtocol(Vec<u8>),
}

impl Protocol {
    /// The likely one, then the other.
    pub(super) fn guesses(engine: Engine) -> [Self; 2] {
        if engine == Engine::OpenGauss { [Self::OpenGauss, Self::Standard] } else { [Self::Standard, Self::OpenGauss] }
    }
}

pub(super) async fn open(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    protocol: Protocol,
    address: &Address,
    secrets: &Secrets,
) -> Result<Opening> {
    let broken = |error| classify_handshake(&error);
    send(stream, &startup(protocol, address)?).await.map_err(broken)?;
    let answer = read_request(stream).await.map_err(broken)?;
    let (code, body) = match answer.get(5..).and_then(<[u8]>::split_first_chunk) {
        Some((code, body)) => (u32::from_be_bytes(*code), body),
        None if protocol == Protocol::OpenGauss => return Ok(Opening::WrongProtocol(answer)),
        None => return Ok(Opening::Continue(answer)),
    };
    match (code, body) {
        (SHA256, [0, 0, 0, 2, challenge @ ..]) | (SM3, [0, 0, 0, 3, challenge @ ..])
            if address.engine != Engine::Kingbase =>
        {
            if protocol == Protocol::Standard {
                return Ok(Opening::WrongProtocol(answer));
            }
            if address.channel_binding == ChannelBinding::Require {
                return Err(no_channel_binding());
            }
            let challenge = Challenge::parse(code, challenge)?;
            let password = secrets.password.clone().ok_or_else(no_password)?;
            let proof = tokio::task::spawn_blocking(move || challenge.proof(password.expose_secret()));
            let proof = hex::encode(proof.await.map_err(|error| Code::Internal.error(error))?);
            send(stream, &message(b"p", format!("{proof}\0").as_bytes())).await.map_err(broken)?;
            Ok(Opening::Continue(Vec::new()))
        }
        // PostgreSQL's code 10 is SCRAM, and goes on with the name of a mechanism.
        (SHA256, [0, 0, ..]) | (SM3, _) => Err(Code::Login.error(
            "the server asks for a kind of password that rowcall cannot give; for KingbaseES, let the user log in \
             by scram-sha-256, and for openGauss write opengauss:// and let the user log in by sha256 or sm3",
        )),
        (MD5_OF_SHA256, _) => Err(Code::Login.error(
            "the server's pg_hba.conf asks for md5, but it stores the password as sha256; change that line to sha256",
        )),
        _ => Ok(Opening::Continue(answer)),
    }
}

fn startup(protocol: Protocol, address: &Address) -> Result<Vec<u8>> {
    let parameters = [
        ("client_encoding", Some("UTF8")),
        ("user", Some(&*address.user)),
        ("database", Some(&*address.database)),
        ("options", address.options.as_deref()),
        ("application_name", Some(&*address.application_name)),
    ];
    let mut body = (protocol as u32).to_be_bytes().to_vec();
    for (name, value) in parameters.into_iter().filter_map(|(name, value)| Some((name, value?))) {
        if value.contains('\0') {
            return Err(Code::Invalid.error(format!("the URL's {name} holds a zero byte")));
        }
        body.extend(format!("{name}\0{value}\0").bytes());
    }
    body.push(0);
    Ok(message(b"", &body))
}

fn message(tag: &[u8], body: &[u8]) -> Vec<u8> {
    [tag, &(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

async fn send(stream: &mut (impl AsyncWrite + Unpin), message: &[u8]) -> io::Result<()> {
    stream.write_all(message).await?;
    stream.flush().await
}

/// A short request for authentication, whole. Of any other message, only the tag and the length.
async fn read_request(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let (tag, length) = (stream.read_u8().await?, stream.read_u32().await?);
    let mut answer = [&[tag][..], &length.to_be_bytes()].concat();
    if tag == b'R' && (8..=LONGEST_CHALLENGE).contains(&(length as usize)) {
        answer.resize(1 + length as usize, 0);
        stream.read_exact(&mut answer[5..]).await?;
    }
    Ok(answer)
}

struct Challenge {
    is_sm3: bool,
    salt: [u8; 32],
    token: [u8; 4],
    iterations: u32,
}

impl Challenge {
    fn parse(code: u32, body: &[u8]) -> Result<Self> {
        let fields = || {
            let (salt, rest) = body.split_at_checked(64)?;
            let (token, iterations) = rest.split_at_checked(8)?;
            Some(Self {
                is_sm3: code == SM3,
                salt: hex::FromHex::from_hex(salt).ok()?,
                token: hex::FromHex::from_hex(token).ok()?,
                iterations: u32::from_be_bytes(iterations.try_into().ok()?),
            })
        };
        let challenge = fields().ok_or_else(|| Code::Login.error("the server's login challenge is malformed"))?;
        if ITERATIONS.contains(&challenge.iterations) { Ok(challenge) } else { Err(challenge.out_of_bounds()) }
    }

    fn out_of_bounds(&self) -> Error {
        Code::Login.error(format!(
            "the server asks for {} iterations of the password, and rowcall does from {} to {}; \
             change auth_iteration_count there and set the password again",
            self.iterations,
            ITERATIONS.start(),
            ITERATIONS.end()
        ))
    }

    fn proof(&self, password: &str) -> [u8; 32] {
        let stretched = pbkdf2::pbkdf2_hmac_array::<Sha1, 32>(password.as_bytes(), &self.salt, self.iterations);
        let client_key = sign(&stretched, b"Client Key");
        let stored_key = if self.is_sm3 { Sm3::digest(client_key) } else { Sha256::digest(client_key) };
        let mask = sign(&stored_key, &self.token);
        std::array::from_fn(|place| client_key[place] ^ mask[place])
    }
}

fn sign(key: &[u8], text: &[u8]) -> [u8; 32] {
    let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    mac.chain_update(text).finalize().into_bytes().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn challenge(code: u32, salt: &str, token: &str, iterations: u32) -> Result<Challenge> {
        Challenge::parse(code, &[salt.as_bytes(), token.as_bytes(), &iterations.to_be_bytes()].concat())
    }

    #[test]
    fn proofs_match_the_vectors_that_opengauss_publishes() {
        let salt = "3458fe51abe962f7b6011a1d73fc14edf50539fae89fb9dda75fbb642d9859bf";
        let proof = challenge(SHA256, salt, "2cf71f10", 10_000).unwrap().proof("sha256@abc123");
        assert_eq!(hex::encode(proof), "f5213af93974ae3f0a3eedba7b0ef27796bcd4d84bb737d9c35fce54fcfe28fd");
        let salt = "5ae737626add65f8da1b063104a6c4e2dc25b7343d8512a74826dc5b5e3e5188";
        let proof = challenge(SM3, salt, "ffffffff", 10_000).unwrap().proof("sm3@abc123");
        assert_eq!(hex::encode(proof), "009f844c1980f501c66c68412b0abcb5ae176de32ffbbbae970b829221cd0c08");
    }

    #[test]
    fn a_challenge_that_is_too_weak_too_costly_or_malformed_is_refused() {
        let refusal = |token, iterations| challenge(SHA256, &"0".repeat(64), token, iterations).err().unwrap().message;
        assert!(refusal("00000000", 2047).contains("2047 iterations"));
        assert!(refusal("00000000", 134_217_728).contains("auth_iteration_count"));
        assert!(refusal("0000000g", 10_000).contains("malformed") && refusal("00", 10_000).contains("malformed"));
    }
}
