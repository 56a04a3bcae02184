//! The `credentials` point, as the CSI client asks for it.

use std::sync::Arc;

use futures::future::BoxFuture;

use super::Hooks;
use super::answer::Answer;
use super::invoke::Attempt;
use super::point::Point;
use super::scope::{AllocScope, Subject};
use crate::report::Spans;
use crate::spec::hook::OnFailure;
use crate::spec::secret::Secrets;
use crate::volumes::{Caller, Credentials, SecretsRequest, VolumeError};

struct FromHooks {
    hooks: Arc<Hooks>,
    alloc: Option<Arc<AllocScope>>,
}

impl Hooks {
    /// For the CSI calls of an operator's command.
    pub fn operator(self: &Arc<Self>) -> Caller {
        self.caller(None, Spans::default())
    }

    pub(super) fn caller(self: &Arc<Self>, alloc: Option<Arc<AllocScope>>, spans: Spans) -> Caller {
        Caller { credentials: Arc::new(FromHooks { hooks: self.clone(), alloc }), spans }
    }
}

impl Credentials for FromHooks {
    /// Nothing waits here, since the volume is locked: the step that needed the secrets is retried.
    fn supply(&self, request: SecretsRequest) -> BoxFuture<'_, Result<Secrets, VolumeError>> {
        Box::pin(async move {
            let (hooks, point) = (&self.hooks, Point::Credentials);
            let subject = Subject::VolumeCall(Arc::new(request), self.alloc.clone());
            let mut secrets = Secrets::new();
            for hook in hooks.hooks_for(point, &subject) {
                let attempt = Attempt { number: 0, in_background: false };
                match hooks.invoke(&hook, point, &subject, attempt).await {
                    Answer::Done(effects) => secrets.extend(effects.credentials),
                    Answer::Retry { reason, .. } => {
                        return Err(VolumeError::Busy(format!("{}: {reason}", hook.name()), None));
                    }
                    Answer::Failed { cause, detail, recoverable } => {
                        let failure =
                            hooks.fail(&hook, (point, &subject), cause, &detail, recoverable);
                        match hook.definition.on_failure {
                            OnFailure::Ignore => {}
                            _ if recoverable => {
                                return Err(VolumeError::Busy(failure.to_string(), None));
                            }
                            _ => return Err(VolumeError::Refused(failure.to_string())),
                        }
                    }
                }
            }
            Ok(secrets)
        })
    }
}
