//! What a container's `config` mounts: `mount` blocks, and the strings of `volumes` and `tmpfs`.

use piton_spec::container::check_volume_name;
use piton_spec::interpolate::has_reference;
use piton_spec::job::{Bind, Container, DriverKind, NamedVolume, Propagation, Tmpfs};
use serde_json::Value;

use super::block::Block;
use super::checked::destination;
use super::convert::{FromValue, Invalid, Strings};
use super::mounts::NO_SELINUX;
use crate::error::{Problem, Result, quoted, refuse};

const TMPFS_MODE: u32 = 0o1777;
const USE_CSI: &str = "use a CSI volume, or remove it to keep the data on this machine";

/// A size as Docker reads it, where `64m` is 64 MiB. Zero leaves the default.
pub struct DockerSize(pub Option<u64>);

impl FromValue for DockerSize {
    fn from_value(value: &Value) -> Result<Self, Invalid> {
        let text = String::from_value(value)?.to_lowercase();
        let text = text.trim_end_matches(['i', 'b']);
        let unit = if text.ends_with(char::is_alphabetic) { "ib" } else { "" };
        match format!("{text}{unit}").parse::<bytesize::ByteSize>() {
            Ok(size) => Ok(Self(Some(size.0).filter(|bytes| *bytes > 0))),
            Err(_) => {
                Err(Invalid::new("it is not a size", "write a number of bytes, or as in \"64m\""))
            }
        }
    }
}

pub fn read(block: &mut Block, driver: DriverKind, container: &mut Container) -> Result<()> {
    for name in ["mount", "mounts"] {
        block.each(name, |block| mount(block, container))?;
    }
    block.only_as("volume_driver", &["local"], USE_CSI)?;
    let has_names = block.had("volume_driver");
    for text in block.or_default::<Vec<String>>("volumes")? {
        block.or_report(volume(&text, block, has_names, container));
    }
    let Strings(entries) = block.or_default("tmpfs")?;
    let entries = entries.iter().map(|text| tmpfs_entry(text, block, driver));
    container.tmpfs.extend(entries.filter_map(|entry| block.or_report(entry)));
    Ok(())
}

fn mount(block: &mut Block, container: &mut Container) -> Result<()> {
    let kind = block.get("type")?.unwrap_or_else(|| String::from("volume"));
    let target = block.require("target")?;
    let target = destination(target, block, "target")?;
    let read_only = block.or_default("readonly")?;
    match kind.as_str() {
        "bind" => container.binds.push(Bind {
            source: block.require("source")?,
            target,
            read_only,
            propagation: block
                .one("bind_options", bind_options)?
                .flatten()
                .unwrap_or(Propagation::Private),
            creates_source: false,
        }),
        "volume" => {
            let name = block.get("source")?.filter(|name: &String| !name.is_empty());
            name.iter().try_for_each(|name| check_name(name, block.place("source")))?;
            let copies_image = block.one("volume_options", volume_options)?.unwrap_or(true);
            container.named_volumes.push(NamedVolume { name, target, read_only, copies_image });
        }
        "tmpfs" => {
            let mut tmpfs = Tmpfs {
                target,
                size_bytes: None,
                mode: TMPFS_MODE,
                read_only,
                allows_programs: false,
            };
            block.one("tmpfs_options", |block| {
                tmpfs.size_bytes = block.get("size")?.and_then(|DockerSize(bytes)| bytes);
                tmpfs.mode = block
                    .number("mode", 0..=0o7777)?
                    .filter(|mode| *mode != 0)
                    .unwrap_or(TMPFS_MODE);
                Ok(())
            })?;
            container.tmpfs.push(tmpfs);
        }
        _ => {
            let what = format!("a mount of type {}", quoted(&kind));
            return Err(Problem::unsupported(
                block.place("type"),
                what,
                "use bind, volume or tmpfs",
            ));
        }
    }
    Ok(())
}

fn bind_options(block: &mut Block) -> Result<Option<Propagation>> {
    let Some(word) = block.get::<String>("propagation")? else { return Ok(None) };
    let (at, shown) = (block.place("propagation"), quoted(&word));
    match propagation(&word) {
        None => refuse!(at, "{shown} is not a propagation", "use rprivate, rslave or rshared"),
        known => Ok(known),
    }
}

