//! Keeps a prefix from stopping something that its user did not mean.

use std::io::{self, IsTerminal};

use piton_api::proto::api::AllocationRef;
use piton_spec::id::AllocId;

use crate::client::Client;
use crate::failure::{Failure, Outcome};
use crate::out::{self, Stream};
use crate::units;

/// Passes if `given` is the job's whole id, or if a person agrees to it.
pub fn job(verb: &str, given: &str, id: &str) -> Outcome {
    if given == id {
        return Ok(());
    }
    ask(&format!("{verb} job {id:?}?")).unwrap_or_else(|| {
        let why = format!("there is no job {given:?}; if you mean {id:?}, give that whole id");
        Err(tonic::Status::not_found(why).into())
    })
}

/// Returns an id that the agent takes as whole, unless there is nobody to ask.
pub async fn allocation(client: &mut Client, verb: &str, given: String) -> Outcome<String> {
    if given.is_empty() || given.len() >= AllocId::SHORT_LENGTH {
        return Ok(given);
    }
    let alloc = client.get_allocation(AllocationRef { id: given.clone() }).await?.into_inner();
    match ask(&format!("{verb} allocation {} ({})?", units::short(&alloc.id), alloc.name)) {
        Some(answer) => answer.map(|()| alloc.id),
        None => Ok(given),
    }
}

/// `None` if there is no terminal to ask at.
fn ask(question: &str) -> Option<Outcome> {
    if !io::stdin().is_terminal() || !Stream::Stderr.is_terminal() {
        return None;
    }
    let mut answer = String::new();
    let asked = Stream::Stderr.write(format!("{} [y/N] ", out::line(question)).as_bytes());
    Some(asked.and_then(|()| {
        io::stdin().read_line(&mut answer).map_err(Failure::other)?;
        match &*answer.trim().to_ascii_lowercase() {
            "y" | "yes" => Ok(()),
            _ => Err(Failure::other("nothing was changed")),
        }
    }))
}
