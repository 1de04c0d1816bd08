use secrecy::ExposeSecret;

use super::*;

const SAMPLE: &str = "databases:
  main:
    url: postgres://app@db1/shop
    schema: 2024
    description: Orders
    enabled: no
    password: {file: secrets/main}
";

fn parse(yaml: impl AsRef<[u8]>) -> Result<Config> {
    Config::parse(yaml.as_ref(), Path::new("/etc/rowcall"))
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let main = ConfiguredDatabase {
        name: "main".into(),
        url: "postgres://app@db1/shop".into(),
        url_line: 3,
        schema: Some("2024".into()),
        description: Some("Orders".into()),
        enabled: false,
        password: Some(SecretSource::File("/etc/rowcall/secrets/main".into())),
    };
    let windows = format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [SAMPLE.into(), windows.into_bytes(), utf16] {
        assert_eq!(parse(bytes).unwrap().databases, std::slice::from_ref(&main));
    }
    for empty in ["", "# nothing yet\n", "databases:\n"] {
        assert_eq!(parse(empty), Ok(Config::default()));
    }
}

#[test]
fn an_error_gives_the_line_and_the_fix_and_never_a_password() {
    let mut faults = Vec::new();
    for (right, wrong, line, fix) in [
        ("{file: secrets/main}", "hush", 7, "{env: VARIABLE}"),
        ("{file: secrets/main}", "{value:hush}", 7, "env, file"),
        ("{file: secrets/main}", "{env: $hush}", 7, "without $"),
        ("{file: secrets/main}", "{env: A, file: b}", 7, "either"),
        ("{file: secrets/main}", "*hush", 7, "not valid YAML"),
        ("{file: secrets/main}", "!hush", 7, "not valid YAML"),
        ("password: {file: secrets/main}", "pasword: hush", 7, "did you mean password?"),
        ("app@", "app:hush@", 3, "holds a password"),
        ("/shop", "/shop?Password=hush", 3, "holds a password"),
        ("/shop", "/${NAME}", 3, "not expanded"),
        ("enabled: no", "enabled: hush", 6, "true or false"),
        ("enabled: no", "enabled:", 6, "true or false"),
        ("enabled: no", "schema: hush", 6, "twice"),
        ("    schema", "\tschema", 3, "this line or the next"),
        ("  main:", "  app:hush@db:", 3, "letters, digits"),
        ("databases:", "database:", 1, "did you mean databases?"),
        ("databases:", "databases:\n  MAIN: {url: u}", 4, "letter case"),
    ] {
        let message = parse(SAMPLE.replace(right, wrong)).err().map(|error| error.message).unwrap_or_default();
        if !message.starts_with(&format!("line {line}: ")) || !message.contains(fix) || message.contains("hush") {
            faults.push((wrong, message));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn a_password_is_one_line_with_its_blanks() {
    for saved in [" a b ", " a b \n", "\u{feff} a b \r\n\r\n"] {
        assert_eq!(read_password(saved.as_bytes()).unwrap().expose_secret(), " a b ");
    }
    for refused in [&b"\n"[..], b"a\nb", b"\xff\xfea\0", b"a\0b\0", &[b'a'; 20_000]] {
        assert!(read_password(refused).is_err());
    }
}
