//! Asks one of Docker's credential helpers for a login.

use std::process::Stdio;
use std::time::Duration;

use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_ANSWER_BYTES: u64 = 1 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Login {
    pub username: String,
    pub secret: String,
}

/// An error says what the helper did, and quotes nothing that it wrote. It blocks, on one of the
/// runtime's threads for that.
pub fn ask(helper: &str, registry: &str) -> Result<Login, String> {
    // Docker keeps its own registry's login under this address.
    let server = if registry == "docker.io" { "https://index.docker.io/v1/" } else { registry };
    let exchange = async {
        let mut child = tokio::process::Command::new(format!("docker-credential-{helper}"))
            .arg("get")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .map_err(|error| format!("cannot be run: {error}"))?;
        let mut answer = Vec::new();
        if let Some((mut input, output)) = child.stdin.take().zip(child.stdout.take()) {
            // Whatever goes wrong here leaves no answer.
            _ = input.write_all(server.as_bytes()).await;
            drop(input);
            _ = output.take(MAX_ANSWER_BYTES).read_to_end(&mut answer).await;
        }
        let succeeded = child.wait().await.is_ok_and(|status| status.success());
        match serde_json::from_slice::<Login>(&answer) {
            Ok(login) if login.username == "<token>" => {
                Err("gave an identity token, which is not supported".into())
            }
            Ok(login) if succeeded && !login.secret.is_empty() => Ok(login),
            _ => Err(format!("gave no login for {server}")),
        }
    };
    let answer = async { tokio::time::timeout(TIMEOUT, exchange).await };
    let answer = tokio::runtime::Handle::current().block_on(answer);
    answer.unwrap_or_else(|_| Err(format!("did not answer in {TIMEOUT:?}")))
}
