//! The end-to-end tests. They share one binary, so that it is linked once.

mod scripted;
