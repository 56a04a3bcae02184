//! Shows that the scripted plugin can be trusted to notice, and to misbehave as told.

mod duties;
mod process;
