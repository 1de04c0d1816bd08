//! The format of `.pgpass`: lines of `host:port:database:user:password`, of which the first match wins.

use super::{Address, Host};

pub fn find(contents: &str, host: &Host, address: &Address) -> Option<String> {
    let port = host.port.to_string();
    let is_host = |name: &str| name.eq_ignore_ascii_case(&host.name) || (host.is_socket() && name == "localhost");
    contents.lines().filter(|line| !line.starts_with('#')).find_map(|line| {
        let fields = fields(line);
        let [name, port_field, database, user, password, ..] = fields.as_slice() else { return None };
        let matches = (name.is_wildcard() || is_host(&name.text))
            && port_field.matches(&port)
            && database.matches(&address.database)
            && user.matches(&address.user);
        matches.then(|| password.text.clone())
    })
}

#[derive(Default)]
struct Field {
    text: String,
    has_escape: bool,
}

impl Field {
    fn is_wildcard(&self) -> bool {
        self.text == "*" && !self.has_escape
    }

    fn matches(&self, value: &str) -> bool {
        self.is_wildcard() || self.text == value
    }
}

fn fields(line: &str) -> Vec<Field> {
    let mut fields = Vec::new();
    let mut field = Field::default();
    let mut characters = line.trim_end_matches('\r').chars();
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => {
                field.has_escape = true;
                field.text.push(characters.next().unwrap_or('\\'));
            }
            _ => field.text.push(character),
        }
    }
    fields.push(field);
    fields
}
