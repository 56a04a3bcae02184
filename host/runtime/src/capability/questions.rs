//! `questions`: one hook's call of another's `query` point.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use piton_spec::hook::GrantForm;
use wasmtime::component::{Linker, Resource};

use super::{Capability, TaskHandle, bindings, getters};
use crate::call::{HookCall, Reply};
use crate::grant::Grant;
use crate::question::Question;
use crate::types::Error;

const GRANT: Grant = Grant {
    name: "ask",
    form: GrantForm::Names { example: "HOOK", check: |_| Ok(()) },
    allows: "ask that hook",
    needed: "for each hook that it asks",
    imports: &[("piton:hook/questions", &["ask"])],
};

bindings! {
    questions = "import piton:hook/questions@1.0.0;",
    imports: { "piton:hook/questions.ask": async | trappable, default: trappable },
    with: {
        "piton:hook/types": crate::types::wit,
        "piton:hook/spec": crate::capability::spec::wit,
        "piton:hook/context": crate::capability::context::wit,
        "piton:hook/questions.question": super::Asked,
    },
}

pub struct Questions;

impl Capability for Questions {
    fn grants(&self) -> &'static [Grant] {
        &[GRANT]
    }

    fn link(&self, linker: &mut Linker<HookCall>) -> wasmtime::Result<()> {
        link(linker)
    }
}

pub type Asked = Arc<Question>;

async fn ask(call: &mut HookCall, name: &str, text: String) -> Result<Option<String>, Error> {
    GRANT
        .check_entry(call.grants(), name, |entry| entry == name)
        .or_else(|why| call.refuse(why))?;
    if call.request.question.is_some() || *call.hook.name == *name {
        return call.refuse("a hook cannot ask itself, or ask while it answers");
    }
    let Some(peers) = call.services.peers.get().and_then(Weak::upgrade) else { return Ok(None) };
    let exchange = call.tape.begin("questions.ask", &[("hook", &name), ("text", &text)]);
    let question = Question { asker: call.hook.name.clone(), text, answer: Mutex::default() };
    let ask = async {
        peers.ask(name, call.subject().clone(), question).await.map_err(|(error, wakes)| {
            call.wake_on(wakes);
            error
        })
    };
    exchange.or(ask).await
}

impl wit::Host for HookCall {
    async fn ask(&mut self, hook: String, text: String) -> Reply<Option<String>> {
        Ok(ask(self, &hook, text).await)
    }
}

impl wit::HostQuestion for HookCall {
    getters!(Asked, |question| {
        asker -> String = question.asker.to_string();
        text -> String = question.text.clone();
    });

    fn task(&mut self, _: Resource<Asked>) -> wasmtime::Result<Option<Resource<TaskHandle>>> {
        let task = self
            .subject()
            .task()
            .map(|scope| TaskHandle { scope: scope.clone(), history: scope.live.history() });
        Ok(self.hand_over_all(task)?.pop())
    }

    fn answer(&mut self, question: Resource<Asked>, text: String) -> wasmtime::Result<()> {
        *self.table.get(&question)?.answer.lock() = text;
        Ok(())
    }
}
