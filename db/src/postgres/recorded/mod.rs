//! Replays exchanges that were recorded from openGauss 6.0.2. Their passwords belong to throw-away accounts.

use rowcall_common::row::take_cell;
use rowcall_common::spec::{Database, Secrets};
use rowcall_common::{Code, Result};
use serde_json::Value as Json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::connect::Connection;
use super::copy::CopyRows;
use crate::address::Address;

const SHA256: &str = include_str!("login-sha256.json");
const WRONG_PASSWORD: &str = include_str!("login-wrong-password.json");
const STANDARD_STARTUP: &str = include_str!("startup-3.0.json");

/// A message, and whether the client sends it.
type Script = Vec<(bool, Vec<u8>)>;

fn script(recording: &str) -> Script {
    let recording: Json = serde_json::from_str(recording).unwrap();
    let step = |step: &Json| (step["from"] == "client", hex::decode(step["hex"].as_str().unwrap()).unwrap());
    recording["messages"].as_array().unwrap().iter().map(step).collect()
}

async fn read_body(socket: &mut TcpStream) -> Vec<u8> {
    let mut body = vec![0; socket.read_u32().await.unwrap() as usize - 4];
    socket.read_exact(&mut body).await.unwrap();
    body
}

/// Plays the server, and checks that the client sends what was recorded and no more.
async fn play(socket: &mut TcpStream, script: &Script) {
    // The recordings name no application.
    let startup = read_body(socket).await;
    assert_eq!(startup, [&script[0].1[4..script[0].1.len() - 1], b"application_name\0rowcall\0\0"].concat());
    for (is_clients, message) in &script[1..] {
        if !is_clients {
            socket.write_all(message).await.unwrap();
        } else if message.len() == 1 {
            // Only a tag: the client's messages up to the first of that kind.
            while (socket.read_u8().await.unwrap(), read_body(socket).await).0 != message[0] {}
        } else {
            let mut sent = vec![0; message.len()];
            socket.read_exact(&mut sent).await.unwrap();
            assert_eq!(sent, *message);
        }
    }
    assert!(socket.read_u8().await.is_err(), "the client sent more than was recorded");
}

/// Logs in as `recording` did, to a server that plays one script for each connection and then stops listening.
async fn replay<T>(
    scheme: &str,
    recording: &str,
    scripts: &[Script],
    work: impl AsyncFnOnce(&Connection) -> T,
) -> Result<T> {
    let login: Json = serde_json::from_str(recording).unwrap();
    let field = |name: &str| login[name].as_str().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("{scheme}://{}@{}/db_a?sslmode=disable", field("user"), listener.local_addr().unwrap());
    let secrets = Secrets { password: Some(field("password").into()), ..Secrets::default() };
    let database = Database { label: String::new(), url, secrets };
    let server = async move {
        for script in scripts {
            play(&mut listener.accept().await.unwrap().0, script).await;
        }
    };
    let client = async {
        let connection = Connection::open(&Address::parse(&database)?, &database.secrets).await?;
        let outcome = work(&connection).await;
        connection.close().await;
        Ok(outcome)
    };
    tokio::join!(server, client).1
}

#[tokio::test]
async fn the_sha256_and_sm3_logins_send_what_a_real_server_accepted() {
    for recording in [SHA256, include_str!("login-sm3.json")] {
        replay("opengauss", recording, &[script(recording)], async |_| ()).await.unwrap();
    }
}

#[tokio::test]
async fn a_postgres_url_finds_opengauss_without_spending_a_password() {
    replay("postgres", SHA256, &[script(STANDARD_STARTUP), script(SHA256)], async |_| ()).await.unwrap();
}

#[tokio::test]
async fn a_kingbase_url_never_answers_a_challenge_by_opengausss_formula() {
    let error = replay("kingbase", SHA256, &[script(STANDARD_STARTUP)], async |_| ()).await.unwrap_err();
    assert!(error.code == Code::Login && error.message.contains("scram-sha-256"), "{error}");
}

#[tokio::test]
async fn a_wrong_password_is_sent_once_and_is_a_refusal() {
    let error = replay("opengauss", WRONG_PASSWORD, &[script(WRONG_PASSWORD)], async |_| ()).await.unwrap_err();
    assert_eq!((error.code, error.sqlstate.as_deref()), (Code::Login, Some("28P01")));
}

/// The cells of each row, in hex.
async fn copied(recording: &str) -> Vec<Vec<Option<String>>> {
    let mut steps = script(SHA256);
    let terminate = steps.pop();
    // The recording is of a simple query, where the driver prepares and binds.
    let prepared = b"1\0\0\0\x04t\0\0\0\x06\0\0n\0\0\0\x04Z\0\0\0\x05I";
    steps.extend([(true, b"S".into()), (false, prepared.into()), (true, b"S".into()), (false, b"2\0\0\0\x04".into())]);
    steps.extend(script(recording).into_iter().skip(1));
    steps.extend(terminate.map(|(is_clients, message)| (is_clients, message[..1].to_vec())));
    let read = async |connection: &Connection| {
        let mut stream = CopyRows::new(connection.client().copy_out("COPY").await.unwrap());
        let mut rows = Vec::new();
        while let Some(batch) = stream.next_batch().await.unwrap() {
            for mut row in batch.iter() {
                let cell = || (!row.is_empty()).then(|| take_cell(&mut row).unwrap().map(hex::encode));
                rows.push(std::iter::from_fn(cell).collect());
            }
        }
        rows
    };
    replay("opengauss", SHA256, &[steps], read).await.unwrap()
}

#[tokio::test]
async fn a_copy_stream_with_a_lone_header_and_no_trailer_gives_exactly_its_rows() {
    let recording = include_str!("copy-types-mode-a.json");
    let columns = serde_json::from_str::<Json>(recording).unwrap()["columns"].take();
    let cells: Vec<_> = columns.as_array().unwrap().iter().map(|it| it[3].as_str().map(str::to_owned)).collect();
    assert_eq!(copied(recording).await, [cells]);
    assert!(copied(include_str!("copy-empty.json")).await.is_empty());
}
