//! A user whose `rowcall.yaml` names the databases `main` and `copy`, and channels to local webhooks.

use std::fs;

use super::{Rowcall, SIGNING_SECRET, Schema, Side, Webhooks};

pub struct Site {
    pub source: Schema,
    pub target: Schema,
    pub hooks: Webhooks,
}

impl Site {
    pub fn new((source, target): (Schema, Schema)) -> Self {
        Self { source, target, hooks: Webhooks::start() }
    }

    pub fn user(&self) -> Rowcall {
        Rowcall::new().with(&[("DATABASE_PASSWORD", &self.source.address.password), ("SIGNING", SIGNING_SECRET)])
    }

    pub fn databases(&self) -> String {
        let entry = |name: &str, schema: &Schema| {
            let url = schema.address.with_password("").url();
            format!("  {name}: {{url: '{url}', password: {{env: DATABASE_PASSWORD}}}}\n")
        };
        format!("databases:\n{}{}", entry("main", &self.source), entry("copy", &self.target))
    }

    /// An entry of `channels` for the hook `SERVICE/NAME`, which is called `SERVICE-NAME`.
    pub fn channel(&self, user: &Rowcall, hook: &str) -> String {
        let (name, service) = (hook.replace('/', "-"), hook.split('/').next().unwrap());
        let file = user.path(&format!("{name}.url"));
        fs::write(&file, self.hooks.url(hook)).unwrap();
        let secret = if service == "slack" { "" } else { ", secret: {env: SIGNING}" };
        format!("  {name}: {{{service}: {{url: {{file: '{}'}}{secret}}}}}\n", file.display())
    }

    /// Makes the target's `items` a true copy.
    pub fn mend(&self) {
        let source = self.source.name();
        self.target.sql(&format!("BEGIN; DELETE FROM items; INSERT INTO items SELECT * FROM {source}.items; COMMIT"));
    }
}
