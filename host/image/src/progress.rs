//! What a pull tells its task, at a pace that does not flood the task's events.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use parking_lot::Mutex;

const INTERVAL: Duration = Duration::from_secs(5);

pub struct Progress<'a> {
    sink: &'a (dyn Fn(String) + Send + Sync),
    last_line: Mutex<Instant>,
    expected_bytes: AtomicU64,
    received_bytes: AtomicU64,
}

impl<'a> Progress<'a> {
    pub fn new(sink: &'a (dyn Fn(String) + Send + Sync)) -> Self {
        Self {
            sink,
            last_line: Mutex::new(Instant::now()),
            expected_bytes: AtomicU64::new(0),
            received_bytes: AtomicU64::new(0),
        }
    }

    /// For a line that comes once in a pull.
    pub fn announce(&self, line: String) {
        (self.sink)(line);
    }

    /// For a line that may be dropped.
    pub fn update(&self, line: impl FnOnce() -> String) {
        let mut last_line = self.last_line.lock();
        if last_line.elapsed() >= INTERVAL {
            *last_line = Instant::now();
            (self.sink)(line());
        }
    }

    /// Repeats a line for as long as `work` takes.
    pub async fn during<T>(&self, line: String, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            self.update(|| line.clone());
            if let Ok(result) = tokio::time::timeout(INTERVAL, &mut work).await {
                return result;
            }
        }
    }

    pub fn expect(&self, bytes: u64) {
        self.expected_bytes.fetch_add(bytes, Relaxed);
    }

    pub fn advance(&self, bytes: u64) {
        self.received_bytes.fetch_add(bytes, Relaxed);
        self.update(|| {
            let size = |bytes: &AtomicU64| ByteSize(bytes.load(Relaxed));
            format!("Downloaded {} of {}", size(&self.received_bytes), size(&self.expected_bytes))
        });
    }

    pub fn retreat(&self, bytes: u64) {
        self.received_bytes.fetch_sub(bytes, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_of_updates_gives_one_line() {
        let lines = Mutex::new(Vec::new());
        let sink = |line| lines.lock().push(line);
        let progress = Progress::new(&sink);
        *progress.last_line.lock() -= INTERVAL;
        progress.expect(1 << 20);
        (0..100).for_each(|_| progress.advance(1024));
        assert_eq!(*lines.lock(), ["Downloaded 1.0 KiB of 1.0 MiB"]);
    }
}
