//! Knowledge of the processor stays in `arch` modules, so that a port to another processor changes only those.

use proc_macro2::{Ident, TokenStream, TokenTree};
use syn::visit::{self, Visit};

use super::sources::{ModulePath, SourceFile};

/// The instruction decoder, and the layout of the registers under ptrace.
const ARCH_NAMES: [&str; 2] = ["iced_x86", "user_regs_struct"];
/// Syscalls of x86-64 that newer architectures such as aarch64 lack, and for which libc has no constant there.
const LEGACY_SYSCALLS: &str = "access alarm arch_prctl chmod chown creat dup2 epoll_create epoll_wait eventfd fork \
    getdents getpgrp inotify_init lchown link lstat mkdir mknod modify_ldt open pause pipe poll readlink rename rmdir \
    select signalfd stat symlink time unlink uprobe uretprobe utime utimes vfork";

/// Returns a message for each name in `file` that belongs in an `arch` module.
pub fn check(file: &SourceFile) -> Vec<String> {
    let mut checker = Checker { file, module: file.module.clone(), violations: Vec::new() };
    checker.visit_file(&file.syntax);
    checker.violations
}

struct Checker<'a> {
    file: &'a SourceFile,
    /// The module that is being visited.
    module: ModulePath,
    violations: Vec<String>,
}

impl Checker<'_> {
    /// The modules in which `name` may appear, or `None` if it may appear anywhere.
    fn allowed_modules(name: &str) -> Option<&'static [&'static str]> {
        // Syscalls are in lower case, unlike capabilities such as `SYS_ADMIN`.
        match name.strip_prefix("SYS_").filter(|rest| rest.contains(char::is_lowercase)) {
            Some(syscall) if LEGACY_SYSCALLS.split_whitespace().any(|legacy| legacy == syscall) => Some(&["arch"]),
            Some(_) => Some(&["arch", "sys"]),
            None if ARCH_NAMES.contains(&name) => Some(&["arch"]),
            None => None,
        }
    }

    /// Checks the arguments of a macro, which `syn` leaves as tokens.
    fn check_tokens(&mut self, tokens: TokenStream) {
        for token in tokens {
            match token {
                TokenTree::Group(group) => self.check_tokens(group.stream()),
                TokenTree::Ident(name) => self.visit_ident(&name),
                _ => {}
            }
        }
    }
}

impl Visit<'_> for Checker<'_> {
    fn visit_ident(&mut self, name: &Ident) {
        let Some(allowed) = Self::allowed_modules(&name.to_string()) else { return };
        if !self.module.iter().any(|module| allowed.contains(&module.as_str())) {
            let (path, line) = (self.file.path.display(), name.span().start().line);
            self.violations.push(format!("{path}:{line}: `{name}` belongs in a module `{}`", allowed.join("` or `")));
        }
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        self.module.push(item.ident.to_string());
        visit::visit_item_mod(self, item);
        self.module.pop();
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.check_tokens(call.tokens.clone());
        visit::visit_macro(self, call);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn violations(path: &str, text: &str) -> Vec<String> {
        check(&SourceFile::parse(path.as_ref(), text).unwrap())
    }

    #[test]
    fn the_decoder_the_registers_and_legacy_syscalls_are_only_for_arch() {
        for text in [
            "use iced_x86::Instruction;",
            "fn f(_: libc::user_regs_struct) {}",
            "fn f(call: i64) -> bool { matches!(call, libc::SYS_epoll_wait) }",
        ] {
            let paths =
                ["agent/src/arch.rs", "agent/src/arch/x86_64/mod.rs", "agent/src/sys/mod.rs", "agent/src/search.rs"];
            assert_eq!(paths.map(|path| violations(path, text).len()), [0, 0, 1, 1], "{text}");
        }
    }

    #[test]
    fn portable_syscalls_are_for_sys_too() {
        let text = "\nconst CALL: i64 = libc::SYS_bpf;";
        assert!(violations("agent/src/sys/bpf.rs", text).is_empty());
        assert_eq!(violations("src/main.rs", text), ["src/main.rs:2: `SYS_bpf` belongs in a module `arch` or `sys`"]);
    }

    #[test]
    fn comments_capabilities_and_inline_arch_modules_are_allowed() {
        let text = "/// Not `iced_x86`.\nconst ADMIN: Set = Set::SYS_ADMIN; mod arch { use iced_x86::Code; }";
        assert!(violations("src/main.rs", text).is_empty());
    }
}
