//! A source frame: one function, inlined or not, that an instruction belongs to.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::names::{self, Pattern};

/// Where in the source a function is defined.
#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct Position {
    /// The name of the file, without its folder.
    pub file: String,
    pub line: u32,
    /// Zero if the column is unknown.
    pub column: u32,
}

#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
pub struct Frame {
    /// The linkage name, or the bare name of a function that has none. Code without a symbol is named by module and
    /// address.
    pub function: String,
    /// The name to show in place of `function`: that of a lambda, a name with its scope, or a better known alias.
    pub name: Option<String>,
    /// The type arguments of a Rust function, which its linkage name leaves out.
    pub arguments: Option<String>,
    /// Where the function is defined. It is set only if the name may be that of other functions too.
    pub defined_at: Option<Position>,
    pub file: Option<String>,
    /// The line number, or zero if that is unknown.
    pub line: u32,
}

/// What tells a function from the others of its module. All copies of a function, inlined or not, have one identity.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct FunctionIdentity {
    /// The name by which reports show the function, unless another function has taken that name.
    pub name: String,
    /// The name with the parameter types that tell overloads apart.
    overload: Option<String>,
    defined_at: Option<Position>,
}

impl FunctionIdentity {
    /// The names that the function could have in a report, from the shortest to the most exact.
    pub fn possible_names(&self) -> Vec<String> {
        let name = &self.name;
        let with_position = self.defined_at.iter().flat_map(|Position { file, line, column }| {
            [format!("{name} ({file}:{line})"), format!("{name} ({file}:{line}:{column})")]
        });
        [name.clone()].into_iter().chain(self.overload.clone()).chain(with_position).collect()
    }
}

impl Frame {
    /// The function's name as people read it.
    pub fn readable(&self) -> String {
        let name = self.name.clone().unwrap_or_else(|| names::readable(&self.function));
        name + self.arguments.as_deref().unwrap_or_default()
    }

    pub fn identity(&self) -> FunctionIdentity {
        let is_cpp = names::is_mangled(&self.function) && !names::is_rust(&self.function);
        // The name of a Java method ends with its parameter types.
        let has_parameters = is_cpp || (self.name.is_some() && self.function.ends_with(')'));
        let overload = (has_parameters && self.defined_at.is_none()).then(|| names::readable_in_full(&self.function));
        FunctionIdentity { name: self.readable(), overload, defined_at: self.defined_at.clone() }
    }

    /// Whether `pattern` names the frame's function.
    pub fn is_named(&self, pattern: &Pattern) -> bool {
        pattern.matches(&self.function)
            || self.name.as_ref().is_some_and(|name| pattern.matches(name))
            || pattern.matches_instance(&self.function, self.arguments.as_deref())
    }
}

/// The last component of `path`.
pub fn file_name(path: &str) -> &str {
    Path::new(path).file_name().and_then(|name| name.to_str()).unwrap_or(path)
}
