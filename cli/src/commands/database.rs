//! An argument that stands for a database: a name or a URL, with or without `LABEL=`.

use rowcall_common::Result;
use rowcall_common::registry::check_name;
use rowcall_common::spec::{Database, JobSpec, Work};
use rowcall_db::address::{self, Environment};

/// A job on these databases, each given with its default label.
pub fn job<'a>(work: Work, sides: impl IntoIterator<Item = (String, &'a String)>) -> Result<JobSpec> {
    let environment = Environment::of_process();
    let (names, databases) =
        sides.into_iter().map(|(label, text)| read(text, &label, &environment)).collect::<Result<_>>()?;
    Ok(JobSpec { work, databases, names: JobSpec::names_by_side(names), ..JobSpec::default() })
}

/// Returns the name, if the argument is one. The coordinator fills in such a database.
pub fn read(argument: &str, default_label: &str, environment: &Environment) -> Result<(Option<String>, Database)> {
    let (label, text) = address::split_label(argument);
    // Messages quote names, and `password=…` is a piece of a connection string that the shell has split.
    let is_password = label.is_some_and(|label| matches!(&*label.to_lowercase(), "password" | "pgpassword" | "pwd"));
    if check_name(text).is_ok() && !is_password {
        return Ok((Some(text.into()), Database { label: label.unwrap_or(text).into(), ..Database::default() }));
    }
    let label = label.unwrap_or(default_label);
    Ok((None, address::resolve(label, text, environment).map_err(|error| error.within(label))?))
}
