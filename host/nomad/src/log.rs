//! The driver's log, which Nomad reads from standard error and merges into its own.

use tracing::{Event, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

pub fn install() {
    // The pipe breaks when Nomad crashes, and a complaint about that would panic.
    let log = tracing_subscriber::fmt().log_internal_errors(false).with_ansi(false);
    log.with_writer(std::io::stderr).event_format(LevelFirst).init();
}

/// Nomad takes a line's level from a prefix such as `[WARN]`, and adds the time itself.
struct LevelFirst;

impl<S, N> FormatEvent<S, N> for LevelFirst
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut line: Writer<'_>,
        event: &Event<'_>,
    ) -> std::fmt::Result {
        write!(line, "[{}] ", event.metadata().level())?;
        context.format_fields(line.by_ref(), event)?;
        writeln!(line)
    }
}
