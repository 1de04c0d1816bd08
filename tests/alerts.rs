//! Alerts, against local web services that check signatures, a real mail server and real commands.

use std::fs;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{
    CLIENT_TOKEN, Cluster, DRIFT, ITEMS, Outcome, PASSWORD_PREFIX, Rowcall, Server, Side, Site, assert_no_faults,
    drifted_pair, issue, pair, wait_until,
};

/// Defines the job `nightly`, which tells every channel in `channels` of every run.
fn configure(site: &Site, user: &Rowcall, channels: &str, compare: &str) {
    let names = channels.lines().map(|line| format!("{}: [always]", line.trim().split(':').next().unwrap()));
    configure_alerts(site, user, channels, compare, &names.collect::<Vec<_>>().join(", "));
}

fn configure_alerts(site: &Site, user: &Rowcall, channels: &str, compare: &str, alerts: &str) {
    let job = format!("compare: {{source: main, targets: [copy], settle: 0s, {compare}}}, alerts: {{{alerts}}}");
    let yaml = format!("{}channels:\n{channels}jobs:\n  nightly: {{{job}}}\n", site.databases());
    user.write_private("rowcall.yaml", &yaml);
}

fn run(user: &Rowcall) -> Outcome {
    user.command(["run", "nightly"]).json().run()
}

/// By channel.
fn alerts(user: &Rowcall, job: &str) -> Value {
    let shown = user.job("show", job).json().run().exits(0).report();
    shown["alerts"].as_array().unwrap().iter().map(|it| (it["channel"].as_str().unwrap(), it.clone())).collect()
}

