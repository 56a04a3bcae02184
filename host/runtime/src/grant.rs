//! One setting of a `grant` block: what it allows, and the refusal that names it.

use std::fmt::Display;

use piton_spec::hook::{Access, GrantForm, Grants};

pub struct Grant {
    pub name: &'static str,
    pub form: GrantForm,
    /// Completes "it may not".
    pub allows: &'static str,
    /// When a hook needs it, as `piton hook inspect` says.
    pub needed: &'static str,
    /// Each interface, with the functions of it that need the grant, or with none if all do.
    pub imports: &'static [(&'static str, &'static [&'static str])],
}

/// The error of each check is the refusal, with the config line that would allow the use.
impl Grant {
    pub fn is_in(&self, grants: &Grants) -> bool {
        grants.has(self.name)
    }

    pub(crate) fn check(&self, grants: &Grants) -> Result<(), String> {
        self.refuse_unless(self.is_in(grants), true)
    }

    pub(crate) fn check_access(&self, grants: &Grants, wanted: Access) -> Result<(), String> {
        self.refuse_unless(grants.access(self.name) >= Some(wanted), format_args!("\"{wanted}\""))
    }

    /// `covers` says whether an entry of the grant's list takes in what is `wanted`.
    pub(crate) fn check_entry(
        &self,
        grants: &Grants,
        wanted: &str,
        covers: impl Fn(&str) -> bool,
    ) -> Result<(), String> {
        self.refuse_unless(grants.entries(self.name).any(covers), format_args!("[{wanted:?}]"))
    }

    pub(crate) fn refuse_unless(
        &self,
        is_allowed: bool,
        value: impl Display,
    ) -> Result<(), String> {
        let Self { name, allows, .. } = self;
        if is_allowed {
            return Ok(());
        }

        Err(format!(
            "it may not {allows}; to allow it, add to its hook block: grant {{ {name} = {value} }}"
        ))
    }

    /// The setting, with a stand-in for what the operator has to choose.
    pub(crate) fn example(&self) -> String {
        let value = match self.form {
            GrantForm::Flag => "true".into(),
            GrantForm::Access => r#""read" or "write""#.into(),
            GrantForm::Paths => r#"["PATH"]"#.into(),
            GrantForm::Commands => r#"{ NAME = ["/PATH", "ARGUMENT"] }"#.into(),
            GrantForm::Names { example, .. } => format!("[{example:?}]"),
        };
        format!("{} = {value}", self.name)
    }
}
