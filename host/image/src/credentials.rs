//! Who to be at a registry: the task's `auth`, else the login in Docker's `config.json`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use piton_spec::job::RegistryAuth;
use piton_spec::secret::Secret;
use serde::Deserialize;

use crate::reference::canonical_registry;
use crate::{ImageError, helper};

pub struct Credentials {
    /// The value of a basic `Authorization` header, after the scheme.
    pub basic: Option<Secret>,
    /// What to hide in the registry's messages.
    pub secrets: Vec<Secret>,
    /// What to tell the user if the registry refuses.
    pub advice: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DockerConfig {
    auths: BTreeMap<String, Login>,
    creds_store: String,
    cred_helpers: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Login {
    auth: String,
    username: String,
    password: String,
    identitytoken: String,
}

impl Credentials {
    pub fn of_task(auth: &RegistryAuth) -> Self {
        Self::login(&auth.username, auth.password.expose(), "the task's `auth`")
    }

    /// `configured` must exist if it is given. The file in Docker's usual place need not.
    pub fn of_agent(registry: &str, configured: Option<&Path>) -> Result<Self, ImageError> {
        let Some(path) = configured.map(PathBuf::from).or_else(usual_path) else {
            return Ok(Self::anonymous(""));
        };
        match fs::read(&path) {
            Ok(bytes) => Self::from_file(registry, &bytes, &path),
            Err(error) if configured.is_none() && is_out_of_reach(&error) => {
                Ok(Self::anonymous(""))
            }
            Err(error) => Err(ImageError::file("read", &path)(error)),
        }
    }

    fn from_file(registry: &str, bytes: &[u8], path: &Path) -> Result<Self, ImageError> {
        let path = path.display().to_string();
        // The parser's own message may quote a password.
        let file: DockerConfig = serde_json::from_slice(bytes).map_err(|error| {
            ImageError::Invalid(format!("{path}:{}: not a valid Docker config", error.line()))
        })?;
        let is_ours = |key: &String| {
            let address = key.split_once("://").map_or(key.as_str(), |(_, rest)| rest);
            address.split('/').next().is_some_and(|host| canonical_registry(host) == registry)
        };
        let own_helper = file.cred_helpers.iter().find_map(|(key, it)| is_ours(key).then_some(it));
        let helper = Some(own_helper.unwrap_or(&file.creds_store)).filter(|it| !it.is_empty());
        // A public image needs no login, so a helper that fails is only noted.
        let mut note = String::new();
        if let Some(name) = helper {
            let origin = format!("the credential helper {name:?} in {path}");
            match helper::ask(name, registry) {
                Ok(login) => return Ok(Self::login(&login.username, &login.secret, &origin)),
                Err(why) => note = format!(" ({origin} {why})"),
            }
        }
        let login = file.auths.iter().find_map(|(key, login)| is_ours(key).then_some(login));
        Ok(match login {
            Some(login) if !login.identitytoken.is_empty() => {
                Self::anonymous(&format!(" (the identity token in {path} is not supported)"))
            }
            Some(login) if !login.auth.is_empty() => {
                let decoded = BASE64_STANDARD.decode(&login.auth).unwrap_or_default();
                let pair = str::from_utf8(&decoded).ok().and_then(|pair| pair.split_once(':'));
                let (username, password) = pair.ok_or_else(|| {
                    ImageError::Invalid(format!(
                        "{path}: `auth` for {registry} is not USER:PASSWORD in base64"
                    ))
                })?;
                Self::login(username, password, &path)
            }
            Some(login) if !login.username.is_empty() => {
                Self::login(&login.username, &login.password, &path)
            }
            _ => Self::anonymous(&note),
        })
    }

    fn login(username: &str, password: &str, origin: &str) -> Self {
        let basic = Secret::new(BASE64_STANDARD.encode(format!("{username}:{password}")));
        Self {
            secrets: vec![Secret::new(password), basic.clone()],
            basic: Some(basic),
            advice: format!("check the repository's name, and the credentials in {origin}"),
        }
    }

    pub fn anonymous(note: &str) -> Self {
        let advice = format!(
            "check the repository's name, or give credentials in the task's `auth` or in \
             Docker's config.json{note}"
        );
        Self { basic: None, secrets: Vec::new(), advice }
    }
}

fn is_out_of_reach(error: &io::Error) -> bool {
    use io::ErrorKind::{NotADirectory, NotFound, PermissionDenied};
    matches!(error.kind(), NotFound | NotADirectory | PermissionDenied)
}

pub fn usual_path() -> Option<PathBuf> {
    let dir = env::var_os("DOCKER_CONFIG").map(PathBuf::from);
    Some(dir.or_else(|| Some(env::home_dir()?.join(".docker")))?.join("config.json"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(registry: &str, json: &str) -> Result<Credentials, ImageError> {
        Credentials::from_file(registry, json.as_bytes(), Path::new("config.json"))
    }

    #[test]
    fn a_login_is_used_only_for_its_own_registry() {
        let json = r#"{"auths": {"https://index.docker.io/v1/": {"auth": "YTpi"},
                                 "box:5000": {"username": "c", "password": "d"}}}"#;
        assert_eq!(find("docker.io", json).unwrap().basic, Some(Secret::new("YTpi")));
        assert_eq!(find("box:5000", json).unwrap().basic, Some(Secret::new("Yzpk")));
        assert_eq!(find("box", json).unwrap().basic, None);
    }

    #[test]
    fn a_broken_file_is_not_quoted() {
        let error = find("box", r#"{"auths": {"box": "hunter2"}}"#).err().unwrap();
        assert_eq!(error.to_string(), "config.json:1: not a valid Docker config");
    }
}
