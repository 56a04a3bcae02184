//! Enums whose cases are fixed words in a file.

/// An enum that is read from, stored as and shown as one of a few words.
pub trait Keyword: Copy + 'static {
    const ALL: &[Self];

    fn as_str(self) -> &'static str;

    fn from_word(word: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|case| case.as_str() == word)
    }
}

/// Declares a [`Keyword`] enum, with `Display` and serde.
macro_rules! keywords {
    ($(#[$doc:meta])* $name:ident { $($(#[$case_doc:meta])* $case:ident = $word:literal),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $($(#[$case_doc])* #[serde(rename = $word)] $case),*
        }

        impl $crate::spec::Keyword for $name {
            const ALL: &[Self] = &[$(Self::$case),*];

            fn as_str(self) -> &'static str {
                match self {
                    $(Self::$case => $word),*
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                $crate::spec::Keyword::as_str(*self).fmt(f)
            }
        }
    };
}

pub(crate) use keywords;
