//! Finds the functions to trace in each module, from the user's names and globs.

use std::{collections::BTreeMap, path::Path, rc::Rc};

use globset::{Glob, GlobMatcher, GlobSet};
use rprofd_code::{Source, Symbol, names, names::Pattern, system_code};
use rprofd_proto::v1::TraceOptions;

use crate::{
    collector::MAX_LISTED,
    error::{Error, Result},
    parser::Module,
    probes::spec::{MAX_LEN, suggest},
    target::ModuleCache,
};

/// The value of one `--trace` flag. C++ names can contain `*` and `[`, so the text is tried both as a name and as a glob.
struct FunctionPattern {
    text: String,
    name: Pattern,
    glob: Option<GlobMatcher>,
    /// Whether the pattern has matched a function in any module so far.
    is_found: bool,
}

impl FunctionPattern {
    fn new(text: &str) -> Result<Self> {
        let text = text.trim();
        if !(1..=MAX_LEN).contains(&text.len()) {
            return Err(Error::Invalid(format!("a function to trace has a name of 1 to {MAX_LEN} bytes")));
        }
        let glob = match text.contains(['*', '?', '[', '{']).then(|| Glob::new(text)) {
            Some(Err(error)) if !text.contains("[]") => return Err(Error::Invalid(error.to_string())),
            glob => glob.and_then(Result::ok).map(|glob| glob.compile_matcher()),
        };
        Ok(Self { text: text.to_owned(), name: Pattern::new(text), glob, is_found: false })
    }

    /// Whether the pattern leaves out system and third-party code, as one that starts with `*` does.
    fn is_for_program_code(&self) -> bool {
        self.text.starts_with('*')
    }

    /// Returns a test of whether the pattern is a glob that matches a linkage name.
    fn glob_test(&self) -> impl Fn(&str) -> bool {
        // Demangling is slow, so names are first filtered by the glob's plain words, which a mangled name contains too.
        // The word `operator` is an exception: mangling replaces it with a code.
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "_*?".contains(letter);
        let has_plain_words = self.text.chars().all(is_plain) && !self.text.contains("oper");
        let words: Vec<&str> = self.text.split(['*', '?']).filter(|word| has_plain_words && word.len() > 3).collect();
        move |raw| {
            self.glob.as_ref().filter(|_| words.iter().all(|word| raw.contains(word))).is_some_and(|glob| {
                let name = names::readable(raw);
                let scope = name.split('<').next().and_then(|plain| plain.rfind("::")).map_or(0, |end| end + 2);
                glob.is_match(&name)
                    || glob.is_match(&name[scope..])
                    || (self.text.starts_with('_') && glob.is_match(raw))
            })
        }
    }

    /// The functions of `module` that match.
    fn matches<'a>(&self, module: &'a Module) -> Vec<Symbol<'a>> {
        let only_program_code = self.is_for_program_code();
        if only_program_code && system_code::is_system_library(module.name()) {
            return Vec::new();
        }
        let mut found = if only_program_code { Vec::new() } else { module.functions_named(&self.name) };
        if self.glob.is_some() {
            let is_named = self.glob_test();
            found.extend(module.functions().filter(|symbol| {
                is_named(&symbol.name)
                    && !(only_program_code && module.origins().is_system_or_third_party(&symbol.name, None))
            }));
        }
        found.retain(|symbol| !names::is_split_part(&symbol.name));
        found
    }

    /// Whether the pattern names a function that has been inlined somewhere in `module`.
    fn matches_inlined(&self, module: &Module) -> bool {
        match self.glob {
            Some(_) => module.inlined_functions().iter().map(String::as_str).any(self.glob_test()),
            None => !module.entries_of(&self.name, true).is_empty(),
        }
    }
}

/// Why a pattern has matched no function.
pub struct Mismatch {
    pub reason: String,
    /// Whether the pattern is a glob that nothing known matches, so that it may be meant for a library to come.
    pub may_match_later: bool,
}

pub struct Selection {
    patterns: Vec<FunctionPattern>,
    /// The modules in which nothing is traced.
    excluded: GlobSet,
}

