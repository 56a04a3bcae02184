//! The `query` point, which is called from inside another hook's call.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use piton_parser::cases::Outcome;
use piton_spec::id::HookName;
use piton_spec::manifest::Manifest;

use crate::answer::{Answer, Fault};
use crate::attempt::attempt;
use crate::call::Request;
use crate::document::millis;
use crate::point::Point;
use crate::question::{Answered, Peers, Question};
use crate::registry::Registry;
use crate::select;
use crate::subject::Subject;
use crate::types::{Error, Retry};

impl Peers for Registry {
    fn ask<'a>(
        &'a self,
        hook: &'a str,
        subject: Subject,
        question: Question,
    ) -> BoxFuture<'a, Answered> {
        ask(self, hook, subject, Arc::new(question)).boxed()
    }
}

/// For a test case, which asks in another hook's name. It gives the answer, or how the call ended.
pub async fn ask_directly(
    hooks: &Registry,
    subject: Subject,
    asker: HookName,
    text: String,
) -> Result<Option<String>, (Outcome, String)> {
    let Some(hook) = hooks.list().into_iter().find(|hook| hook.has(Point::Query)) else {
        return Ok(None);
    };
    let question = Question { asker, text, answer: Default::default() };
    ask(hooks, hook.name(), subject, question.into()).await.map_err(|(error, _)| match error {
        Error::Failed(why) => (Outcome::Failed, why),
        Error::Recoverable(why) => (Outcome::Recoverable, why),
        Error::Retry(retry) => (Outcome::Retry, retry.reason),
    })
}

async fn ask(hooks: &Registry, name: &str, subject: Subject, question: Arc<Question>) -> Answered {
    // It is asked also where none of its blocks appears.
    let Some(hook) = hooks.list().into_iter().find(|hook| {
        **hook.name() == *name
            && hook.has(Point::Query)
            && select::matches(&hook.definition, &Manifest::default(), &subject)
    }) else {
        return Ok(None);
    };
    let request =
        Request { question: Some(question.clone()), ..Request::new(Point::Query, subject) };
    Err(match attempt(hooks.services(), &hook, &request).await {
        Answer::Done(_) => return Ok(Some(std::mem::take(&mut question.answer.lock()))),
        Answer::Retry { reason, delay, wakes } => {
            let delay_ms = millis(delay).try_into().unwrap_or(u32::MAX);
            (Error::Retry(Retry { reason, delay_ms }), wakes)
        }
        Answer::Failed(Fault { cause, recoverable: true, .. }) => {
            (Error::Recoverable(cause), Vec::new())
        }
        Answer::Failed(Fault { cause, .. }) => (Error::Failed(cause), Vec::new()),
    })
}
