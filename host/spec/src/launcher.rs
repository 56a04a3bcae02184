//! The blocks that make a job launch child jobs, and run nothing itself.

use std::time::SystemTime;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use serde::{Deserialize, Serialize};

use crate::keywords;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Periodic {
    pub crons: Vec<String>,
    pub time_zone: String,
    pub prohibit_overlap: bool,
    pub enabled: bool,
}

impl Periodic {
    /// The first launch after a time, if there is one.
    pub fn next(&self, after: SystemTime) -> Result<Option<SystemTime>, String> {
        let times = self.times(after, |cron, from| cron.find_next_occurrence(from, false).ok());
        Ok(times?.into_iter().min())
    }

    /// The latest launch up to a time, if there is one.
    pub fn latest(&self, until: SystemTime) -> Result<Option<SystemTime>, String> {
        let times = self.times(until, |cron, from| cron.find_previous_occurrence(from, true).ok());
        Ok(times?.into_iter().max())
    }

    fn times(
        &self,
        from: SystemTime,
        find: fn(&Cron, &ZonedDateTime) -> Option<ZonedDateTime>,
    ) -> Result<Vec<SystemTime>, String> {
        let second =
            Timestamp::try_from(from).and_then(|it| Timestamp::from_second(it.as_second()));
        let from =
            second.map_err(|error| error.to_string())?.to_zoned_datetime(zone(&self.time_zone)?);
        let crons = self.crons.iter().map(|text| cron(text)).collect::<Result<Vec<_>, _>>()?;
        let found = crons.iter().filter(|_| self.enabled).filter_map(|cron| find(cron, &from));
        Ok(found.filter_map(|time| time.timestamp().try_into().ok()).collect())
    }
}

/// As in Nomad, a sixth field is the year, and only with a seventh do seconds come first.
pub fn cron(text: &str) -> Result<Cron, String> {
    let seconds = if text.split_whitespace().count() == 6 { "0 " } else { "" };
    let parser = CronParser::builder().sloppy_ranges(true);
    let parser = parser.fixed_time_rule(FixedTimeRule::NoWildcard).build();
    parser.parse(&format!("{seconds}{}", text.trim())).map_err(|error| error.to_string())
}

pub fn zone(name: &str) -> Result<TimeZone, String> {
    match name {
        "UTC" => Ok(TimeZone::UTC),
        "Local" => Ok(TimeZone::system()),
        _ => TimeZone::get(name).map_err(|_| format!("this machine has no time zone {name:?}")),
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Parameterized {
    pub payload: PayloadRule,
    pub meta_required: Vec<String>,
    pub meta_optional: Vec<String>,
}

keywords! {
    /// Whether a dispatch comes with a payload.
    PayloadRule { Optional = "optional", Required = "required", Forbidden = "forbidden" }
}

/// Nomad's limit.
pub const MAX_PAYLOAD_BYTES: usize = 16 << 10;

#[cfg(test)]
mod tests {
    use super::*;

    /// The next three launches, in UTC.
    fn launches(crons: &[&str], time_zone: &str, after: &str) -> Vec<String> {
        let crons = crons.iter().map(ToString::to_string).collect();
        let periodic =
            Periodic { crons, time_zone: time_zone.into(), prohibit_overlap: false, enabled: true };
        let first = SystemTime::try_from(after.parse::<Timestamp>().unwrap()).unwrap();
        let times = std::iter::successors(Some(first), |time| periodic.next(*time).unwrap());
        let shown = |time| {
            let just_after = time + std::time::Duration::from_millis(500);
            assert_eq!(periodic.latest(just_after).unwrap(), Some(time));
            Timestamp::try_from(time).unwrap().strftime("%d %T").to_string()
        };
        times.skip(1).take(3).map(shown).collect()
    }

    #[test]
    fn the_number_of_fields_says_what_they_mean() {
        let of = |cron| launches(&[cron], "UTC", "2030-01-01T00:00:00.7Z");
        assert_eq!(of("*/15 * * * *"), ["01 00:15:00", "01 00:30:00", "01 00:45:00"]);
        assert_eq!(of("*/15 * * * * *"), of("0/15 * * * *"));
        assert_eq!(of("*/15 * * * * * *"), ["01 00:00:15", "01 00:00:30", "01 00:00:45"]);
        assert_eq!(of("@daily"), ["02 00:00:00", "03 00:00:00", "04 00:00:00"]);
        assert_eq!(of("0 0 * * sun"), of("0 0 * * 7"));
        assert_eq!(of("0 0 2 1 * 2030"), ["02 00:00:00"]);
    }

    #[test]
    fn several_crons_launch_once_where_they_meet() {
        let found = launches(&["0 */2 * * *", "0 */3 * * *"], "UTC", "2030-01-01T03:00:00Z");
        assert_eq!(found, ["01 04:00:00", "01 06:00:00", "01 08:00:00"]);
    }

    #[test]
    fn daylight_saving_neither_loses_nor_doubles_a_time_of_day() {
        let of = |cron, after| launches(&[cron], "Europe/Berlin", after);
        let spring = of("30 2 * * *", "2025-03-29T00:00:00Z");
        assert_eq!(spring, ["29 01:30:00", "30 01:00:00", "31 00:30:00"]);
        let autumn = of("30 2 * * *", "2025-10-25T00:00:00Z");
        assert_eq!(autumn, ["25 00:30:00", "26 00:30:00", "27 01:30:00"]);
        let hourly = of("30 * * * *", "2025-10-26T00:00:00Z");
        assert_eq!(hourly, ["26 00:30:00", "26 01:30:00", "26 02:30:00"]);
    }
}
