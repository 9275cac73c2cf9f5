//! A place in a program as the user names it, and the search for it in each module.

use std::collections::BTreeSet;

use rprofd_code::{SourceLine, Symbol, names, names::Pattern, system_code::is_system_library};
use rprofd_proto::v1::RecordRequest;
use syscalls::Sysno;

use crate::{
    error::{Error, Result},
    parser::Module,
    target::ModuleCache,
};

/// The most bytes of a name in a request.
pub const MAX_LEN: usize = 4096;
const SUGGESTIONS: usize = 3;
/// How alike, from 0 to 1, a name must be to be suggested.
const MIN_SIMILARITY: f64 = 0.8;

/// A prefix, such as the one in `runtime:NAME`, by which users name the events that a runtime's collector sees.
#[derive(Debug)]
pub struct Scheme {
    /// In lower case, without the colon.
    pub prefix: &'static str,
    /// What stands for the name in messages, such as `NAME`.
    pub placeholder: &'static str,
    /// The tag with which the collector's eBPF program looks a name up. See [`rprofd_shared::probe::tagged_key`].
    pub key_tag: u8,
    /// Whether the names are those of [regions](rprofd_shared::region), which an experiment can select.
    pub has_regions: bool,
    /// Whether a request records the runtime itself, and does not only use its events as points.
    pub is_recorded: fn(&RecordRequest) -> bool,
}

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
    /// A name that a runtime reports while the program runs.
    RuntimeName(&'static Scheme, String),
}

#[derive(Clone, Debug)]
pub struct Spec {
    /// What the user wrote, without surrounding spaces.
    pub text: String,
    pub kind: Kind,
    pub is_found: bool,
    /// While a line has not been found: the lines of its file that do have code.
    other_lines: BTreeSet<u32>,
}

impl Spec {
    pub fn parse(text: &str, schemes: &[&'static Scheme]) -> Result<Self> {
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
            Some((prefix, name)) if let Some(scheme) = schemes.iter().find(|scheme| scheme.prefix == prefix) => {
                if name.is_empty() {
                    return invalid(&format!("lacks a part: write {prefix}:{}", scheme.placeholder));
                }
                Kind::RuntimeName(scheme, name.to_owned())
            }
            _ => SourceLine::parse(text).map_or_else(|| Kind::Name(Pattern::new(text)), Kind::Line),
        };
        Ok(Self {
            text: text.to_owned(),
            is_found: matches!(kind, Kind::Syscall(_) | Kind::RuntimeName(..)),
            kind,
            other_lines: BTreeSet::new(),
        })
    }

    /// Where the function or line begins in `module`. Inlined copies of a function that has a symbol are looked for
    /// only if `every_copy` is set, because that means reading all the debug info.
    pub fn find_entries(&mut self, module: &Module, every_copy: bool) -> BTreeSet<u64> {
        let is_program_code = !is_system_library(module.name());
        let entries = match &self.kind {
            // The program's function hides a library's of the same name.
            Kind::Name(pattern) if is_program_code || !self.is_found => {
                let inlined =
                    is_program_code && (every_copy || (!self.is_found && module.functions_named(pattern).is_empty()));
                module.entries_of(pattern, inlined)
            }
            Kind::Line(line) if is_program_code => {
                module.entries_of_line(line).map_err(|lines| self.other_lines.extend(lines)).unwrap_or_default()
            }
            _ => BTreeSet::new(),
        };
        self.is_found |= !entries.is_empty();
        entries
    }

    /// The functions of `module` that have the name, without their inlined copies.
    pub fn find_functions(&self, module: &Module) -> Vec<Symbol<'static>> {
        match &self.kind {
            Kind::Name(pattern) if !is_system_library(module.name()) || !self.is_found => {
                module.entries_of(pattern, false).into_iter().filter_map(|entry| module.function_at(entry)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// A message that says why the place was not found, and what may have been meant.
    pub fn reason_not_found(&self, cache: &ModuleCache) -> String {
        let modules = || cache.iter().map(|(_, module)| module).filter(|module| !is_system_library(module.name()));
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
            Kind::Usdt { .. } | Kind::Syscall(_) | Kind::RuntimeName(..) => {
                let probes = cache.iter().flat_map(|(_, module)| module.usdt_probes());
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
    let similarity = |name: &str| {
        let name = name.to_lowercase();
        let bare = name.split('<').next().unwrap_or_default().rsplit([':', '.']).next().unwrap_or_default();
        let comparable = [name.as_str(), bare].into_iter().filter(|name| name.len() <= 2 * wanted.len() + 8);
        comparable.map(|name| strsim::jaro_winkler(name, &wanted)).fold(0.0, f64::max)
    };
    let mut near: Vec<(f64, String)> =
        known.map(|name| (similarity(&name), name)).filter(|(similarity, _)| *similarity >= MIN_SIMILARITY).collect();
    near.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.cmp(&b.1)));
    near.dedup();
    let names: Vec<String> = near.into_iter().take(SUGGESTIONS).map(|(_, name)| format!("`{name}`")).collect();
    if names.is_empty() { String::new() } else { format!("; did you mean {}?", names.join(" or ")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Spec> {
        Spec::parse(text, &[])
    }

    #[test]
    fn case_and_spaces_do_not_change_the_kind() {
        assert!(matches!(parse(" Syscall: WRITE\r\n").unwrap().kind, Kind::Syscall(Sysno::write)));
        assert!(matches!(parse("USDT:app:query-done").unwrap().kind, Kind::Usdt { name, .. } if name == "query__done"));
        assert!(matches!(parse("usdt::parse").unwrap().kind, Kind::Name(_)));
        assert!(matches!(parse("main.c:7").unwrap().kind, Kind::Line(_)));
        assert!(parse("syscall:wirte").unwrap_err().to_string().contains("`write`"));
    }
}
