//! Headless Chromium, through WebDriver.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::until;

pub struct Browser {
    driver: Child,
    session: String,
    http: reqwest::blocking::Client,
    _folder: TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let (port, folder) = (tidegate_lab::lasting_port(), TempDir::new().unwrap());
        let mut driver = Command::new("chromedriver");
        driver.arg(format!("--port={port}")).env("TMPDIR", folder.path()).env("HOME", folder.path());
        let driver = driver.process_group(0).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let http = reqwest::blocking::Client::builder().no_proxy().timeout(None).build().unwrap();
        let mut browser = Self { driver, session: format!("http://127.0.0.1:{port}"), http, _folder: folder };
        until("chromedriver", || browser.http.get(format!("{}/status", browser.session)).send().ok());
        let mut flags = vec![
            "--headless",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        // Chromium won't start its sandbox for root.
        flags.extend(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
        let wanted = json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": flags}}}});
        let made = browser.call("/session", wanted).unwrap();
        browser.session += &format!("/session/{}", made["sessionId"].as_str().unwrap());
        browser
    }

    fn call(&self, path: &str, body: Value) -> Result<Value, Value> {
        let response = self.http.post(format!("{}{path}", self.session)).json(&body).send().unwrap();
        let (is_ok, value) =
            (response.status().is_success(), response.json::<Value>().unwrap()["value"].take());
        if is_ok { Ok(value) } else { Err(value) }
    }

    pub fn open(&self, url: &str) {
        self.call("/url", json!({"url": url})).unwrap();
    }

    pub fn script(&self, script: &str) -> Value {
        self.call("/execute/sync", json!({"script": script, "args": []})).unwrap_or_default()
    }

    pub fn sees(&self, text: &str) {
        until(text, || self.script("return document.body.innerText").as_str()?.contains(text).then_some(()));
    }

    /// Tried until it works, since a refresh can replace the element.
    fn on(&self, xpath: &str, action: &str, body: &Value) {
        until(xpath, || {
            let found = self.call("/element", json!({"using": "xpath", "value": xpath})).ok()?;
            let id = found.as_object()?.values().next()?.as_str()?;
            self.call(&format!("/element/{id}/{action}"), body.clone()).ok()
        });
    }

    pub fn click(&self, text: &str) {
        self.on(
            &format!("//main//*[self::a or self::button or self::label][.=\"{text}\"]"),
            "click",
            &json!({}),
        );
    }

    /// Into the field `name` of the form that makes `change`.
    pub fn fill(&self, change: &str, name: &str, text: &str) {
        let field =
            format!("//form[@data-change='{change}' or contains(@action, '{change}')]//*[@name='{name}']");
        self.on(&field, "clear", &json!({}));
        self.on(&field, "value", &json!({"text": text}));
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.http.delete(&self.session).send();
        let _ = killpg(Pid::from_raw(self.driver.id() as i32), Signal::SIGKILL);
        let _ = self.driver.wait();
    }
}
