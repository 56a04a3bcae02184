//! Credentials: who gets in, and where they may go.

use piton_spec::job::RegistryAuth;
use piton_spec::secret::Secret;
use piton_testing::http::Message;
use piton_testing::registry::{PASSWORD, USERNAME, encoded_login};
use serde_json::json;

use super::*;

fn with_password(image: &str, password: &str) -> Container {
    let auth = RegistryAuth { username: USERNAME.into(), password: Secret::new(password) };
    Container { auth: Some(auth), ..container(image) }
}

/// Makes the proxy demand tokens, and hand out ones that are good for two requests.
fn require_tokens(proxy: &Proxy) {
    let challenge = format!(r#"Bearer realm="http://{}/token",service="a,b""#, proxy.address);
    let (mut serial, mut uses_left) = (0, 0);
    proxy.rule(move |request| {
        let shown = request.header("authorization").unwrap_or_default();
        if request.target().starts_with("/token") && shown == format!("Basic {}", encoded_login()) {
            (serial, uses_left) = (serial + 1, 2);
            let answer = json!({ "token": "", "access_token": format!("token-{serial}") });
            Action::Reply(Message::response(200).with_body(answer.to_string()))
        } else if uses_left > 0 && shown == format!("Bearer token-{serial}") {
            uses_left -= 1;
            Action::Pass
        } else {
            Action::Reply(Message::response(401).with("www-authenticate", &challenge))
        }
    });
}

#[test]
fn a_private_image_goes_only_to_tasks_with_its_credentials_even_when_cached() {
    let Some(registry) = TestRegistry::start_private() else { return };
    let (node, app) = (Node::new(), registry.push("app:1", &image_of(&["a"])));
    let error = refused(node.get_as(with_password(&app, "wrong")), "credentials in the task's");
    assert!(!error.is_recoverable());
    node.assert_empty();

    assert_eq!(contents(&node.get_as(with_password(&app, PASSWORD)).unwrap()), ["a"]);
    refused(node.get(&app), "or give credentials");
    refused(node.get_as(with_password(&app, "wrong")), "denied access");
}

#[test]
fn the_login_in_dockers_config_is_used() {
    let Some(registry) = TestRegistry::start_private() else { return };
    let (node, app) = (Node::new(), registry.push("app:1", &image_of(&["a"])));
    let config = json!({ "auths": { &registry.address: { "auth": encoded_login() } } });
    fs::write(node.path("config.json"), config.to_string()).unwrap();
    assert_eq!(contents(&node.get(&app).unwrap()), ["a"]);
}

#[test]
fn a_token_is_fetched_and_renewed_when_it_expires() {
    let Some(remote) = Remote::start() else { return };
    let (node, app) = (Node::new(), remote.push("team/app:1", &image_of(&["a"])));
    require_tokens(&remote.proxy);
    assert_eq!(contents(&node.get_as(with_password(&app, PASSWORD)).unwrap()), ["a"]);
    let asked = remote.proxy.requests("/token?service=a%2Cb&scope=repository%3Ateam%2Fapp%3Apull");
    assert_eq!(asked.len(), 2);
    refused(node.get_as(with_password(&app, "wrong")), "denied access");
}

#[test]
fn a_registrys_message_shows_neither_credentials_nor_control_characters() {
    let Some(remote) = Remote::start() else { return };
    let message = format!("\x1b[2Jbad {PASSWORD} in {}", encoded_login());
    let reply = Message::response(403);
    let reply = reply.with_body(json!({ "errors": [{ "message": message }] }).to_string());
    remote.proxy.rule(move |_| Action::Reply(reply.clone()));
    let app = with_password(&format!("{}/app", remote.proxy.address), PASSWORD);
    refused(Node::new().get_as(app), "denied access ( [2Jbad <redacted> in <redacted>)");
}

#[test]
fn credentials_do_not_follow_a_redirect_to_another_server() {
    let Some(remote) = Remote::start() else { return };
    let (node, app) = (Node::new(), remote.push("app:1", &image_of(&["a"])));
    let storage = Proxy::start(&remote.registry.address);
    let elsewhere = format!("http://{}", storage.address);
    remote.proxy.rule(move |request| {
        Action::Reply(match request.header("authorization") {
            None => Message::response(401).with("www-authenticate", r#"Basic realm="test""#),
            Some(_) => {
                Message::response(307).with("location", &format!("{elsewhere}{}", request.target()))
            }
        })
    });
    assert_eq!(contents(&node.get_as(with_password(&app, PASSWORD)).unwrap()), ["a"]);
    let redirected = storage.requests("/v2/");
    assert_eq!(redirected.len(), 3);
    assert!(redirected.iter().all(|request| request.header("authorization").is_none()));
}
