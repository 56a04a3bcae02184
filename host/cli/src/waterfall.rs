//! Draws hook calls, and the CSI calls inside them, along a time axis.

use piton_api::proto::api::Span;

use crate::page::{Cell, Page, Style, row};
use crate::units;

/// The width of the time axis, in characters.
const AXIS_COLUMNS: usize = 24;

/// The axis skips the time when no call ran. Otherwise a task that runs for a minute would squeeze
/// its whole setup into one column.
struct Axis {
    /// Disjoint, ascending stretches of time in which some call ran.
    busy: Vec<(i64, i64)>,
}

fn end(span: &Span) -> i64 {
    span.start_time.saturating_add(span.duration.max(0))
}

impl Axis {
    fn new(by_start: &[&Span]) -> Self {
        let mut busy: Vec<(i64, i64)> = Vec::new();
        for span in by_start {
            match busy.last_mut() {
                Some((_, until)) if span.start_time <= *until => *until = end(span).max(*until),
                _ => busy.push((span.start_time, end(span))),
            }
        }
        Self { busy }
    }

    fn busy_before(&self, time: i64) -> u128 {
        let parts = self.busy.iter().map(|&(from, until)| time.clamp(from, until).abs_diff(from));
        parts.map(u128::from).sum()
    }

    fn column(&self, time: i64) -> usize {
        let column =
            self.busy_before(time) * AXIS_COLUMNS as u128 / self.busy_before(i64::MAX).max(1);
        usize::try_from(column).unwrap_or(AXIS_COLUMNS)
    }

    fn bar(&self, span: &Span, stroke: &str) -> String {
        let from = self.column(span.start_time).min(AXIS_COLUMNS - 1);
        let length = self.column(end(span)).saturating_sub(from).max(1);
        " ".repeat(from) + &stroke.repeat(length)
    }
}

pub fn draw(page: &mut Page, spans: &[Span]) {
    let mut spans: Vec<_> = spans.iter().collect();
    spans.sort_by_key(|span| span.start_time);
    let axis = Axis::new(&spans);
    let origin = spans.first().map_or(0, |span| span.start_time);
    let line = |span: &Span, name: String, bar: Cell| {
        let at = format!("+{}", units::duration(span.start_time.saturating_sub(origin)));
        let outcome = Cell::status(&span.outcome);
        row![at, &span.hook, name, &span.task, units::duration(span.duration), bar, outcome]
    };
    let mut rows = Vec::new();
    for span in spans {
        rows.push(line(span, span.name.clone(), Cell::styled(&axis.bar(span, "█"), Style::Cyan)));
        for call in &span.children {
            rows.push(line(call, format!("└ {}", call.name), axis.bar(call, "░").into()));
        }
    }
    let header = ["At", "Hook", "Call", "Task", "Took", "Time in hooks", "Outcome"];
    page.table(header, rows, "No hook has run since the agent started");
}

#[cfg(test)]
mod tests {
    use super::*;

    fn span(start_time: i64, duration: i64) -> Span {
        let mut span = Span::default();
        (span.start_time, span.duration) = (start_time, duration);
        span
    }

    #[test]
    fn idle_time_takes_no_room() {
        let (setup, cleanup) = (span(100, 10), span(9_000_000, 10));
        let axis = Axis::new(&[&setup, &cleanup]);
        assert_eq!(axis.bar(&setup, "#"), "############");
        assert_eq!(axis.bar(&cleanup, "#"), "            ############");
    }

    #[test]
    fn an_instant_call_is_still_drawn() {
        let instant = span(5, 0);
        assert_eq!(Axis::new(&[&instant]).bar(&instant, "#"), "#");
    }
}
