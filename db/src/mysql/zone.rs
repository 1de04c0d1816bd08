//! Time zones. A session always runs at a fixed offset: few servers have zone tables, and under a zone that sets its
//! clocks back, two `TIMESTAMP`s would be sent as one.

use jiff::Timestamp;
use rowcall_common::schema::Table;
use rowcall_common::value::Kind;
use rowcall_common::window::time_zone;
use rowcall_common::{Code, Result};

use super::wire::Wire;

/// What every version accepts, in minutes.
const OFFSETS: std::ops::RangeInclusive<i32> = -779..=780;
/// A zone that has kept one offset since 2000 counts as fixed.
const RECENT: Timestamp = Timestamp::constant(946_684_800, 0);

#[derive(Default)]
pub(super) struct SessionZone {
    /// East of UTC.
    pub seconds: i32,
    /// In lower case, the `TIMESTAMP` columns that this offset does not show as the job's zone does.
    misread_columns: Vec<String>,
}

impl SessionZone {
    /// The present offset of the job's zone.
    pub(super) fn new(name: &str, table: &Table) -> Result<Self> {
        let zone = time_zone(name)?;
        let now = zone.to_offset(Timestamp::now()).seconds();
        let offset = Some(now).filter(|now| now % 60 == 0 && OFFSETS.contains(&(now / 60)));
        let is_exact = offset.is_some() && zone.following(RECENT).next().is_none();
        let misread = table.columns.iter().filter(|column| !is_exact && column.kind == Kind::TimestampTz);
        Ok(Self {
            seconds: offset.unwrap_or(0),
            misread_columns: misread.map(|column| column.name.to_lowercase()).collect(),
        })
    }

    pub(super) fn check_filter(&self, filter: &str) -> Result<()> {
        let filter = filter.to_lowercase();
        let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
        let is_named = |name: &&String| {
            let stands_alone =
                |(at, _)| !filter[..at].ends_with(is_in_word) && !filter[at + name.len()..].starts_with(is_in_word);
            filter.match_indices(name.as_str()).any(stands_alone)
        };
        let Some(name) = self.misread_columns.iter().find(is_named) else { return Ok(()) };
        Err(Code::Unsupported.error(format!(
            "--where names the TIMESTAMP {name}, which is read at one offset, but the job's time zone has several; \
             use --time-column with --from and --to, or a fixed --time-zone such as +01:00"
        )))
    }
}

pub(super) fn offset_text(seconds: i32) -> String {
    let minutes = (seconds / 60).abs();
    format!("{}{:02}:{:02}", if seconds < 0 { '-' } else { '+' }, minutes / 60, minutes % 60)
}

/// The server names its system's zone only by letters such as CST, which stand for several.
pub(super) async fn of_server(wire: &mut Wire) -> Result<String> {
    let offset_months_ago = |months: u8| {
        let then = format!("UTC_TIMESTAMP() - INTERVAL {months} MONTH");
        format!("TIMESTAMPDIFF(SECOND, {then}, CONVERT_TZ({then}, '+00:00', 'SYSTEM'))")
    };
    let [now, earlier, earliest] = [0, 4, 8].map(offset_months_ago);
    let sql = format!(
        "SELECT @@time_zone AS zone, @@system_time_zone AS letters, {now} AS seconds,
                {now} = {earlier} AND {now} = {earliest} AS is_fixed"
    );
    let facts = wire.one_record(&sql).await?;
    Ok(match (facts.text("zone"), facts.text("is_fixed"), facts.number("seconds")) {
        ("SYSTEM", "1", 0) => "UTC".to_owned(),
        ("SYSTEM", "1", seconds) => offset_text(seconds),
        ("SYSTEM", ..) => format!("SYSTEM ({})", facts.text("letters")),
        (zone, ..) => zone.to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_offset_that_a_server_names_can_be_written() {
        assert_eq!([19_800, -12_600, i32::MIN].map(offset_text), ["+05:30", "-03:30", "-596523:14"]);
    }
}
