//! A real Consul and a real Vault, on a machine that has a network of its own. Both keep their data
//! in memory, so each start is a fresh one.

use std::fs::File;
use std::process::Child;

use piton_testing::http::Message;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Machine, eventually, has_program};

const VAULT_ADDRESS: &str = "127.0.0.1:8200";
const ROOT_TOKEN: &str = "root-token-4711";

/// A server that ends with its machine.
pub struct Peer(Child);

impl Peer {
    fn start(machine: &Machine, program: &str, args: &[&str]) -> Self {
        let log = File::create(machine.path(&format!("{program}.log"))).unwrap();
        let mut command = machine.command(program);
        command.args(args).env("HOME", machine.path(""));
        Self(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap())
    }

    pub fn kill(&mut self, machine: &Machine) {
        machine.signal(&self.0, Signal::KILL);
        self.0.wait().unwrap();
    }
}

fn call(request: Message, address: &str) -> Result<Value, String> {
    let reply = request.send(address).map_err(|error| error.to_string())?;
    match reply.is_success() {
        true => Ok(serde_json::from_slice(&reply.body).unwrap_or_default()),
        false => Err(String::from_utf8_lossy(&reply.body).into()),
    }
}

pub struct Consul {
    pub peer: Peer,
}

impl Consul {
    pub const ADDRESS: &str = "127.0.0.1:8500";
    pub const CONFIG: &str = "hook \"services\" {\nconfig {\nconsul {\n\
        address = \"http://127.0.0.1:8500\"\nrefresh = \"200ms\"\n}\n}\n}";

    pub fn start(machine: &Machine) -> Option<Self> {
        has_program("consul").then(|| Self::launch(machine))
    }

    pub fn resume(&mut self, machine: &Machine) {
        *self = Self::launch(machine);
    }

    fn launch(machine: &Machine) -> Self {
        let args = ["agent", "-dev", "-bind=127.0.0.1", "-hcl=disable_update_check = true"];
        let consul = Self { peer: Peer::start(machine, "consul", &args) };
        eventually(|| consul.call("PUT", "kv/ready", ""));
        consul
    }

    pub fn call(&self, method: &str, path: &str, body: &str) -> Result<Value, String> {
        call(Message::request(method, &format!("/v1/{path}")).with_body(body), Self::ADDRESS)
    }

    pub fn services(&self) -> Value {
        self.call("GET", "agent/services", "").unwrap()
    }
}

/// Its policy `app` may read the secrets under `secret/app/`.
pub struct Vault {
    pub peer: Peer,
}

impl Vault {
    /// The hook's block, with more lines for its `config`.
    pub fn config(settings: &str) -> String {
        format!(
            "hook \"vault\" {{\nconfig {{\naddress = \"http://{VAULT_ADDRESS}\"\n\
             allowed_policies = [\"app\"]\n{settings}\n}}\nsecret \"token\" {{ file = \"token\" }}\n}}"
        )
    }

    pub fn start(machine: &Machine) -> Option<Self> {
        has_program("vault").then(|| Self::launch(machine))
    }

    pub fn resume(&mut self, machine: &Machine) {
        *self = Self::launch(machine);
    }

    fn launch(machine: &Machine) -> Self {
        machine.write("token", ROOT_TOKEN);
        let token = format!("-dev-root-token-id={ROOT_TOKEN}");
        let args = ["server", "-dev", "-dev-no-store-token", &token];
        let vault = Self { peer: Peer::start(machine, "vault", &args) };
        let policy =
            json!({ "policy": "path \"secret/data/app/*\" { capabilities = [\"read\"] }" });
        eventually(|| vault.call("PUT", "sys/policies/acl/app", &policy));
        eventually(|| vault.call("POST", "secret/data/admin", &json!({ "data": { "k": "v" } })));
        vault
    }

    pub fn call(&self, method: &str, path: &str, body: &Value) -> Result<Value, String> {
        let request = Message::request(method, &format!("/v1/{path}"));
        call(request.with("x-vault-token", ROOT_TOKEN).with_body(body.to_string()), VAULT_ADDRESS)
    }

    /// How many there are besides the root token.
    pub fn tokens(&self) -> usize {
        let listed = self.call("LIST", "auth/token/accessors", &json!({})).unwrap();
        listed["data"]["keys"].as_array().unwrap().len() - 1
    }
}
