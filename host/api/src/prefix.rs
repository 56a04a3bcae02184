//! Finds a thing by its id, or by a prefix of it.

use piton_spec::id::AllocId;

use crate::error::{ErrorKind, Result};

/// How many of the candidates an ambiguous prefix's error names.
const MAX_NAMED: usize = 5;

/// For calls that stop or free something. The id that tables show counts as whole, since it is
/// random; a shorter prefix could mean another allocation once its own is gone.
pub fn whole_alloc_id(id: &str) -> Result<&str> {
    if id.len() >= AllocId::SHORT_LENGTH {
        return Ok(id);
    }
    let least = AllocId::SHORT_LENGTH;
    Err(ErrorKind::Invalid.because(format!(
        "{id:?} is only a prefix; give {least} characters of the allocation's id"
    )))
}

/// An exact match wins; otherwise only one id may start with `wanted`.
pub fn find<T>(what: &str, wanted: &str, all: Vec<T>, id: impl Fn(&T) -> &str) -> Result<T> {
    if wanted.is_empty() {
        return Err(ErrorKind::Invalid.because(format!("the {what}'s id is empty")));
    }
    let mut matches: Vec<T> = all.into_iter().filter(|it| id(it).starts_with(wanted)).collect();
    if let Some(exact) = matches.iter().position(|it| id(it) == wanted) {
        return Ok(matches.swap_remove(exact));
    }
    if matches.len() > 1 {
        let named: Vec<_> = matches.iter().take(MAX_NAMED).map(&id).collect();
        let (count, named) = (matches.len(), named.join(", "));
        let why =
            format!("{wanted:?} matches {count} {what}s, such as {named}; give more of the id");
        return Err(ErrorKind::Invalid.because(why));
    }
    matches
        .pop()
        .ok_or_else(|| ErrorKind::NotFound.because(format!("no {what} matches {wanted:?}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exact_id_wins_and_a_prefix_must_be_unique() {
        let find = |wanted| {
            find("job", wanted, vec!["web-2", "web", "worker"], |id| id).map_err(|e| e.kind())
        };
        assert_eq!(find("web"), Ok("web"));
        assert_eq!(find("wo"), Ok("worker"));
        assert_eq!(find("we"), Err(ErrorKind::Invalid));
        assert_eq!(find(""), Err(ErrorKind::Invalid));
        assert_eq!(find("db"), Err(ErrorKind::NotFound));
    }
}
