//! Tells system libraries and third-party packages from a program's own code, which is the default scope.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use crate::{elf::Elf, names};

/// Language runtimes, allocators and MPI, by file name up to the first dot.
const SYSTEM_LIBRARIES: [&str; 27] = [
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
/// More system libraries, by the start of the file name. They include OpenCL, Kokkos and rprofd's own helper.
const SYSTEM_LIBRARY_PREFIXES: [&str; 17] = [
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
const SYSTEM_SOURCE_PREFIXES: [&str; 6] =
    ["/usr/include/", "/usr/local/include/", "/usr/lib/", "/usr/local/go/", "/rustc/", "/rust/deps/"];
/// Folders of toolchains and package managers, which may occur anywhere in a path.
const THIRD_PARTY_SOURCE_FOLDERS: [&str; 8] = [
    "/include/c++/",
    "/lib/gcc/",
    "/lib/clang/",
    "/lib/rustlib/",
    "/registry/src/",
    "/git/checkouts/",
    "/pkg/mod/",
    "/vendor/",
];
const STANDARD_CRATES: [&str; 6] = ["std", "core", "alloc", "hashbrown", "compiler_builtins", "__rustc"];
const STANDARD_GO_PACKAGES: [&str; 44] = [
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

/// Whether the module called `file_name` is a system library, such as libc or libstdc++.
pub fn is_system_library(file_name: &str) -> bool {
    SYSTEM_LIBRARIES.contains(&file_name.split('.').next().unwrap_or_default())
        || SYSTEM_LIBRARY_PREFIXES.iter().any(|prefix| file_name.starts_with(prefix))
}

fn is_system_or_third_party_source(path: &str) -> bool {
    SYSTEM_SOURCE_PREFIXES.iter().any(|prefix| path.starts_with(prefix))
        || THIRD_PARTY_SOURCE_FOLDERS.iter().any(|part| path.contains(part))
}

/// What one module reveals about where its code came from.
#[derive(Default, Deserialize, Serialize)]
pub struct Origins {
    is_go: bool,
    /// The Rust crates that came from a registry. Their paths are in the panic messages, so no debug info is needed.
    registry_crates: HashSet<String>,
}

impl Origins {
    pub(crate) fn read(elf: &Elf, is_go: bool, is_rust: bool) -> Self {
        const REGISTRY: &str = "/registry/src/";
        let constants = if is_rust { elf.section_data(".rodata").unwrap_or_default() } else { Vec::new() };
        let crates = memchr::memmem::find_iter(&constants, REGISTRY).filter_map(|at| {
            let folder = constants[at + REGISTRY.len()..].split(|&byte| byte == b'/').nth(1)?;
            let (name, _version) = str::from_utf8(folder).ok()?.split_once('.')?.0.rsplit_once('-')?;
            Some(name.replace('-', "_"))
        });
        Self { is_go, registry_crates: crates.collect() }
    }

    /// Whether a function comes from a standard library or a third-party package, rather than from the program itself.
    /// `file` is the function's source file, if that is known.
    pub fn is_system_or_third_party(&self, linkage_name: &str, file: Option<&str>) -> bool {
        if file.is_some_and(is_system_or_third_party_source) {
            return true;
        }
        if self.is_go {
            // The runtime's assembly routines have no package at all.
            return linkage_name
                .split_once(['.', '/', ':'])
                .is_none_or(|(package, _)| STANDARD_GO_PACKAGES.contains(&package));
        }
        if names::is_rust(linkage_name) {
            return file.is_none() && self.is_from_third_party_crates(&names::readable(linkage_name));
        }
        if names::is_mangled(linkage_name) {
            let name = names::readable(linkage_name);
            return name.starts_with("std::") || name.starts_with("__");
        }
        // C reserves names with two leading underscores for the system, but Fortran's module procedures use them.
        linkage_name == "_start" || (linkage_name.starts_with("__") && !linkage_name.contains("_MOD_"))
    }

    /// Whether the demangled Rust `name` belongs to the standard library or to crates from a registry.
    /// `<Type as Trait>::method` is the program's own if either the type or the trait is.
    fn is_from_third_party_crates(&self, name: &str) -> bool {
        let first_crate =
            |path: &str| Some(path.split_once("::")?.0.rsplit([' ', '<', '&', '[', '(']).next()?.to_owned());
        let mut crates = name.split(" as ").take(2).filter_map(first_crate).filter(|name| !name.ends_with('>'));
        crates.all(|name| STANDARD_CRATES.contains(&name.as_str()) || self.registry_crates.contains(&name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trait_method_is_third_party_only_if_type_and_trait_both_are() {
        let origins = Origins { is_go: false, registry_crates: HashSet::from(["tokio".to_owned()]) };
        for name in
            ["tokio::runtime::park", "<&alloc::vec::Vec<T> as core::fmt::Debug>::fmt", "<T as core::any::Any>::type_id"]
        {
            assert!(origins.is_from_third_party_crates(name), "{name}");
        }
        for name in ["app::parse", "<app::Job as core::future::Future>::poll", "<u32 as app::Encode>::encode"] {
            assert!(!origins.is_from_third_party_crates(name), "{name}");
        }
    }

    #[test]
    fn libraries_are_told_by_their_whole_name() {
        assert!(is_system_library("libc.so.6") && is_system_library("ld-linux-x86-64.so.2"));
        assert!(!is_system_library("libcrypto.so.3") && !is_system_library("libmine.so"));
    }
}
