//! Function names as compilers write them, as people read them, and as people type them.
//!
//! A `raw` name is a linkage name: it is as the symbol table has it, mangled and with any suffixes.

use cpp_demangle::DemangleOptions;
use serde::{Deserialize, Serialize};

/// What compilers append to the name of a copy of a whole function.
const CLONE_SUFFIXES: [&str; 7] =
    [".isra.", ".constprop.", ".llvm.", ".lto_priv.", ".localalias", ".specialized.", ".__uniq."];
/// What compilers append to the name of a part that they split off from a function.
const SPLIT_PART_SUFFIXES: [&str; 2] = [COLD_SUFFIX, ".part."];
pub(crate) const COLD_SUFFIX: &str = ".cold";
/// What comes between a name and its version, as in `memcpy@@GLIBC_2.14`.
const VERSION_SEPARATOR: &str = "@";
/// What glibc puts before the name of a function for the calls from inside the library.
const INTERNAL_PREFIX: &str = "__GI_";
/// The bare name of the function that holds the body of a C++ lambda.
pub(crate) const CALL_OPERATOR: &str = "operator()";
const LAMBDA_PREFIX: &str = "{lambda at line ";
/// What compilers append to the name of an outlined OpenMP region. A region runs on other threads, so it keeps a name
/// of its own.
const OPENMP_SUFFIXES: [&str; 2] = ["._omp_fn.", ".omp_outlined"];
/// Longer names are shown as they are, since demangling can take far more room than the name.
const MAX_MANGLED_LEN: usize = 4096;

/// Cuts `raw` off where the first of `suffixes` occurs.
fn before_any<'a>(raw: &'a str, suffixes: &[&str]) -> &'a str {
    &raw[..suffixes.iter().filter_map(|suffix| raw.find(suffix)).min().unwrap_or(raw.len())]
}

/// The linkage name without its version and compiler suffixes, which is the same for all clones and split-off parts of
/// one function.
pub fn base_name(raw: &str) -> &str {
    // Go's names hold import paths, in which the separator of versions is an ordinary letter.
    let unversioned = if raw.contains('/') { raw } else { before_any(raw, &[VERSION_SEPARATOR]) };
    before_any(before_any(unversioned, &CLONE_SUFFIXES), &SPLIT_PART_SUFFIXES)
}

/// Orders the names of one function, with the one that a programmer would know first: `write` before `__write`, a name
/// before its outdated versions, and `open` before `open64`.
pub(crate) fn obscurity(raw: &str) -> (usize, bool, usize) {
    let name = base_name(raw);
    let underscores = if is_mangled(name) { 0 } else { name.len() - name.trim_start_matches('_').len() };
    (underscores, raw.contains(VERSION_SEPARATOR) && !raw.contains("@@"), name.len())
}

/// The name of a function that has no symbol, and starts at `entry` in `module`.
pub fn unnamed(module: &str, entry: u64) -> String {
    format!("{module}+{entry:#x}")
}

/// The entry of the function of `module` that has `name`, if that is the name of an [unnamed] function.
pub fn entry_of_unnamed(name: &str, module: &str) -> Option<u64> {
    u64::from_str_radix(name.strip_prefix(module)?.strip_prefix("+0x")?, 16).ok()
}

/// The name of a lambda inside its enclosing function.
pub fn lambda(line: u32) -> String {
    format!("{LAMBDA_PREFIX}{line}}}")
}

/// Whether `name`, which is not mangled, ends with the name of a lambda.
pub fn is_lambda(name: &str) -> bool {
    name.rsplit("::").next().is_some_and(|last| last.starts_with(LAMBDA_PREFIX))
}

/// Whether the mangled name `raw` may be that of a C++ lambda: it is a call operator of a local or unnamed type.
pub(crate) fn may_be_lambda(raw: &str) -> bool {
    (raw.starts_with("_ZZ") || raw.contains("Ul")) && (raw.contains("clE") || raw.contains("clI"))
}

/// Whether `raw` names a part that the compiler split off from a function, such as its cold paths.
pub fn is_split_part(raw: &str) -> bool {
    SPLIT_PART_SUFFIXES.iter().any(|suffix| raw.contains(suffix))
}

/// Whether calls start at the symbol `raw`: it is neither a split-off part nor an OpenMP region.
pub fn is_entry(raw: &str) -> bool {
    !SPLIT_PART_SUFFIXES.iter().chain(&OPENMP_SUFFIXES).any(|suffix| raw.contains(suffix))
}

pub fn is_mangled(raw: &str) -> bool {
    raw.starts_with("_Z") || raw.starts_with("_R")
}

/// Whether `raw` is a mangled Rust name. Rust's legacy mangling is that of C++ with a hash at the end.
pub fn is_rust(raw: &str) -> bool {
    let hashed = || base_name(raw).rsplit_once("17h").is_some_and(|(_, hash)| hash.len() == 17 && hash.ends_with('E'));
    raw.starts_with("_R") || (raw.starts_with("_ZN") && hashed())
}

fn demangle(raw: &str, in_full: bool) -> String {
    let name = base_name(raw.strip_prefix(INTERNAL_PREFIX).unwrap_or(raw));
    let (function, region) = name.split_at(before_any(name, &OPENMP_SUFFIXES).len());
    let demangled = if function.len() > MAX_MANGLED_LEN || !is_mangled(function) {
        None
    } else if is_rust(function) {
        rustc_demangle::try_demangle(function)
            .ok()
            .map(|name| if in_full { format!("{name}") } else { format!("{name:#}") })
    } else {
        let options = DemangleOptions::new().no_return_type().hide_expression_literal_types();
        let options = if in_full { options } else { options.no_params() };
        cpp_demangle::Symbol::new(function).ok().and_then(|symbol| symbol.demangle_with_options(&options).ok())
    };
    demangled.map_or_else(|| name.to_owned(), |function| function.replace("(anonymous namespace)::", "") + region)
}

