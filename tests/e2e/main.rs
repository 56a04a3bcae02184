//! The end-to-end tests. They share one binary, so that it is linked once.

mod harness;
mod jobs;
mod scripted;
