//! Servers for hooks to call.

use piton_testing::http::Message;
use piton_testing::proxy::{Action, Proxy};
use serde_json::{Value, json};

/// The only token that [`vault`] accepts.
pub const VAULT_TOKEN: &str = "s.vault-token-4711";

/// An HTTP server on loopback, which records its requests.
pub fn server(mut answer: impl FnMut(&Message) -> Message + Send + 'static) -> Proxy {
    let server = Proxy::start("");
    server.rule(move |request| Action::Reply(answer(request)));
    server
}

/// Vault's KV version 2 API. `fields` gives the secret at a path, or a status.
pub fn vault(mut fields: impl FnMut(&str) -> Result<Value, u16> + Send + 'static) -> Proxy {
    server(move |request| {
        let found = match request.target().strip_prefix("/v1/secret/data/") {
            _ if request.header("x-vault-token") != Some(VAULT_TOKEN) => Err(403),
            Some(path) => fields(path),
            None => Err(404),
        };
        found.map_or_else(Message::response, |data| {
            Message::response(200).with_body(json!({ "data": { "data": data } }).to_string())
        })
    })
}
