//! Where one volume's record and lock are kept.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use tokio::sync::Notify;

use crate::record::Volume;

#[derive(Default)]
pub struct Cell {
    pub record: ArcSwapOption<Volume>,
    pub lock: Arc<tokio::sync::Mutex<()>>,
    pub lock_ended: Arc<Notify>,
}

impl Cell {
    pub fn of(volume: Volume) -> Self {
        Self { record: ArcSwapOption::from_pointee(volume), ..Self::default() }
    }
}
