//! A local stand-in for Feishu, DingTalk, Slack and a user's own service. It checks signatures by their rules.
//!
//! A hook's path is `/SERVICE/NAME/…`, and the name says how it answers at first: `code19021` with that code, `http429`
//! with that status. After that, and under any other name, it accepts, unless it is told to be down.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use sha2::Sha256;

pub const SIGNING_SECRET: &str = "hush-signing";

#[derive(Clone)]
pub struct Webhooks {
    pub address: String,
    posts: Arc<Mutex<Vec<Post>>>,
    is_down: Arc<AtomicBool>,
}

#[derive(Clone, Debug)]
pub struct Post {
    /// `SERVICE/NAME`.
    pub hook: String,
    pub headers: BTreeMap<String, String>,
    pub body: Value,
    /// The time that it was signed with, if the signature is right.
    pub signed: Option<String>,
    pub accepted: bool,
    pub arrived: Instant,
}

impl Post {
    pub fn text(&self) -> &str {
        let places = ["/content/text", "/text/content", "/text", "/alert/text"];
        places.iter().find_map(|place| self.body.pointer(place)?.as_str()).unwrap()
    }
}

impl Webhooks {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let hooks = Self { address, posts: Arc::default(), is_down: Arc::default() };
        let server = hooks.clone();
        std::thread::spawn(move || listener.incoming().flatten().for_each(|stream| _ = server.serve(stream)));
        hooks
    }

    /// It ends as a password starts, so that a leak is found.
    pub fn url(&self, hook: &str) -> String {
        format!("http://{}/{hook}/?access_token=hush", self.address)
    }

    pub fn posts(&self, hook: &str) -> Vec<Post> {
        self.posts.lock().unwrap().iter().filter(|post| post.hook == hook).cloned().collect()
    }

    pub fn set_down(&self, is_down: bool) {
        self.is_down.store(is_down, Ordering::SeqCst);
    }

    /// `None` if the client hung up.
    fn serve(&self, mut stream: TcpStream) -> Option<()> {
        let mut reader = BufReader::new(&stream);
        let mut lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let target = lines.next()?.strip_prefix("POST /")?.split(' ').next()?.to_owned();
        let header = |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
        let headers: BTreeMap<_, _> = lines.filter_map(header).collect();
        let mut body = vec![0; headers.get("content-length")?.parse().ok()?];
        reader.read_exact(&mut body).ok()?;
        let body = String::from_utf8(body).ok()?;

        let (hook, query) = target.split_once("/?access_token=hush")?;
        let (service, name) = hook.split_once('/')?;
        let signed = signed_time(service, query, &headers, &body);
        let is_first = self.posts(hook).is_empty();
        let scripted = |prefix| name.strip_prefix(prefix)?.parse::<i64>().ok().filter(|_| is_first);
        let (status, code) = match service {
            _ if self.is_down.load(Ordering::SeqCst) => (503, 0),
            "feishu" if signed.is_none() => (200, 19021),
            "dingtalk" if signed.is_none() => (200, 310000),
            _ => (scripted("http").unwrap_or(200), scripted("code").unwrap_or(0)),
        };
        let accepted = (status, code) == (200, 0);
        let (hook, body, arrived) = (hook.into(), serde_json::from_str(&body).ok()?, Instant::now());
        self.posts.lock().unwrap().push(Post { hook, headers, body, signed, accepted, arrived });

        let answer = match service {
            "feishu" => json!({"code": code, "msg": target}).to_string(),
            "dingtalk" => json!({"errcode": code, "errmsg": target}).to_string(),
            _ if accepted => "ok".into(),
            _ => target.clone(),
        };
        let wait = if status == 429 { "retry-after: 3\r\n" } else { "" };
        let head = format!("HTTP/1.1 {status} X\r\n{wait}location: /{target}\r\nconnection: close");
        write!(stream, "{head}\r\ncontent-length: {}\r\n\r\n{answer}", answer.len()).ok()
    }
}

fn signed_time(service: &str, query: &str, headers: &BTreeMap<String, String>, body: &str) -> Option<String> {
    let mac = |key: &str, text: &str| {
        Hmac::<Sha256>::new_from_slice(key.as_bytes()).unwrap().chain_update(text).finalize().into_bytes().to_vec()
    };
    let (time, per_second, is_right) = match service {
        "feishu" => {
            let body: Value = serde_json::from_str(body).ok()?;
            let time = body["timestamp"].as_str()?;
            (time.to_owned(), 1, body["sign"] == BASE64.encode(mac(&format!("{time}\n{SIGNING_SECRET}"), "")))
        }
        "dingtalk" => {
            let (time, sign) = query.strip_prefix("&timestamp=")?.split_once("&sign=")?;
            let right = BASE64.encode(mac(SIGNING_SECRET, &format!("{time}\n{SIGNING_SECRET}")));
            (time.to_owned(), 1000, sign == right.replace('+', "%2B").replace('/', "%2F").replace('=', "%3D"))
        }
        _ => {
            let time = headers.get("x-rowcall-timestamp")?;
            let right = mac(SIGNING_SECRET, &format!("{time}.{body}"));
            let right: String = right.iter().map(|byte| format!("{byte:02x}")).collect();
            (time.clone(), 1, *headers.get("x-rowcall-signature")? == format!("sha256={right}"))
        }
    };
    let age = jiff::Timestamp::now().as_second() - time.parse::<i64>().ok()? / per_second;
    (is_right && (0..3600).contains(&age)).then_some(time)
}