impl Selection {
    pub fn new(options: &TraceOptions) -> Result<Self> {
        if !(1..=MAX_LISTED).contains(&options.functions.len()) || options.exclude_modules.len() > MAX_LISTED {
            return Err(Error::Invalid(format!("give from 1 to {MAX_LISTED} globs to trace, and as many to exclude")));
        }
        let globs = options.exclude_modules.iter().map(|glob| Glob::new(glob.trim())).collect::<Result<Vec<_>, _>>();
        Ok(Self {
            patterns: options.functions.iter().map(|text| FunctionPattern::new(text)).collect::<Result<_>>()?,
            excluded: globs.and_then(GlobSet::new).map_err(|error| Error::Invalid(error.to_string()))?,
        })
    }

    /// Whether nothing in `module` is to be traced. An exclusion may match the module's whole path, or any tail of it.
    fn excludes(&self, module: &Module) -> bool {
        let path = module.path();
        let mut tails = path.ancestors().filter_map(|head| path.strip_prefix(head).ok());
        let is_excluded = |tail: &Path| self.excluded.is_match(tail);
        matches!(module.source(), Source::Memory(_))
            || module.name().contains("rprofd-helper")
            || tails.any(is_excluded)
            || is_excluded(module.name().as_ref())
    }

    /// Returns the functions to trace in `module`, in order of address and each address once, and notes which patterns
    /// have matched.
    pub fn functions<'a>(&mut self, module: &'a Module) -> Vec<Symbol<'a>> {
        if self.excludes(module) {
            return Vec::new();
        }
        let mut all = BTreeMap::new();
        for pattern in &mut self.patterns {
            let found = pattern.matches(module);
            pattern.is_found |= !found.is_empty();
            all.extend(found.into_iter().map(|symbol| (symbol.addresses.start, symbol)));
        }
        all.into_values().collect()
    }

    /// The addresses of the functions that the first pattern matches.
    pub fn addresses_of_first_pattern(&self, module: &Module) -> Vec<u64> {
        self.patterns[0].matches(module).iter().map(|symbol| symbol.addresses.start).collect()
    }

    /// For each pattern, why it has matched nothing, or `None` if it has matched.
    pub fn mismatches(&self, cache: &ModuleCache) -> Vec<Option<Mismatch>> {
        self.patterns.iter().map(|pattern| (!pattern.is_found).then(|| self.mismatch(pattern, cache))).collect()
    }

    fn mismatch(&self, pattern: &FunctionPattern, cache: &ModuleCache) -> Mismatch {
        let (text, modules) = (&pattern.text, || cache.iter().map(|(_, module)| module));
        let program_modules = || modules().filter(|module| !system_code::is_system_library(module.name()));
        let is_named = pattern.glob_test();
        let system_function = |module: &Rc<Module>| {
            let symbol = module.functions().find(|symbol| is_named(&symbol.name))?;
            Some((names::readable(&symbol.name), module.name().to_owned()))
        };
        let reason = if let Some(module) =
            modules().find(|module| self.excludes(module) && !pattern.matches(module).is_empty())
        {
            format!("there is no function `{text}` to trace outside {}, which is left out", module.name())
        } else if program_modules().any(|module| pattern.matches_inlined(module)) {
            format!(
                "`{text}` exists only inlined: the compiler has inlined every call of it, so use --sample or trace its callers"
            )
        } else if let Some((name, module)) =
            pattern.is_for_program_code().then(|| modules().find_map(system_function)).flatten()
        {
            format!(
                "`{text}` matches only system or third-party code, such as `{name}` in {module}, which a glob that begins \
                 with `*` leaves out; give the name, or begin the glob with `?`"
            )
        } else if modules().any(|module| module.has_unresolved_indirect_function(&pattern.name)) {
            format!("`{text}` cannot be traced: the dynamic loader chooses its code, which may lie in the vDSO")
        } else {
            let names =
                program_modules().flat_map(|module| module.functions().map(|symbol| names::readable(&symbol.name)));
            let hint = Some(suggest(text, names)).filter(|hint| !hint.is_empty());
            let hint = hint.unwrap_or("; `rprofctl list PID` shows what there is".to_owned());
            let reason = format!("there is no function `{text}` to trace{hint}");
            return Mismatch { reason, may_match_later: pattern.glob.is_some() };
        };
        Mismatch { reason, may_match_later: false }
    }
}
