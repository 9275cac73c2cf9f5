//! Tells standard libraries and third-party packages from a program's own code, for the default scope.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use crate::{elf::Elf, names};

/// Language runtimes, allocators, MPI and Kokkos, by file name up to the first dot.
const LIBRARIES: [&str; 27] = [
    "[vdso]",
    "libc",
    "libm",
    "libmvec",
    "libdl",
    "librt",
    "libpthread",
    "libresolv",
    "libutil",
    "libstdc++",
    "libc++",
    "libc++abi",
    "libgcc_s",
    "libunwind",
    "libatomic",
    "libgomp",
    "libomp",
    "libiomp5",
    "libgfortran",
    "libquadmath",
    "libjemalloc",
    "libmimalloc",
    "libmpich",
    "libpmix",
    "libhwloc",
    "libfabric",
    "libasan",
];
const LIBRARY_PREFIXES: [&str; 17] = [
    "libOpenCL",
    "libpocl",
    "rprofd-helper",
    "libkokkoscore",
    "libtrilinos_kokkoscore",
    "memfd:rprofd-helper",
    "ld-",
    "libc-",
    "libnss_",
    "libstd-",
    "libtcmalloc",
    "libmpi",
    "libopen-",
    "mca_",
    "libmca_",
    "libucp",
    "libevent_",
];
const SOURCE_PREFIXES: [&str; 6] =
    ["/usr/include/", "/usr/local/include/", "/usr/lib/", "/usr/local/go/", "/rustc/", "/rust/deps/"];
const SOURCE_PARTS: [&str; 8] = [
    "/include/c++/",
    "/lib/gcc/",
    "/lib/clang/",
    "/lib/rustlib/",
    "/registry/src/",
    "/git/checkouts/",
    "/pkg/mod/",
    "/vendor/",
];
const CRATES: [&str; 6] = ["std", "core", "alloc", "hashbrown", "compiler_builtins", "__rustc"];
const GO_PACKAGES: [&str; 44] = [
    "archive",
    "bufio",
    "bytes",
    "cmp",
    "compress",
    "container",
    "context",
    "crypto",
    "database",
    "encoding",
    "errors",
    "flag",
    "fmt",
    "go",
    "hash",
    "html",
    "image",
    "index",
    "internal",
    "io",
    "iter",
    "log",
    "maps",
    "math",
    "mime",
    "net",
    "os",
    "path",
    "reflect",
    "regexp",
    "runtime",
    "slices",
    "sort",
    "strconv",
    "strings",
    "sync",
    "syscall",
    "testing",
    "text",
    "time",
    "type",
    "unicode",
    "unique",
    "vendor",
];

pub fn is_library(file_name: &str) -> bool {
    LIBRARIES.contains(&file_name.split('.').next().unwrap_or_default())
        || LIBRARY_PREFIXES.iter().any(|prefix| file_name.starts_with(prefix))
}

fn is_source(path: &str) -> bool {
    SOURCE_PREFIXES.iter().any(|prefix| path.starts_with(prefix)) || SOURCE_PARTS.iter().any(|part| path.contains(part))
}

/// What one module reveals about where its code came from.
#[derive(Default, Deserialize, Serialize)]
pub struct Origins {
    go: bool,
    /// Crates from a registry. Their paths are in the panic messages, so no debug info is needed.
    crates: HashSet<String>,
}

impl Origins {
    pub(crate) fn read(elf: &Elf, go: bool, rust: bool) -> Self {
        const REGISTRY: &str = "/registry/src/";
        let constants = if rust { elf.data(".rodata").unwrap_or_default() } else { Vec::new() };
        let crates = memchr::memmem::find_iter(&constants, REGISTRY).filter_map(|at| {
            let folder = constants[at + REGISTRY.len()..].split(|&byte| byte == b'/').nth(1)?;
            let (name, _version) = str::from_utf8(folder).ok()?.split_once('.')?.0.rsplit_once('-')?;
            Some(name.replace('-', "_"))
        });
        Self { go, crates: crates.collect() }
    }

    /// Whether the function `raw`, at a line of `file` if that is known, is someone else's.
    pub fn is_foreign(&self, raw: &str, file: Option<&str>) -> bool {
        if file.is_some_and(is_source) {
            return true;
        }
        if self.go {
            // The runtime's assembly routines have no package at all.
            return raw.split_once(['.', '/', ':']).is_none_or(|(package, _)| GO_PACKAGES.contains(&package));
        }
        if names::is_rust(raw) {
            return file.is_none() && self.is_foreign_rust(&names::readable(raw));
        }
        if names::is_mangled(raw) {
            let name = names::readable(raw);
            return name.starts_with("std::") || name.starts_with("__");
        }
        // Reserved for the implementation, except for Fortran's module procedures.
        raw == "_start" || (raw.starts_with("__") && !raw.contains("_MOD_"))
    }

    /// `<Type as Trait>::method` is the program's own if either the type or the trait is.
    fn is_foreign_rust(&self, name: &str) -> bool {
        let first_crate =
            |path: &str| Some(path.split_once("::")?.0.rsplit([' ', '<', '&', '[', '(']).next()?.to_owned());
        let mut crates = name.split(" as ").take(2).filter_map(first_crate).filter(|name| !name.ends_with('>'));
        crates.all(|name| CRATES.contains(&name.as_str()) || self.crates.contains(&name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trait_method_is_foreign_only_if_type_and_trait_both_are() {
        let origins = Origins { go: false, crates: HashSet::from(["tokio".to_owned()]) };
        for name in
            ["tokio::runtime::park", "<&alloc::vec::Vec<T> as core::fmt::Debug>::fmt", "<T as core::any::Any>::type_id"]
        {
            assert!(origins.is_foreign_rust(name), "{name}");
        }
        for name in ["app::parse", "<app::Job as core::future::Future>::poll", "<u32 as app::Encode>::encode"] {
            assert!(!origins.is_foreign_rust(name), "{name}");
        }
    }

    #[test]
    fn libraries_are_told_by_their_whole_name() {
        assert!(is_library("libc.so.6") && is_library("ld-linux-x86-64.so.2"));
        assert!(!is_library("libcrypto.so.3") && !is_library("libmine.so"));
    }
}
