//! The built-in functions of both standard libraries.

pub(crate) mod arguments;
mod both_versions;
mod format;
mod function;
pub(crate) mod java;
mod legacy;
pub(crate) mod regex;
mod v2;

pub(crate) use function::{Body, Function};

/// Which standard library a script uses. `import "stdlib.v2";` replaces the legacy one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Library {
    #[default]
    Legacy,
    V2,
}

impl Library {
    fn functions(self) -> impl Iterator<Item = &'static Function> {
        let own = if self == Library::V2 { v2::FUNCTIONS } else { legacy::FUNCTIONS };
        both_versions::FUNCTIONS.iter().chain(own)
    }

    /// The overloads of the function called `name`.
    pub(crate) fn named(self, name: &str) -> impl Iterator<Item = &'static Function> {
        self.functions().filter(move |function| {
            function.signature.strip_prefix(name).is_some_and(|rest| rest.starts_with('('))
        })
    }

    pub(crate) fn names<'a>(self) -> impl Iterator<Item = &'a str> {
        self.functions().map(|function| function.name())
    }
}
