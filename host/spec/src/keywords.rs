//! Enums whose cases are fixed words in a file.

/// Declares an enum that is parsed from, stored as and shown as one of a few words.
#[macro_export]
macro_rules! keywords {
    ($(#[$doc:meta])* $name:ident { $($(#[$case_doc:meta])* $case:ident = $word:literal),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        #[derive(strum::Display, strum::EnumString, strum::IntoStaticStr, strum::VariantNames)]
        pub enum $name {
            $($(#[$case_doc])* #[serde(rename = $word)] #[strum(serialize = $word)] $case),*
        }
    };
}
