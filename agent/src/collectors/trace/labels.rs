//! Describes functions and loops as spans. A description may need debug info, so it is made only when the code is first
//! reached, unless there has been time for it before any probe was in place.

use rprofd_code::{file_name, names};
use rprofd_proto::v1::{
    trace::{Span, span::Kind},
    trace_options::Label,
};
use rustc_hash::FxHashMap;

use super::plan::{Function, ItemId};
use crate::{
    parser::Module,
    time::{MILLISECOND, now},
};

/// The most time that goes into descriptions before the probes are in place.
const MAX_EARLY_NS: u64 = 500 * MILLISECOND;

pub struct Labels {
    wanted: Label,
    /// The descriptions that have been made and not yet taken.
    prepared: FxHashMap<ItemId, Span>,
    /// The time that [`Self::prepare`] may still take.
    early_ns: u64,
}

impl Labels {
    pub fn new(wanted: Label) -> Self {
        Self { wanted, prepared: FxHashMap::default(), early_ns: MAX_EARLY_NS }
    }

    /// Describes `functions` and their loops ahead of need, while time lasts. The overhead budget cannot be checked
    /// during a description, so each that is made later lets hot probes slow the target for that long.
    pub fn prepare(&mut self, module: &Module, functions: &[Function]) {
        let deadline = now() + self.early_ns;
        for function in functions.iter().take_while(|_| now() < deadline) {
            self.prepared.insert(function.item, of_function(module, function, self.wanted));
            self.prepare_loops(module, function);
        }
        self.early_ns = deadline.saturating_sub(now());
    }

    /// Makes [`Self::prepare`] do nothing from now on.
    pub fn stop_preparing(&mut self) {
        self.early_ns = 0;
    }

    fn prepare_loops(&mut self, module: &Module, function: &Function) {
        if !function.loops.is_empty() {
            self.prepared.extend((0..).map(|index| function.loop_item(index)).zip(of_loops(module, function)));
        }
    }

    /// The span of `item`, which is `function` or one of its loops.
    pub fn take(&mut self, module: &Module, function: &Function, item: ItemId) -> Span {
        if item != function.item && !self.prepared.contains_key(&item) {
            self.prepare_loops(module, function);
        }
        self.prepared.remove(&item).unwrap_or_else(|| of_function(module, function, self.wanted))
    }
}

/// The span of a function, with the details in its label that the user has asked for.
fn of_function(module: &Module, Function { symbol, .. }: &Function, wanted: Label) -> Span {
    let mut frame = module.frames(symbol, symbol.addresses.start).pop();
    let name = frame.as_mut().and_then(|frame| frame.name.take()).unwrap_or_else(|| names::readable(&symbol.name));
    let (file, line) = frame.and_then(|frame| Some((frame.file?, frame.line))).unwrap_or_default();
    let signature = (wanted.arguments || wanted.result).then(|| module.signature(symbol)).flatten();

    let mut label = match &signature {
        // A mangled C++ name includes the parameter types, so they need no debug info.
        _ if wanted.arguments && names::is_mangled(&symbol.name) && !names::is_rust(&symbol.name) => {
            names::readable_in_full(&symbol.name)
        }
        Some(signature) if wanted.arguments => format!("{name}({})", signature.parameters.join(", ")),
        _ => name.clone(),
    };
    if let Some(signature) = signature.filter(|_| wanted.result) {
        label = format!("{} {label}", signature.result);
    }
    match (wanted.file && !file.is_empty(), wanted.line && line != 0) {
        (true, true) => label += &format!(" [{}:{line}]", file_name(&file)),
        (true, false) => label += &format!(" [{}]", file_name(&file)),
        (false, true) => label += &format!(" [line {line}]"),
        (false, false) => {}
    }
    Span { kind: Kind::Function.into(), name, label, module: module.name().to_owned(), file, line, ..Span::default() }
}

/// The spans of a function's loops, in the order of [`Function::loops`]. The copies that a compiler makes of one loop get
/// one name, and so count as one. A loop that starts on the line of a loop around it is told apart by its offset.
fn of_loops(module: &Module, Function { symbol, loops, .. }: &Function) -> Vec<Span> {
    let (function, mut places) = (names::readable(&symbol.name), module.loop_lines(symbol, loops).into_iter());
    let mut spans: Vec<Span> = Vec::new();
    for this_loop in loops {
        let (file, lines) = places.next().flatten().unwrap_or_default();
        let offset = format!("+{:#x}", this_loop.header - symbol.addresses.start);
        let mut outer = std::iter::successors(this_loop.parent, |&index| loops[index as usize].parent)
            .map(|index| &spans[index as usize]);
        let location = if file.is_empty() {
            offset
        } else if outer.any(|outer| (&outer.file, outer.line) == (&file, lines.start)) {
            format!("{}:{} {offset}", file_name(&file), lines.start)
        } else {
            format!("{}:{}", file_name(&file), lines.start)
        };
        let name = format!("loop at {location} in {function}");
        let (kind, module) = (Kind::Loop.into(), module.name().to_owned());
        spans.push(Span {
            kind,
            label: name.clone(),
            name,
            module,
            file,
            line: lines.start,
            last_line: lines.end,
            ..Span::default()
        });
    }
    spans
}
