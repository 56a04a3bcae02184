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
fn another_image_gets_a_private_layer_only_by_supplying_it() {
    let Some(private) = TestRegistry::start_private() else { return };
    let Some(other) = Remote::start() else { return };
    let (mut node, image) = (Node::new(), image_of(&["secret"]));
    node.get_as(with_password(&private.push("app:1", &image), PASSWORD)).unwrap();
    node.restart();

    let (claimant, blob) = (other.push("app:1", &image), layer_digest(&image, 0));
    other.proxy.rule(move |request| match request.target().ends_with(&blob) {
        true => Action::Reply(Message::response(404)),
        false => Action::Pass,
    });
    refused(node.get(&claimant), "has no layer");
    refused(node.get_as(with_password(&claimant, "its own")), "has no layer");

    // Once an archive has supplied it, it is no secret.
    node.load(&image).unwrap();
    assert_eq!(contents(&node.get(&claimant).unwrap()), ["secret"]);
}

#[test]
fn a_private_layer_is_pulled_once_for_each_repository_whatever_the_login() {
    let Some(remote) = Remote::start() else { return };
    let (mut node, image) = (Node::new(), image_of(&["a"]));
    for (name, password) in [("app:1", "a"), ("app:2", "b"), ("web:1", "c"), ("app:3", "d")] {
        node.get_as(with_password(&remote.push(name, &image), password)).unwrap();
    }
    assert_eq!(remote.proxy.requests(&layer_digest(&image, 0)).len(), 2);
    assert_eq!([node.count("layers"), node.count("private")], [1, 1]);
    node.restart();
    node.collect(&[], Duration::ZERO);
    node.assert_empty();
}

#[test]
fn a_layer_of_an_earlier_release_serves_its_image_and_must_be_supplied_by_a_new_one() {
    let Some(remote) = Remote::start() else { return };
    let (mut node, image) = (Node::new(), image_of(&["a"]));
    let downloads = || remote.proxy.requests(&layer_digest(&image, 0)).len();
    let app = remote.push("app:1", &image);
    node.get(&app).unwrap();
    fs::remove_dir(node.path("images/private")).unwrap();
    node.restart();
    node.get(&app).unwrap();
    assert_eq!(downloads(), 1);
    for name in ["web:1", "db:1"] {
        node.get(&remote.push(name, &image)).unwrap();
    }
    assert_eq!(downloads(), 2);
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
