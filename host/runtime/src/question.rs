//! What one hook asks another.

use futures::future::BoxFuture;
use parking_lot::Mutex;
use piton_spec::id::HookName;
use piton_volumes::Wake;

use crate::subject::Subject;
use crate::types::Error;

pub struct Question {
    pub asker: HookName,
    pub text: String,
    pub answer: Mutex<String>,
}

/// `None` if no such hook answers here. An error comes with what may end a wait early.
pub type Answered = Result<Option<String>, (Error, Vec<Wake>)>;

/// The hooks that can be asked.
pub trait Peers: Send + Sync {
    fn ask<'a>(
        &'a self,
        hook: &'a str,
        subject: Subject,
        question: Question,
    ) -> BoxFuture<'a, Answered>;
}