#[test]
fn each_channel_hears_once_of_the_runs_that_it_asked_for() {
    let site = Site::new(pair(ITEMS));
    let user = site.user();
    let triggers = ["difference", "error", "recovery", "always"];
    let channels: String = triggers.iter().map(|name| site.channel(&user, &format!("webhook/{name}"))).collect();
    let wanted = "webhook-difference: [difference], webhook-error: [error], webhook-recovery: [recovery], \
                  webhook-always: [always, difference]";
    configure_alerts(&site, &user, &channels, "", wanted);
    let good = run(&user).exits(0).job();
    site.target.sql(DRIFT);
    let bad = run(&user).exits(1).job();
    // Neither an old job nor a recheck proves a recovery.
    user.job("rerun", &good).run().exits(0);
    site.mend();
    user.job("recheck", &bad).run().exits(0);
    run(&user).exits(0);
    run(&user).exits(0);
    site.target.sql(DRIFT);
    configure_alerts(&site, &user, &channels, "include: [items, absent]", wanted);
    run(&user).exits(2);
    user.command(["run", "nightly"]).env("DATABASE_PASSWORD", "").run().exits(2).says("DATABASE_PASSWORD");

    let events = |name: &str| {
        let posts = site.hooks.posts(&format!("webhook/{name}"));
        posts.iter().map(|post| post.body["alert"]["event"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        triggers.map(events),
        ["difference error", "error error", "recovery", "success difference success recovery success error error"]
    );
    let post = &site.hooks.posts("webhook/difference")[0];
    assert!(post.signed.is_some() && post.headers["x-rowcall-alert"] == format!("{bad}-1"), "{post:?}");
    assert!(post.text().contains("1 missing, 1 extra, 1 changed") && post.text().contains(&bad), "{post:?}");
    assert_eq!(json!([post.body["verdict"], post.body["results"][0]["missing"]]), json!(["different", 1]));
}

#[test]
fn each_documented_error_is_retried_with_a_new_signature_or_given_up_and_none_changes_the_exit_status() {
    let passing = "feishu/code11232 feishu/http502 dingtalk/code-1 dingtalk/code410100 dingtalk/code130101 \
                   slack/http429 slack/http500 slack/http503 webhook/http429 webhook/http500";
    let lasting = "feishu/code19021 feishu/code19022 feishu/code19024 feishu/code9499 dingtalk/code310000 \
                   dingtalk/code400101 dingtalk/code460101 dingtalk/http404 slack/http400 slack/http403 slack/http404 \
                   slack/http410 webhook/http401 webhook/http307";
    let hooks = || passing.split(' ').map(|hook| (hook, true)).chain(lasting.split(' ').map(|hook| (hook, false)));
    let site = Site::new(pair(ITEMS));
    let user = site.user();
    let mut channels: String = hooks().map(|(hook, _)| site.channel(&user, hook)).collect();
    channels += &site.channel(&user, "feishu/forged").replace("SIGNING", "DATABASE_PASSWORD");
    channels += "  unset: {slack: {url: {env: UNSET}}}\n";
    configure(&site, &user, &channels, "");
    let outcome = user.command(["run", "nightly"]).env("RUST_LOG", "trace").json().run().exits(0);
    let job = outcome.says("warning: alert to slack-http410 failed").job();

    let (alerts, mut faults) = (alerts(&user, &job), Vec::new());
    for (hook, passes) in hooks() {
        let (posts, alert) = (site.hooks.posts(hook), &alerts[hook.replace('/', "-")]);
        let is_right = match &posts[..] {
            [first, second] if passes => {
                let least = if hook.ends_with("429") || hook.starts_with("dingtalk") { 3 } else { 1 };
                let is_fresh = hook.starts_with("slack") || (first.signed.is_some() && second.signed > first.signed);
                is_fresh
                    && second.arrived - first.arrived >= Duration::from_secs(least)
                    && alert["state"] == "delivered"
            }
            [_] if !passes => {
                let number = hook.trim_start_matches(|c: char| !c.is_ascii_digit());
                alert["state"] == "failed" && alert["error"].as_str().unwrap().contains(number)
            }
            _ => false,
        };
        if !is_right {
            faults.push(format!("{hook}: {alert} {posts:?}"));
        }
    }
    assert_no_faults(&faults);
    user.job("show", &job).run().exits(0).says("equal").says("signature is refused").says("the variable UNSET");
    assert!(alerts["feishu-forged"]["error"].as_str().unwrap().contains("19021"));
    assert!(!user.stored_text().contains(PASSWORD_PREFIX), "the store holds a URL or a secret");
}

#[test]
fn no_channel_gets_a_value_and_a_name_stays_text() {
    let table = r#""<at user_id=all></at><!channel>&""#;
    let site = Site::new(pair(&format!(
        "CREATE TABLE {table} (id text PRIMARY KEY, amount text); INSERT INTO {table} VALUES ('private-key', '1');
         CREATE TABLE broken (id int PRIMARY KEY, amount text); INSERT INTO broken VALUES (1, 'private-amount')"
    )));
    site.target.sql(&format!("DELETE FROM {table}"));
    let user = site.user().with(&[("ROWCALL_TOKEN", CLIENT_TOKEN), ("ROWCALL_SECRET_KEY", CLIENT_TOKEN)]);
    let hooks = ["feishu/a", "dingtalk/a", "slack/a", "webhook/a"];
    let mut channels = hooks.map(|hook| site.channel(&user, hook));
    channels[1] = channels[1].replace("secret:", "keyword: 告警, secret:");
    channels[3] = channels[3].replace("secret:", "token: {env: SIGNING}, secret:");
    let commands = "  script: {command: [sh, -c, 'cat > got; env > env; echo $0 > argument', '$HOME;x']}\n  \
                    broken: {command: [sh, -c, 'echo $SIGNING >&2; exit 7']}\n";
    configure(&site, &user, &(channels.concat() + commands), "where: \"amount::int > 0 AND 'private-filter' <> ''\"");
    let job = run(&user).exits(2).says("private-amount").says("private-filter").job();

    let posts = hooks.map(|hook| site.hooks.posts(hook).remove(0));
    let read = |name| fs::read_to_string(user.path(name)).unwrap();
    for post in &posts {
        assert!(post.accepted && post.text().contains("22P02") && post.text().contains("1 missing"), "{post:?}");
        assert!(!post.body.to_string().contains("private"), "{post:?}");
    }
    let [feishu, dingtalk, slack, webhook] = &posts;
    assert!(!feishu.text().contains('<') && feishu.text().contains("at user_id=all"), "{feishu:?}");
    assert!(dingtalk.text().starts_with("告警 rowcall nightly: incomplete"), "{dingtalk:?}");
    assert!(slack.text().contains("&lt;!channel&gt;&amp;"), "{slack:?}");
    assert_eq!(webhook.headers["authorization"], "Bearer hush-signing");
    assert_eq!(serde_json::from_str::<Value>(&read("got")).unwrap(), webhook.body);
    assert_eq!(read("argument"), "$HOME;x\n");
    assert!(read("env").contains("SIGNING=") && !read("env").contains(CLIENT_TOKEN));
    let broken = &alerts(&user, &job)["broken"];
    assert!(broken["state"] == "failed" && broken["attempts"] == 4, "{broken}");
}

#[test]
fn a_webhook_is_posted_over_tls_and_only_to_a_trusted_server() {
    let site = Site::new(pair(ITEMS));
    let host = site.user().with(&[("SSL_CERT_FILE", "ca.crt")]);
    let mut channels = String::new();
    let _relays = [("trusted", "ca"), ("untrusted", "other-ca")].map(|(name, authority)| {
        let (folder, hook) = (host.path(name), format!("dingtalk/{name}"));
        fs::create_dir(&folder).unwrap();
        issue(&host.path(""), authority, authority, None, None);
        issue(&folder, "server", "server", Some(&format!("../{authority}")), Some("IP:127.0.0.1"));
        let port = site.hooks.address.rsplit(':').next().unwrap();
        let relay = Server::launch("tls-relay", &[port, folder.to_str().unwrap()]);
        channels += &site.channel(&host, &hook);
        let url = site.hooks.url(&hook).replace(&format!("http://{}", site.hooks.address), &relay.url);
        host.write_private(&format!("dingtalk-{name}.url"), &url);
        relay
    });
    configure(&site, &host, &channels, "");
    let cluster = Cluster::start_on(host, 1, &[]);
    let job = run(&cluster.client).exits(0).job();
    wait_until("one has arrived and one is refused", || {
        let shown = cluster.client.job("show", &job).run();
        shown.mentions("dingtalk-trusted delivered") && shown.mentions("UnknownIssuer")
    });
    assert!(site.hooks.posts("dingtalk/trusted")[0].accepted && site.hooks.posts("dingtalk/untrusted").is_empty());
    assert!(!cluster.logs().contains(PASSWORD_PREFIX));
}

#[test]
fn mail_goes_through_a_real_server_in_each_mode_and_a_refused_login_is_not_repeated() {
    let site = Site::new(drifted_pair());
    let user = site.user().with(&[("RIGHT", "hush-mail"), ("WRONG", "hush-wrong"), ("SSL_CERT_FILE", "ca.crt")]);
    issue(&user.path(""), "ca", "ca", None, None);
    let [plain, starttls, implicit] = ["none", "starttls", "implicit"].map(|mode| {
        fs::create_dir(user.path(mode)).unwrap();
        issue(&user.path(mode), "server", "server", Some("../ca"), Some("IP:127.0.0.1"));
        Server::launch("smtp", &[mode, user.path(mode).to_str().unwrap()])
    });
    let channels = [
        ("plain", &plain, "tls: none, to: [a@example.com, 'Bé <b@example.com>']"),
        ("deferred", &plain, "tls: none, to: [busy@example.com]"),
        ("unknown", &plain, "tls: none, to: [nobody@example.com]"),
        ("downgraded", &plain, "user: rowcall, password: {env: RIGHT}, to: [c@example.com]"),
        ("starttls", &starttls, "user: rowcall, password: {env: RIGHT}, to: [d@example.com]"),
        ("wrong", &starttls, "user: rowcall, password: {env: WRONG}, to: [e@example.com]"),
        ("implicit", &implicit, "tls: implicit, user: rowcall, password: {env: RIGHT}, to: [f@example.com]"),
    ];
    let entries = channels.map(|(name, server, rest)| {
        let port = server.url.rsplit(':').next().unwrap();
        format!("  {name}: {{email: {{host: 127.0.0.1, port: {port}, from: rowcall@example.com, {rest}}}}}\n")
    });
    configure(&site, &user, &entries.concat(), "");
    let job = run(&user).exits(1).says("550").says("535").says("STARTTLS").job();

    let alerts = alerts(&user, &job);
    let fates =
        channels.map(|(name, ..)| format!("{} {}", alerts[name]["state"].as_str().unwrap(), alerts[name]["attempts"]));
    assert_eq!(fates, ["delivered 1", "delivered 2", "failed 1", "failed 1", "delivered 1", "failed 1", "delivered 1"]);
    let log = plain.log() + &starttls.log() + &implicit.log();
    let lines = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let (logins, mails): (Vec<_>, Vec<_>) = lines.partition(|line| line["login"].is_boolean());
    assert_eq!(logins.iter().filter(|line| line["login"] == false).count(), 1);
    assert_eq!((mails.len(), &mails[0]["to"]), (4, &json!(["a@example.com", "b@example.com"])));
    for mail in mails {
        assert!(mail["subject"] == "rowcall nightly: different" && mail["text"].as_str().unwrap().contains(&job));
    }

    configure(&site, &user, &entries[4].replace("to: [d@", "to: [d at "), "");
    run(&user).exits(2).says("line 5: write each address");
}

#[test]
fn alerts_that_could_not_be_delivered_outlive_a_killed_coordinator_and_arrive_in_order_and_at_the_services_pace() {
    let site = Site::new(drifted_pair());
    let host = site.user();
    configure(&site, &host, &site.channel(&host, "slack/ops"), "");
    site.hooks.set_down(true);
    let mut cluster = Cluster::start_on(host, 1, &[]);
    let bad = run(&cluster.client).exits(1).job();
    site.mend();
    let good = run(&cluster.client).exits(0).job();
    wait_until("the failure shows", || cluster.client.job("show", &bad).run().mentions("pending after"));

    cluster.coordinator.kill();
    site.hooks.set_down(false);
    cluster.kill_and_restart_coordinator();
    wait_until("both have arrived", || alerts(&cluster.client, &good)["slack-ops"]["state"] == "delivered");
    let posts: Vec<_> = site.hooks.posts("slack/ops").into_iter().filter(|post| post.accepted).collect();
    let titles: Vec<_> = posts.iter().map(|post| post.text().lines().next().unwrap()).collect();
    assert_eq!(titles, ["rowcall nightly: different", "rowcall nightly: recovered, now equal"]);
    assert!(posts[1].arrived - posts[0].arrived >= Duration::from_secs(1));
}

#[test]
fn an_embedded_run_stops_waiting_for_a_service_that_is_down_and_the_next_run_delivers_its_alert() {
    let site = Site::new(drifted_pair());
    let user = site.user();
    configure(&site, &user, &site.channel(&user, "webhook/ops"), "");
    site.hooks.set_down(true);
    let first = run(&user).exits(1).says("alert to webhook-ops pending").says("HTTP 503").job();
    site.hooks.set_down(false);

    // Another project shares the state folder and the channel's name, but not its messages.
    let other = site.user();
    configure(&site, &other, &site.channel(&other, "webhook/other").replacen("other", "ops", 1), "");
    other.command(["run", "nightly"]).env("ROWCALL_STATE", user.path("state")).run().exits(1);
    assert_eq!(site.hooks.posts("webhook/other").len(), 1);

    let second = run(&user).exits(1).job();
    let posts = site.hooks.posts("webhook/ops").into_iter().filter(|post| post.accepted);
    assert_eq!(posts.map(|post| post.body["job"].clone()).collect::<Vec<_>>(), [first, second]);
}
