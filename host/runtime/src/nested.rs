//! The points that are called from inside a CSI step. None may wait, since the volume is locked:
//! the step is retried instead.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use piton_spec::hook::OnFailure;
use piton_spec::secret::Secrets;
use piton_volumes::{Credentials, SecretsRequest, VolumeError, or_poll};

use crate::answer::Answer;
use crate::attempt::{FailureKind, attempt, report};
use crate::call::{Nested, Request};
use crate::point::Point;
use crate::registry::Registry;
use crate::subject::{AllocScope, Subject};

pub struct NestedPoints {
    pub registry: Arc<Registry>,
    pub alloc: Option<Arc<AllocScope>>,
}

impl Nested for NestedPoints {
    fn call(&self, point: Point, subject: Subject) -> BoxFuture<'_, Result<Secrets, VolumeError>> {
        let (request, services) = (Request::new(point, subject), self.registry.services());
        let call = async move {
            let mut secrets = Secrets::new();
            for hook in self.registry.hooks_for(point, &request.subject) {
                let failure = match attempt(services, &hook, &request).await {
                    Answer::Done(effects) => {
                        secrets.extend(effects.credentials);
                        continue;
                    }
                    Answer::Retry { reason, wakes, .. } => {
                        let why = format!("{}: {reason}", hook.name());
                        return Err(VolumeError::Busy(why, wakes.into_iter().next().map(or_poll)));
                    }
                    Answer::Failed(fault) => report(services, &hook, &request, fault),
                };
                if point.is_setup() && hook.definition.on_failure == OnFailure::Fail {
                    return Err(match failure.kind {
                        FailureKind::Fatal => VolumeError::Refused(failure.to_string()),
                        _ => VolumeError::Busy(failure.to_string(), None),
                    });
                }
            }
            Ok(secrets)
        };
        call.boxed()
    }
}

impl Credentials for NestedPoints {
    fn supply(&self, call: SecretsRequest) -> BoxFuture<'_, Result<Secrets, VolumeError>> {
        self.call(Point::Credentials, Subject::VolumeCall(Arc::new(call), self.alloc.clone()))
    }
}
