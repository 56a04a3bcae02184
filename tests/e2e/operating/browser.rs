//! Headless Chromium, driven through its DevTools pipe.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::harness::{Machine, wait_until};

pub struct Browser {
    process: Child,
    replies: BufReader<ChildStdout>,
    session: Option<String>,
    calls: u64,
    /// What the page has thrown, or was refused by its own policy.
    pub errors: Vec<String>,
}

impl Browser {
    /// The machine must have a network of its own, since Chromium calls its maker.
    pub fn start(machine: &Machine) -> Self {
        let script = "exec chromium --headless --no-sandbox --disable-gpu --disable-background-networking \
            --user-data-dir=chromium --remote-debugging-pipe 3<&0 4>&1 </dev/null >chromium.log 2>&1";
        let mut shell = machine.command("sh");
        shell.args(["-c", script]).env("HOME", machine.path("")).env("TMPDIR", machine.path(""));
        let mut process = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let replies = BufReader::new(process.stdout.take().unwrap());
        let mut browser = Self { process, replies, session: None, calls: 0, errors: Vec::new() };
        let target =
            browser.call("Target.createTarget", json!({ "url": "about:blank" }))["targetId"].take();
        let attached =
            browser.call("Target.attachToTarget", json!({ "targetId": target, "flatten": true }));
        browser.session = attached["sessionId"].as_str().map(String::from);
        browser.call("Runtime.enable", json!({}));
        browser.call("Log.enable", json!({}));
        browser.call("Emulation.setFocusEmulationEnabled", json!({ "enabled": true }));
        browser.resize(1200, 800);
        browser
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut request = json!({ "id": self.calls, "method": method, "params": params });
        self.session.iter().for_each(|id| request["sessionId"] = id.as_str().into());
        write!(self.process.stdin.as_mut().unwrap(), "{request}\0").unwrap();
        loop {
            let mut bytes = Vec::new();
            self.replies.read_until(0, &mut bytes).unwrap();
            assert_eq!(bytes.pop(), Some(0), "Chromium has ended");
            let mut reply: Value = serde_json::from_slice(&bytes).unwrap();
            if reply["id"] == self.calls {
                assert!(reply["error"].is_null(), "{reply}");
                return reply["result"].take();
            } else if reply["method"] == "Runtime.exceptionThrown"
                || reply["params"]["entry"]["source"] == "security"
            {
                self.errors.push(reply.to_string());
            }
        }
    }

    pub fn evaluate(&mut self, expression: &str) -> Value {
        let params = json!({ "expression": expression, "returnByValue": true });
        self.call("Runtime.evaluate", params)["result"]["value"].take()
    }

    pub fn open(&mut self, address: &str) {
        self.call("Page.navigate", json!({ "url": address }));
    }

    pub fn resize(&mut self, width: u32, height: u32) {
        let size =
            json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        self.call("Emulation.setDeviceMetricsOverride", size);
    }

    /// Waits until the page shows all these.
    #[track_caller]
    pub fn wait_for(&mut self, parts: &[&str]) -> String {
        let text =
            || self.evaluate("document.body.innerText").as_str().unwrap_or_default().to_owned();
        wait_until(text, |text| parts.iter().all(|part| text.contains(part)))
    }

    /// `Tab` or `Enter`.
    pub fn press(&mut self, key: &str) {
        let (code, text) = if key == "Tab" { (9, "") } else { (13, "\r") };
        for kind in ["keyDown", "keyUp"] {
            let event =
                json!({ "type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text });
            self.call("Input.dispatchKeyEvent", event);
        }
    }

    pub fn type_in(&mut self, text: &str) {
        self.call("Input.insertText", json!({ "text": text }));
    }

    /// Presses Tab until the element with the focus has this text, or this tag.
    #[track_caller]
    pub fn tab_to(&mut self, name: &str) {
        let is_there = format!(
            "[document.activeElement.textContent, document.activeElement.tagName].includes({name:?})"
        );
        let found = (0..200).any(|_| {
            self.press("Tab");
            self.evaluate(&is_there) == true
        });
        assert!(found, "the keyboard does not reach {name}");
    }

    /// Saves the whole page, for people to look at.
    pub fn screenshot(&mut self, name: &str) {
        let size =
            self.evaluate("[innerWidth, Math.min(document.documentElement.scrollHeight, 2400)]");
        let clip = json!({ "x": 0, "y": 0, "width": size[0], "height": size[1], "scale": 1 });
        let image = self
            .call("Page.captureScreenshot", json!({ "clip": clip, "captureBeyondViewport": true }));
        let path = format!("{}/ui-{name}.png", env!("CARGO_TARGET_TMPDIR"));
        std::fs::write(path, BASE64_STANDARD.decode(image["data"].as_str().unwrap()).unwrap())
            .unwrap();
    }
}

/// It ends when its pipe closes.
impl Drop for Browser {
    fn drop(&mut self) {
        drop(self.process.stdin.take());
        _ = self.process.wait();
    }
}
