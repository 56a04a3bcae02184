//! What an allocation must know of its CSI steps, which outlive the hook calls that began them.

use std::sync::OnceLock;

use tokio::sync::RwLock;
use tokio_util::sync::CancellationToken;

#[derive(Default)]
pub struct Steps {
    /// The words of a plugin that could not keep what the tasks wrote.
    pub data_loss: OnceLock<String>,
    /// Shared by the claims that are being made.
    pub claiming: RwLock<()>,
    /// Ends the wait of a step that has not reached its plugin.
    pub unwanted: CancellationToken,
}

impl Steps {
    /// For an allocation that has ended. When this returns, it has all the claims it will ever have,
    /// and each other step in flight holds the lock of a volume that it has claimed.
    pub async fn close(&self) {
        self.unwanted.cancel();
        drop(self.claiming.write().await);
    }
}