/// Demangles `raw`, and leaves out the parameters of C++ and the hash of Rust.
pub fn readable(raw: &str) -> String {
    demangle(raw, false)
}

/// Demangles `raw`, and keeps the parameters or hash that tell it from other functions of the same readable name.
pub fn readable_in_full(raw: &str) -> String {
    demangle(raw, true)
}

/// Leaves out everything between angle brackets that follow a name.
fn without_type_arguments(name: &str) -> String {
    let mut depth = 0usize;
    let mut kept = String::new();
    for letter in name.chars() {
        match letter {
            '<' if depth > 0 || !kept.is_empty() => depth += 1,
            '>' if depth > 0 => depth -= 1,
            _ if depth == 0 => kept.push(letter),
            _ => {}
        }
    }
    kept.trim_end_matches("::").to_owned()
}

/// A function's name as the user gave it: mangled or not, with or without its scope, type arguments and parameters.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Pattern {
    text: String,
    /// The last plain word, which every matching name contains even while it is mangled.
    word: String,
}

impl Pattern {
    pub fn new(text: &str) -> Self {
        let text = text.replace("(anonymous namespace)::", "");
        let name = without_type_arguments(
            text.split_once('(').filter(|(name, _)| !name.ends_with('.')).map_or(&text, |(name, _)| name),
        );
        let name = name.split("operator").next().unwrap_or_default();
        let mut words = name.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
        let word = words.rfind(|word| !word.is_empty() && text.contains(word)).unwrap_or_default().to_owned();
        Self { text: text.replace(' ', ""), word }
    }

    /// A word that every matching linkage name contains.
    pub fn word(&self) -> &str {
        &self.word
    }

    /// Whether the pattern ends with the name of a lambda.
    pub fn is_lambda(&self) -> bool {
        self.text.rsplit("::").next().is_some_and(|last| last.starts_with(&LAMBDA_PREFIX.replace(' ', "")))
    }

    /// Whether the pattern ends with type arguments.
    pub fn has_arguments(&self) -> bool {
        self.text.ends_with('>')
    }

    /// Whether the pattern names `raw` with nothing left out but parameters.
    pub fn is_exactly(&self, raw: &str) -> bool {
        raw == self.text || readable(raw).replace(' ', "") == self.text
    }

    /// Whether `name` is the pattern, or the pattern with a scope in front of it.
    fn is_suffix_of(&self, name: &str) -> bool {
        name.replace(' ', "")
            .strip_suffix(&self.text)
            .is_some_and(|scope| scope.is_empty() || scope.ends_with([':', '.', '/']))
    }

    /// Whether the pattern names the instance of the generic Rust function `raw` that has these type `arguments`.
    pub fn matches_instance(&self, raw: &str, arguments: Option<&str>) -> bool {
        raw.contains(&self.word) && arguments.is_some_and(|arguments| self.is_suffix_of(&(readable(raw) + arguments)))
    }

    /// Whether the pattern names `raw`, in any of the forms in which a user might write that name.
    pub fn matches(&self, raw: &str) -> bool {
        if !raw.contains(&self.word) {
            return false;
        }
        let name = readable(raw);
        let function = before_any(&name, &OPENMP_SUFFIXES);
        [raw, base_name(raw), &name, function, &without_type_arguments(function), &readable_in_full(raw)]
            .into_iter()
            .any(|name| self.is_suffix_of(name))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const TEMPLATE: &str = "_ZN3app4workILb1EEEvm.isra.0";

    #[test]
    fn names_read_as_in_the_source() {
        assert_eq!(readable(TEMPLATE), "app::work<true>");
        assert_eq!(readable_in_full(TEMPLATE), "app::work<true>(unsigned long)");
        assert_eq!(readable("_ZN4demo5parse17h0123456789abcdefE.llvm.77"), "demo::parse");
        assert_eq!(readable("_Z5solvev._omp_fn.0"), "solve._omp_fn.0");
        assert_eq!(readable("main.(*Pool).run"), "main.(*Pool).run");
        assert_eq!(readable("__GI___assert_fail"), "__assert_fail");
        assert_eq!(readable("pthread_cond_wait@@GLIBC_2.3.2"), "pthread_cond_wait");
    }

    #[test]
    fn the_public_name_of_a_function_comes_first() {
        let aliases = ["__GI___libc_free", "cfree@GLIBC_2.2.5", "__libc_free", "free64", "free"];
        assert_eq!(aliases.into_iter().min_by_key(|name| obscurity(name)), Some("free"));
        assert!(Pattern::new("cfree@GLIBC_2.2.5").matches(aliases[1]) && Pattern::new(aliases[0]).matches(aliases[0]));
    }

    #[test]
    fn a_pattern_may_leave_out_scope_and_arguments_but_no_part_of_a_word() {
        for text in ["work", "app::work", "work<true>", "app::work<true>(unsigned long)", "_ZN3app4workILb1EEEvm"] {
            assert!(Pattern::new(text).matches(TEMPLATE), "{text}");
        }
        for text in ["ork", "work<false>", "app", "lib::work"] {
            assert!(!Pattern::new(text).matches(TEMPLATE), "{text}");
        }
        assert!(Pattern::new("(*Pool).run").matches("main.(*Pool).run"));
        assert!(Pattern::new("solve").matches("_Z5solvev._omp_fn.0"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), ..Default::default() })]

        #[test]
        fn any_name_matches_itself(raw in "(_Z|_R|_ZN)?[a-zA-Z0-9_.<>:é]{1,40}") {
            prop_assert!(Pattern::new(&raw).matches(&raw));
        }
    }
}
