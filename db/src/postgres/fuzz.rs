use rowcall_common::Code;
use rowcall_common::spec::{Database, Secrets};
use rowcall_fuzz::Fuzzer;

use super::copy::row_of;
use super::login::{self, Opening, Protocol};
use crate::address::Address;

#[test]
fn a_copy_message_gives_only_its_own_cells() {
    let (header, row) = (&b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0"[..], &b"\0\x02\0\0\0\x01a\xff\xff\xff\xff"[..]);
    Fuzzer::new([&[header, row].concat(), &[header, b"\xff\xff"].concat(), row, b"\xff\xff"]).run(|input| {
        let first = input.sample < 2;
        let Ok(cells) = row_of(input.bytes, first) else { return false };
        let message = if first { input.bytes.strip_prefix(header).unwrap() } else { input.bytes };
        assert_eq!(cells, message.get(2..).filter(|_| message != b"\xff\xff"));
        true
    });
}

fn request(code: u32, body: &[u8]) -> Vec<u8> {
    [&b"R"[..], &(body.len() as u32 + 8).to_be_bytes(), &code.to_be_bytes(), body].concat()
}

fn challenge(code: u32, method: u32) -> Vec<u8> {
    request(code, &[&method.to_be_bytes()[..], &b"5a".repeat(36), &10_000u32.to_be_bytes()].concat())
}

/// There is no password, so a challenge that would be answered ends in the error that asks for one, at no cost.
#[test]
fn a_login_answers_only_a_sound_challenge_and_hands_on_the_rest_unchanged() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let address = Address::parse(&Database { url: "opengauss://u@h/d".into(), ..Database::default() }).unwrap();
    let samples = [
        challenge(10, 2),
        challenge(13, 3),
        request(0, b""),
        request(10, b"SCRAM-SHA-256\0\0"),
        b"E\0\0\0\x05\0".into(),
    ];
    Fuzzer::new(samples).run(|mut input| {
        let (mut server, protocol) =
            (tokio::io::join(input.bytes, Vec::new()), *input.pick(&Protocol::guesses(address.engine)));
        match runtime.block_on(login::open(&mut server, protocol, &address, &Secrets::default())) {
            Ok(Opening::Continue(read) | Opening::WrongProtocol(read)) => {
                assert_eq!([&read, *server.reader()].concat(), input.bytes);
            }
            Err(error) if error == super::error::no_password() => {
                let read = &input.bytes[..input.bytes.len() - server.reader().len()];
                let iterations = u32::from_be_bytes(*read.last_chunk().unwrap());
                assert!(
                    protocol == Protocol::OpenGauss && read.len() == 89 && (2048..=5_000_000).contains(&iterations)
                );
            }
            Err(error) => {
                assert!(matches!(error.code, Code::Login | Code::Connection), "{error}");
                return false;
            }
        }
        true
    });
}
