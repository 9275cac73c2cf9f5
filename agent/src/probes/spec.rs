//! A place in a program as the user names it, and the search for it in each module.

use std::collections::BTreeSet;

use rprofd_code::{SourceLine, names, names::Pattern, system_code};
use syscalls::Sysno;

use crate::{
    error::{Error, Result},
    parser::Module,
    target::Library,
};

pub const MAX_LEN: usize = 4096;
const SUGGESTIONS: usize = 3;
/// How alike, from 0 to 1, a name must be to be suggested.
const ALIKE: f64 = 0.8;

#[derive(Clone, Debug)]
pub enum Kind {
    /// A function, or a mark.
    Name(Pattern),
    Line(SourceLine),
    Usdt {
        provider: String,
        name: String,
    },
    Syscall(Sysno),
    /// The label of a kernel or region.
    Kokkos(String),
    /// The name of a kernel.
    OpenCl(String),
}

#[derive(Clone, Debug)]
pub struct Spec {
    pub text: String,
    pub kind: Kind,
    pub found: bool,
    /// While a line has not been found: the lines of its file that do have code.
    other_lines: BTreeSet<u32>,
}

impl Spec {
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        let invalid = |why: &str| Err(Error::Invalid(format!("`{}` {why}", &text[..text.floor_char_boundary(100)])));
        if text.is_empty() || text.len() > MAX_LEN {
            return invalid("is no name: a name has from 1 to 4096 bytes");
        }
        let scheme = text.split_once(':').filter(|(_, rest)| !rest.starts_with(':'));
        let kind = match scheme.map(|(scheme, rest)| (scheme.trim().to_lowercase(), rest.trim())) {
            Some((scheme, name)) if scheme == "syscall" => match name.to_lowercase().parse() {
                Ok(Sysno::exit | Sysno::exit_group | Sysno::rt_sigreturn) => {
                    return invalid("never returns, so it cannot be counted");
                }
                Ok(syscall) => Kind::Syscall(syscall),
                Err(()) => {
                    return invalid(&format!(
                        "is no syscall{}",
                        suggest(name, Sysno::iter().map(|one| one.name().to_owned()))
                    ));
                }
            },
            Some((scheme, rest)) if scheme == "usdt" => match rest.split_once(':') {
                Some((provider, name)) => {
                    Kind::Usdt { provider: provider.trim().to_owned(), name: name.trim().replace('-', "__") }
                }
                None => return invalid("lacks a part: write usdt:PROVIDER:NAME"),
            },
            Some((scheme, "")) if scheme == "kokkos" => return invalid("lacks a part: write kokkos:LABEL"),
            Some((scheme, label)) if scheme == "kokkos" => Kind::Kokkos(label.to_owned()),
            Some((scheme, "")) if scheme == "opencl" => return invalid("lacks a part: write opencl:KERNEL"),
            Some((scheme, name)) if scheme == "opencl" => Kind::OpenCl(name.to_owned()),
            _ => SourceLine::parse(text).map_or_else(|| Kind::Name(Pattern::new(text)), Kind::Line),
        };
        Ok(Self {
            text: text.to_owned(),
            found: matches!(kind, Kind::Syscall(_) | Kind::Kokkos(_) | Kind::OpenCl(_)),
            kind,
            other_lines: BTreeSet::new(),
        })
    }

    /// Where the function or line begins in `module`. Inlined copies of a function that has a symbol are looked for
    /// only if `every_copy` is set, because that means reading all the debug info.
    pub fn entries(&mut self, module: &Module, every_copy: bool) -> BTreeSet<u64> {
        let own = !system_code::is_system_library(module.name());
        let entries = match &self.kind {
            // The program's function hides a library's of the same name.
            Kind::Name(pattern) if own || !self.found => {
                let inlined = own && (every_copy || (!self.found && module.functions_named(pattern).is_empty()));
                module.entries_of(pattern, inlined)
            }
            Kind::Line(line) if own => {
                module.entries_of_line(line).map_err(|lines| self.other_lines.extend(lines)).unwrap_or_default()
            }
            _ => BTreeSet::new(),
        };
        self.found |= !entries.is_empty();
        entries
    }

    /// Why it was not found, and what may have been meant.
    pub fn absence(&self, library: &Library) -> String {
        let modules = || {
            library.modules().map(|(_, module)| module).filter(|module| !system_code::is_system_library(module.name()))
        };
        let text = &self.text;
        match &self.kind {
            Kind::Name(_) => {
                let functions =
                    modules().flat_map(|module| module.functions().map(|symbol| names::readable(&symbol.name)));
                let marks = modules().flat_map(|module| module.marks()).map(|mark| mark.name);
                let hint = suggest(text, functions.chain(marks));
                format!(
                    "there is no function or mark `{text}`{}",
                    if hint.is_empty() { "; `rprofctl list PID` shows what there is" } else { &hint }
                )
            }
            Kind::Line(_) if !modules().any(|module| module.has_debug_info()) => {
                format!(
                    "cannot find {text}: the program has no debug info; build it with -g, or name a folder with --debug-dir"
                )
            }
            Kind::Line(_) if self.other_lines.is_empty() => {
                format!("cannot find {text}: no code comes from a file of that name")
            }
            Kind::Line(line) => {
                let near =
                    [self.other_lines.range(..line.line).next_back(), self.other_lines.range(line.line..).next()];
                let near: Vec<String> = near.into_iter().flatten().map(u32::to_string).collect();
                format!("the line {text} has no code; try line {}", near.join(" or "))
            }
            Kind::Usdt { .. } | Kind::Syscall(_) | Kind::Kokkos(_) | Kind::OpenCl(_) => {
                let probes = library.modules().flat_map(|(_, module)| module.usdt_probes());
                format!(
                    "there is no probe {text}{}",
                    suggest(text, probes.map(|probe| format!("usdt:{}:{}", probe.provider, probe.name)))
                )
            }
        }
    }
}

/// The end of a message that offers the names nearest to `wanted`; empty if none is near.
pub fn suggest(wanted: &str, known: impl Iterator<Item = String>) -> String {
    let wanted = wanted.to_lowercase();
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        let bare = name.split('<').next().unwrap_or_default().rsplit([':', '.']).next().unwrap_or_default();
        let comparable = [name.as_str(), bare].into_iter().filter(|name| name.len() <= 2 * wanted.len() + 8);
        comparable.map(|name| strsim::jaro_winkler(name, &wanted)).fold(0.0, f64::max)
    };
    let mut near: Vec<(f64, String)> =
        known.map(|name| (likeness(&name), name)).filter(|(likeness, _)| *likeness >= ALIKE).collect();
    near.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.cmp(&b.1)));
    near.dedup();
    let names: Vec<String> = near.into_iter().take(SUGGESTIONS).map(|(_, name)| format!("`{name}`")).collect();
    if names.is_empty() { String::new() } else { format!("; did you mean {}?", names.join(" or ")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_and_spaces_do_not_change_the_kind() {
        assert!(matches!(Spec::parse(" Syscall: WRITE\r\n").unwrap().kind, Kind::Syscall(Sysno::write)));
        assert!(
            matches!(Spec::parse("USDT:app:query-done").unwrap().kind, Kind::Usdt { name, .. } if name == "query__done")
        );
        assert!(matches!(Spec::parse("usdt::parse").unwrap().kind, Kind::Name(_)));
        assert!(matches!(Spec::parse("main.c:7").unwrap().kind, Kind::Line(_)));
        assert!(Spec::parse("syscall:wirte").unwrap_err().to_string().contains("`write`"));
    }
}
