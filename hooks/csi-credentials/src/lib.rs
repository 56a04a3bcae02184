//! Fetches a volume's CSI secrets from Vault at each call that carries them, so none is stored.

use piton_hook::{Result, VolumeCall};
use piton_hook_common::vault::{self, Fields, Vault};
use serde::Deserialize;

piton_hook::export!(
    validate = |_| piton_hook::config::<Config>().map(drop),
    credentials = credentials
);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    vault: Vault,
    path: String,
    keys: Option<Vec<String>>,
}

fn credentials(call: &VolumeCall) -> Result {
    let config: Config = piton_hook::config()?;
    // A call about snapshots alone has no volume whose secret could be read.
    if call.volume().is_none() && config.path.contains("{volume}") {
        return Ok(());
    }
    let volume = call.volume().unwrap_or_default();
    let names = [("namespace", call.namespace()), ("plugin", call.plugin()), ("volume", volume)];
    let path = vault::path(&config.path, &names)?;
    for (key, value) in chosen(config.vault.read(&path)?, &path, config.keys)? {
        call.supply(&key, &value)?;
    }
    Ok(())
}

fn chosen(fields: Fields, path: &str, keys: Option<Vec<String>>) -> Result<Fields> {
    let Some(keys) = keys else { return Ok(fields) };
    keys.iter().map(|key| Ok((key.clone(), vault::field(&fields, path, key)?.clone()))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn listed_keys_are_the_only_ones_and_must_exist() {
        let fields = Fields::from([("a".into(), "1".into()), ("b".into(), "2".into())]);
        let only = |key: &str| chosen(fields.clone(), "p", Some(vec![key.to_owned()]));
        assert_eq!(chosen(fields.clone(), "p", None), Ok(fields.clone()));
        assert_eq!(only("b"), Ok(Fields::from([("b".into(), "2".into())])));
        assert_eq!(only("c"), Err(r#"Vault secret "p" has no key "c""#.into()));
    }
}
