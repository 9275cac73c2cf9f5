//! Which functions to trace.

use std::{collections::BTreeMap, path::Path};

use globset::{Glob, GlobMatcher, GlobSet};
use rprofd_code::{Source, Symbol, names, names::Pattern, system_code};
use rprofd_proto::v1::TraceOptions;

use crate::{
    collectors::MAX_LISTED,
    error::{Error, Result},
    parser::Module,
    probes::spec::{MAX_LEN, suggest},
    target::Library,
};

/// One `--trace`. C++ names have `*` and `[` in them, so it is tried both as a name and as a glob.
struct Wish {
    text: String,
    name: Pattern,
    glob: Option<GlobMatcher>,
    found: bool,
}

impl Wish {
    fn new(text: &str) -> Result<Self> {
        let text = text.trim();
        if !(1..=MAX_LEN).contains(&text.len()) {
            return Err(Error::Invalid(format!("a function to trace has a name of 1 to {MAX_LEN} bytes")));
        }
        let glob = match text.contains(['*', '?', '[', '{']).then(|| Glob::new(text)) {
            Some(Err(error)) if !text.contains("[]") => return Err(Error::Invalid(error.to_string())),
            glob => glob.and_then(Result::ok).map(|glob| glob.compile_matcher()),
        };
        Ok(Self { text: text.to_owned(), name: Pattern::new(text), glob, found: false })
    }

    fn matches<'a>(&self, module: &'a Module) -> Vec<Symbol<'a>> {
        let only_own = self.text.starts_with('*');
        if only_own && system_code::is_system_library(module.name()) {
            return Vec::new();
        }
        let mut found = if only_own { Vec::new() } else { module.functions_named(&self.name) };
        if let Some(glob) = &self.glob {
            // Demangling is slow, and a plain word shows in a mangled name too.
            let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "_*?".contains(letter);
            let has_plain_words = self.text.chars().all(is_plain) && !self.text.contains("oper");
            let words: Vec<&str> =
                self.text.split(['*', '?']).filter(|word| has_plain_words && word.len() > 3).collect();
            let is_named = |raw: &str| {
                let name = names::readable(raw);
                let scope = name.split('<').next().and_then(|plain| plain.rfind("::")).map_or(0, |end| end + 2);
                glob.is_match(&name)
                    || glob.is_match(&name[scope..])
                    || (self.text.starts_with('_') && glob.is_match(raw))
            };
            found.extend(module.functions().filter(|symbol| {
                words.iter().all(|word| symbol.name.contains(word))
                    && is_named(&symbol.name)
                    && !(only_own && module.origins().is_system_or_third_party(&symbol.name, None))
            }));
        }
        found.retain(|symbol| !names::is_split_part(&symbol.name));
        found
    }
}

pub struct Selection {
    wishes: Vec<Wish>,
    excluded: GlobSet,
}

impl Selection {
    pub fn new(options: &TraceOptions) -> Result<Self> {
        if !(1..=MAX_LISTED).contains(&options.functions.len()) || options.exclude_modules.len() > MAX_LISTED {
            return Err(Error::Invalid(format!("give from 1 to {MAX_LISTED} globs to trace, and as many to exclude")));
        }
        let globs = options.exclude_modules.iter().map(|glob| Glob::new(glob.trim())).collect::<Result<Vec<_>, _>>();
        Ok(Self {
            wishes: options.functions.iter().map(|text| Wish::new(text)).collect::<Result<_>>()?,
            excluded: globs.and_then(GlobSet::new).map_err(|error| Error::Invalid(error.to_string()))?,
        })
    }

    /// A glob may match the whole path or any tail of it.
    fn excludes(&self, module: &Module) -> bool {
        let path = module.path();
        let mut tails = path.ancestors().filter_map(|head| path.strip_prefix(head).ok());
        let is_excluded = |tail: &Path| self.excluded.is_match(tail);
        matches!(module.source(), Source::Memory(_))
            || module.name().contains("rprofd-helper")
            || tails.any(is_excluded)
    }

    /// In order of address, and each address once.
    pub fn functions<'a>(&mut self, module: &'a Module) -> Vec<Symbol<'a>> {
        let (mut all, is_excluded) = (BTreeMap::new(), self.excludes(module));
        for wish in self.wishes.iter_mut().filter(|_| !is_excluded) {
            let found = wish.matches(module);
            wish.found |= !found.is_empty();
            all.extend(found.into_iter().map(|symbol| (symbol.addresses.start, symbol)));
        }
        all.into_values().collect()
    }

    /// The addresses of the functions that the first glob matches.
    pub fn first_entries(&self, module: &Module) -> Vec<u64> {
        self.wishes[0].matches(module).iter().map(|symbol| symbol.addresses.start).collect()
    }

    /// For each glob, why it has matched nothing, if it has not.
    pub fn absences(&self, library: &Library) -> Vec<Option<String>> {
        let modules = || library.modules().map(|(_, module)| module);
        let absence = |wish: &Wish| {
            let own = || modules().filter(|module| !system_code::is_system_library(module.name()));
            let why = if let Some(module) =
                modules().find(|module| self.excludes(module) && !wish.matches(module).is_empty())
            {
                format!(" outside {}, which is left out", module.name())
            } else if wish.glob.is_none() && own().any(|module| !module.entries_of(&wish.name, true).is_empty()) {
                "; the compiler has inlined every call of it, so use --sample or trace its callers".to_owned()
            } else {
                let names = own().flat_map(|module| module.functions().map(|symbol| names::readable(&symbol.name)));
                let hint = Some(suggest(&wish.text, names)).filter(|hint| !hint.is_empty());
                hint.unwrap_or("; `rprofctl list PID` shows what there is".to_owned())
            };
            format!("there is no function `{}` to trace{why}", wish.text)
        };
        self.wishes.iter().map(|wish| (!wish.found).then(|| absence(wish))).collect()
    }
}
