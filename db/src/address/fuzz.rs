use rowcall_fuzz::Fuzzer;
use secrecy::ExposeSecret;

use super::*;

const URLS: [&str; 7] = [
    "postgres://u:p%40ss@h.example:1/d?sslmode=disable&connect_timeout=3",
    "jdbc:postgresql://[::1]:7,b,10.0.0.1/d?user=u&currentSchema=S&ssl=false",
    "opengauss://u@%2Fmy%20dir:9/d?options=-c%20a=b&application_name=x",
    "kingbase8://u@a,b/d?hostaddr=,::1&target_session_attrs=standby&channel_binding=require",
    "postgres:///?host=/run,h&port=1,2&user=u&password=p&dbname=d",
    "mysql://u:p@h/d?useSSL=false&serverTimezone=GMT%2B8&connectTimeout=1500",
    "mariadb://u@localhost/d?socket=/run/my.sock&ssl-mode=REQUIRED",
];
const WORDS: &str = "@ : / ? & = , [ ] % %2C %2F %20 %25 %5B %3A %C4%B0 :// ?host= &password= &sslmode=";

fn sent(url: &str) -> Result<Database> {
    accept(Database { url: url.into(), ..Database::default() })
}

/// `None` for a URL that names a file, which could be any on this machine.
fn typed(url: &str) -> Option<Result<Database>> {
    let names_file = url::parse(url).is_ok_and(|(_, found)| Key::FILES.iter().any(|key| found.get(*key).is_some()));
    (!names_file).then(|| resolve("a", url, &Environment { user: Some("me".into()), ..Environment::default() }))
}

#[test]
fn a_canonical_url_names_the_same_database() {
    Fuzzer::new(URLS).words(WORDS).quick_inputs(3000).run(|input| {
        let url = input.text();
        if let Some(Ok(database)) = typed(&url) {
            assert_eq!(sent(&database.url).unwrap().url, database.url);
        }
        let Ok(database) = sent(&url) else { return false };
        assert_eq!(Address::parse(&database).unwrap(), parse_complete(&url).unwrap().0);
        true
    });
}

#[test]
fn no_error_quotes_a_password() {
    const MARK: &str = "zqj";
    let places =
        [("postgres://u:", "@h/d"), ("mysql://u:", "@h:1"), ("postgres://u@h/d?password=", "&port=x"), ("u:", "@h")];
    let samples = ["zqj", "zqj@zqj/zqj", "1?zqj=zqj", "zqj&zqj=zqj", "[zqj]:zqj,zqj", "zqj%zqj#zqj"];
    Fuzzer::new(samples).words(WORDS).quick_inputs(1000).run(|mut input| {
        let ((before, after), password) = (input.pick(&places), input.text());
        let url = format!("{before}{password}{after}");
        for error in typed(&url).into_iter().chain([sent(&url)]).filter_map(Result::err) {
            assert!(!error.message.to_lowercase().contains(MARK), "{url}: {error}");
        }
        let Ok(database) = sent(&format!("postgres://u:{}@h/d", url::encode(&password))) else { return false };
        assert_eq!(database.url, "postgres://u@h:5432/d");
        assert_eq!(database.secrets.password.unwrap_or_default().expose_secret(), password);
        true
    });
}
