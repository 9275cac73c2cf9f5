//! Where to put probes so that they fire once for each call of a function or each execution of a line.

use std::{
    collections::{BTreeSet, HashMap},
    fmt,
    path::{Component, Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{
    Module, Symbol,
    arch::{Body, USDT_NOP_PREFIX_LEN, is_usdt_nop},
    names::{self, Pattern},
};

/// A source position as the user gives it: `FILE:LINE`, where `FILE` may be any number of last components of the path.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct SourceLine {
    file: PathBuf,
    pub line: u32,
}

impl SourceLine {
    pub fn parse(text: &str) -> Option<Self> {
        let (file, line) = text.rsplit_once(':')?;
        Some(Self { file: normalise(file.trim()), line: line.trim().parse().ok()? })
    }

    /// Whether `path` is the file that this position names.
    pub fn is_in(&self, path: &str) -> bool {
        Path::new(path).file_name() == self.file.file_name() && normalise(path).ends_with(&self.file)
    }
}

impl fmt::Display for SourceLine {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}", self.file.display(), self.line)
    }
}

/// Removes the `.` and `..` components of `path`, without looking at the file system.
fn normalise(path: &str) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in Path::new(path).components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => {
                normal.pop();
            }
            other => normal.push(other),
        }
    }
    normal
}

/// No instruction is longer than this many bytes.
const MAX_INSTRUCTION_LEN: u64 = 15;

/// An instruction at which a call is about to end, with the stack as it was at the call's start.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct ReturnSite {
    pub address: u64,
    /// Whether the site is no `ret` but a tail call of a function such as `memset`, which returns its first argument.
    pub returns_first_argument: bool,
}

impl Module {
    /// The cheapest probe site that runs exactly as often as `address`, if an instruction starts at `address`.
    /// With `avoids_calls`, the site is a `call` only if there is no other.
    pub fn probe_site(&self, address: u64, avoids_calls: bool) -> Option<u64> {
        self.body(&self.function_at(address)?).avoiding_calls(avoids_calls).cheapest_site(address)
    }

    /// Those of `sites` at which the instruction is a `call`.
    pub fn calls_among(&self, sites: &[u64]) -> BTreeSet<u64> {
        let is_call = |&site: &u64| {
            let bytes = self.elf.read_loaded(site..site.saturating_add(MAX_INSTRUCTION_LEN));
            bytes.is_some_and(|bytes| Body::decode(site, &bytes).starts_with_call())
        };
        sites.iter().copied().filter(is_call).collect()
    }

    /// Those of `sites` at which a probe makes the kernel single-step the instruction.
    pub fn single_stepped_among(&self, sites: &[u64]) -> BTreeSet<u64> {
        let is_single_stepped = |&site: &u64| {
            let bytes = self.elf.read_loaded(site..site.saturating_add(MAX_INSTRUCTION_LEN)).unwrap_or_default();
            let is_nop = bytes.get(..USDT_NOP_PREFIX_LEN as usize).is_some_and(is_usdt_nop);
            !is_nop && !Body::decode(site, &bytes).is_emulated_at(site)
        };
        sites.iter().copied().filter(is_single_stepped).collect()
    }

    /// The addresses at which a sample can find a thread that is paying for a probe at `site`.
    pub fn addresses_of_probe(&self, site: u64) -> Vec<u64> {
        let Some(function) = self.function_at(site) else { return Vec::new() };
        let mut addresses = self.body(&function).addresses_of_probe(site);
        addresses.retain(|address| function.addresses.contains(address) || !self.is_in_loop(*address));
        addresses
    }

    /// Whether the kernel emulates the instruction at `site`, so that a probe there costs one trap and no single step.
    pub fn is_emulated_site(&self, site: u64) -> bool {
        self.function_at(site).is_some_and(|function| self.body(&function).is_emulated_at(site))
    }

    /// A probe site for the entry of `function` at which all arguments are still in their registers.
    pub fn argument_site(&self, function: &Symbol) -> Option<u64> {
        self.body(function).argument_site()
    }

    /// A probe site for the entry of `function` that can also take a return probe. At the site, the arguments on the
    /// stack and the register arguments at `positions` are still as the caller passed them. Positions count from one.
    pub fn return_probe_site(&self, function: &Symbol, positions: &[u8]) -> Option<u64> {
        self.body(function).avoiding_calls(true).return_probe_site(positions)
    }

    /// The symbols that match `pattern`, including split-off parts. If any match exactly, only those are returned.
    pub fn functions_named(&self, pattern: &Pattern) -> Vec<Symbol<'_>> {
        let is_named_by_debug_info = |symbol: &Symbol| {
            self.frames(symbol, symbol.addresses.start).pop().is_some_and(|frame| frame.is_named(pattern))
        };
        if pattern.is_lambda() {
            let lambdas = self.functions().filter(|symbol| names::may_be_lambda(&symbol.name));
            return lambdas.filter(is_named_by_debug_info).collect();
        }
        if !self.symbol_names_contain(pattern.word()) {
            return Vec::new();
        }
        let is_instance = |symbol: &Symbol| {
            symbol.name.contains(pattern.word()) && names::is_rust(&symbol.name) && is_named_by_debug_info(symbol)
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

    /// The addresses at which calls of the functions that match `pattern` begin: their symbols and, if `inlined` is
    /// set, the inlined copies that debug info lists.
    pub fn entries_of(&self, pattern: &Pattern, inlined: bool) -> BTreeSet<u64> {
        let out_of_line = self.functions_named(pattern).into_iter().filter(|symbol| names::is_entry(&symbol.name));
        let copies = if inlined { self.query_debug_info(|info| info.inlined_entries(pattern)) } else { Vec::new() };
        // Debug info describes a split-off part as an inlined copy, though the call began before that part.
        let begins_call =
            |address: &u64| self.function_at(*address).is_some_and(|function| !pattern.matches(&function.name));
        out_of_line.map(|symbol| symbol.addresses.start).chain(copies.into_iter().filter(begins_call)).collect()
    }

    /// The linkage name of each function that debug info lists an inlined call of.
    pub fn inlined_functions(&self) -> BTreeSet<String> {
        self.query_debug_info(|info| info.inlined_functions())
    }

    /// The addresses at which executions of `line` begin: its first statement, in every copy that the compiler made of
    /// it. If the line has no code, the error lists the lines of the same file that do.
    pub fn entries_of_line(&self, line: &SourceLine) -> Result<BTreeSet<u64>, BTreeSet<u32>> {
        let mut statements = self.query_debug_info(|info| info.statements(line));
        if let Some(table) = self.go_functions().filter(|_| statements.is_empty()) {
            statements = table.statements(|file| line.is_in(file));
        }
        statements.retain(|statement| statement.address != 0 && self.elf.is_code(statement.address));
        if statements.iter().all(|statement| statement.line != line.line) {
            return Err(statements.iter().map(|statement| statement.line).collect());
        }
        statements.retain(|statement| statement.line == line.line);
        statements.sort_by_key(|statement| statement.address);
        // A line may hold several statements. Within each function, only the column with the lowest address counts.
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
