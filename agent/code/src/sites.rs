//! Where to put probes so that they fire once for each call of a function or each execution of a line.

use std::{
    collections::{BTreeSet, HashMap},
    fmt,
    path::{Component, Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{
    Module, Symbol,
    names::{self, Pattern},
};

/// `FILE:LINE`, where the file may be any tail of its path.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct SourceLine {
    file: PathBuf,
    pub line: u32,
}

impl SourceLine {
    pub fn parse(text: &str) -> Option<Self> {
        let (file, line) = text.rsplit_once(':')?;
        Some(Self { file: normal(file.trim()), line: line.trim().parse().ok()? })
    }

    pub fn is_in(&self, path: &str) -> bool {
        Path::new(path).file_name() == self.file.file_name() && normal(path).ends_with(&self.file)
    }
}

impl fmt::Display for SourceLine {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}", self.file.display(), self.line)
    }
}

fn normal(path: &str) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in Path::new(path).components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => drop(normal.pop()),
            other => normal.push(other),
        }
    }
    normal
}

impl Module {
    /// The cheapest address that runs as often as `address`, if decoding shows that an instruction starts there.
    pub fn probe_site(&self, address: u64) -> Option<u64> {
        self.body(&self.function_at(address)?).cheap_site(address)
    }

    /// Whether a probe at `site` costs one trap, and no single step.
    pub fn is_cheap_site(&self, site: u64) -> bool {
        self.function_at(site).is_some_and(|function| self.body(&function).is_cheap(site))
    }

    /// The symbols that `pattern` names, split-off pieces included. Exact matches hide looser ones.
    pub fn functions_named(&self, pattern: &Pattern) -> Vec<Symbol<'_>> {
        if !self.symbols().mentions(pattern.word()) {
            return Vec::new();
        }
        let is_instance = |symbol: &Symbol| {
            let arguments = || self.frames(symbol, symbol.addresses.start).pop()?.arguments;
            symbol.name.contains(pattern.word())
                && names::is_rust(&symbol.name)
                && pattern.matches_instance(&symbol.name, arguments().as_deref())
        };
        let mut found: Vec<_> = self.functions().filter(|symbol| pattern.matches(&symbol.name)).collect();
        if found.is_empty() && pattern.has_arguments() {
            found.extend(self.functions().filter(is_instance));
        }
        if found.iter().any(|symbol| pattern.is_exactly(&symbol.name)) {
            found.retain(|symbol| pattern.is_exactly(&symbol.name));
        }
        found
    }

    /// Where calls of `pattern` begin: at its symbols and, if `inlined`, where debug info says it was inlined.
    pub fn entries_of(&self, pattern: &Pattern, inlined: bool) -> BTreeSet<u64> {
        let whole = self.functions_named(pattern).into_iter().filter(|symbol| names::is_entry(&symbol.name));
        let copies = if inlined { self.ask(|info| info.inlined_entries(pattern)) } else { Vec::new() };
        // A split-off piece is described as an inlined copy, though the call began before it.
        let begins_call = |address: &u64| self.function_at(*address).is_some_and(|host| !pattern.matches(&host.name));
        whole.map(|symbol| symbol.addresses.start).chain(copies.into_iter().filter(begins_call)).collect()
    }

    /// Where executions of `line` begin: its first statement, in every copy that the compiler made of it.
    /// If it has no code, the other lines of its file that do.
    pub fn entries_of_line(&self, line: &SourceLine) -> Result<BTreeSet<u64>, BTreeSet<u32>> {
        let mut statements = self.ask(|info| info.statements(line));
        statements.retain(|statement| statement.address != 0 && self.elf.is_code(statement.address));
        if statements.iter().all(|statement| statement.line != line.line) {
            return Err(statements.iter().map(|statement| statement.line).collect());
        }
        statements.retain(|statement| statement.line == line.line);
        statements.sort_by_key(|statement| statement.address);
        let mut first_columns: HashMap<Option<u64>, u64> = HashMap::new();
        statements.retain(|statement| {
            let function = self.function_at(statement.address).map(|function| function.addresses.start);
            *first_columns.entry(function).or_insert(statement.column) == statement.column
        });
        Ok(statements.iter().map(|statement| statement.address).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_names_its_file_by_whole_components() {
        let line = SourceLine::parse("./src/main.c : 12").unwrap();
        assert_eq!(line.line, 12);
        assert!(line.is_in("/home/app/build/../src/main.c"));
        assert!(!line.is_in("/home/app/mysrc/main.c") && !line.is_in("/home/app/src/domain.c"));
        assert!(SourceLine::parse("app::parse").is_none());
    }
}