/// Says whether a new volume starts with the image's files.
fn volume_options(block: &mut Block) -> Result<bool> {
    block.ignore(&["labels"], "there is no container daemon to read it");
    block.one("driver_config", |block| {
        block.only_as("name", &["local"], USE_CSI)?;
        block.unsupported(&["options"], USE_CSI)
    })?;
    Ok(!block.or_default::<bool>("no_copy")?)
}

fn check_name(name: &str, at: usize) -> Result<()> {
    match check_volume_name(name) {
        Err(cause) if !has_reference(name) => {
            Err(Problem::new(at, cause, "use letters, digits, `_`, `.` and `-`, or bind a path"))
        }
        _ => Ok(()),
    }
}

/// `SOURCE:TARGET[:OPTION,…]`. It is never repeated in a message, since it may hold mount flags.
/// With `has_names`, a source without a slash is a volume's name.
fn volume(text: &str, block: &Block, has_names: bool, container: &mut Container) -> Result<()> {
    let at = block.place("volumes");
    let (source, target, options) = match text.splitn(3, ':').collect::<Vec<_>>()[..] {
        [source, target] if !source.is_empty() => (source, target, ""),
        [source, target, options] if !source.is_empty() => (source, target, options),
        _ => {
            return Err(Problem::unsupported(
                at,
                "this form of entry in `volumes`",
                "write \"SOURCE:TARGET[:ro]\"",
            ));
        }
    };
    let mut bind = Bind {
        source: source.into(),
        target: destination(target.into(), block, "volumes")?,
        read_only: false,
        propagation: Propagation::Private,
        creates_source: true,
    };
    let mut copies_image = true;
    for option in options.split([',', ':']) {
        match (option, propagation(option)) {
            (_, Some(propagation)) => bind.propagation = propagation,
            ("" | "rw" | "cached" | "delegated" | "consistent", _) => {}
            ("ro", _) => bind.read_only = true,
            ("nocopy", _) => copies_image = false,
            ("z" | "Z", _) => block.warn(at, "an SELinux option is ignored", NO_SELINUX),
            _ => {
                let fix = "use only ro, rw, nocopy, rprivate, rslave and rshared";
                return Err(Problem::unsupported(at, "an option in `volumes`", fix));
            }
        }
    }
    if has_names && !source.contains('/') {
        check_name(source, at)?;
        let Bind { source, target, read_only, .. } = bind;
        container.named_volumes.push(NamedVolume {
            name: Some(source),
            target,
            read_only,
            copies_image,
        });
    } else {
        container.binds.push(bind);
    }
    Ok(())
}

/// `TARGET[:OPTION,…]`
fn tmpfs_entry(text: &str, block: &Block, driver: DriverKind) -> Result<Tmpfs> {
    let at = block.place("tmpfs");
    let (target, options) = text.split_once(':').unwrap_or((text, ""));
    let mut tmpfs = Tmpfs {
        target: destination(target.into(), block, "tmpfs")?,
        size_bytes: None,
        mode: TMPFS_MODE,
        read_only: false,
        allows_programs: driver == DriverKind::Podman,
    };
    for option in options.split(',') {
        match option.split_once('=').unwrap_or((option, "")) {
            ("" | "rw" | "nosuid" | "nodev", "") => {}
            ("ro", "") => tmpfs.read_only = true,
            (word @ ("exec" | "noexec"), "") => tmpfs.allows_programs = word == "exec",
            ("size", size) => {
                tmpfs.size_bytes =
                    DockerSize::from_value(&size.into()).map_err(|it| it.at(at, "tmpfs"))?.0
            }
            ("mode", text) if let Ok(mode @ ..=0o7777) = u32::from_str_radix(text, 8) => {
                tmpfs.mode = mode
            }
            _ => {
                return Err(Problem::unsupported(
                    at,
                    "an option in `tmpfs`",
                    "use only ro, rw, exec, noexec, size and mode",
                ));
            }
        }
    }
    Ok(tmpfs)
}

fn propagation(word: &str) -> Option<Propagation> {
    match word.strip_prefix('r').unwrap_or(word) {
        "private" => Some(Propagation::Private),
        "slave" => Some(Propagation::HostToTask),
        "shared" => Some(Propagation::Bidirectional),
        _ => None,
    }
}
