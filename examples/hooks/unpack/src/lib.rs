//! Downloads a `.tar.gz` into a task's `local`. It streams, so the size of the archive is no matter.

use std::path::{Component, Path};
use std::{fs, io};

use flate2::read::GzDecoder;
use piton_hook::http::Request;
use piton_hook::{Error, Result, Validation, call, documents, ownership};
use tar::{Archive, EntryType};

piton_hook::export!(validate = validate, prestart = |_| prestart());

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Unpack {
    url: String,
}

fn validate(validation: &Validation) -> Result {
    validation.parse_block::<Unpack>()?.map_or_else(piton_hook::no_config, |_| Ok(()))
}

fn prestart() -> Result {
    // A restart keeps what the task has made of its files.
    if call::state().is_none() {
        documents::blocks::<Unpack>("unpack")?
            .iter()
            .try_for_each(|block| unpack(&block.body.url))?;
    }
    call::set_state(Some(b"done"))
}

fn unpack(url: &str) -> Result {
    let response = Request::get(url).stream()?;
    if !response.is_success() {
        return Err(Error::recoverable(format!("the server answered {}", response.status)));
    }
    let mut archive = Archive::new(GzDecoder::new(response.body));
    for entry in archive.entries()? {
        let mut entry = entry?;
        let name = entry.path()?.into_owned();
        if !name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(format!("the archive's {name:?} lies outside it").into());
        }
        let path = Path::new("/local").join(&name);
        match entry.header().entry_type() {
            EntryType::Directory => fs::create_dir_all(path)?,
            EntryType::Regular => {
                path.parent().map(fs::create_dir_all).transpose()?;
                let mut file = io::BufWriter::with_capacity(64 << 10, fs::File::create(&path)?);
                io::copy(&mut entry, &mut file)?;
                io::Write::flush(&mut file)?;
                ownership::set_mode(&path.to_string_lossy(), entry.header().mode()? & 0o777)?;
            }
            _ => return Err(format!("the archive's {name:?} is no file or directory").into()),
        }
    }
    // The checksum comes last.
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    Ok(())
}
