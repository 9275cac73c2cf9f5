//! IFUNC symbols, such as `strlen` in glibc. Such a symbol is the address of a resolver, which the dynamic loader calls
//! once to choose among several implementations. Calls of the function go straight to the chosen implementation.

use crate::{Module, Symbol, names};

impl Module {
    /// Every implementation that a resolver can choose, under the name of the IFUNC symbol.
    pub(crate) fn read_indirect_functions(&self) -> Vec<Symbol<'static>> {
        let implementations_of = |resolver: Symbol| {
            let name = resolver.name.to_string();
            let choices = self.body(&resolver).resolver_choices().unwrap_or_default().into_iter();
            let bounds = choices.filter_map(|entry| self.bounds_at(entry).filter(|bounds| bounds.start == entry));
            bounds.map(move |addresses| Symbol { name: name.clone().into(), addresses })
        };
        let mut all: Vec<_> = self.symbols().indirect_functions().flat_map(implementations_of).collect();
        all.sort_by_key(|symbol| (symbol.addresses.start, names::obscurity(&symbol.name)));
        all
    }

    /// Whether `pattern` names an IFUNC symbol whose implementations are not known, as when one lies in the vDSO.
    pub fn has_unresolved_indirect_function(&self, pattern: &names::Pattern) -> bool {
        let is_unresolved = |symbol: &Symbol| self.indirect_functions().iter().all(|known| known.name != symbol.name);
        self.symbols().indirect_functions().any(|symbol| pattern.is_exactly(&symbol.name) && is_unresolved(&symbol))
    }
}
