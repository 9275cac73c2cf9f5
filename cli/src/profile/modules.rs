//! The modules of a profile, and which of them lack the symbols that its report needs.

use std::collections::{BTreeMap, BTreeSet};

use rprofd_code::{build_id_text, names::entry_of_unnamed};
use rprofd_proto::v1::Warning;

use super::Profile;

/// A module is named in a warning if its functions with no symbol have at least this percentage of the CPU time.
const MIN_UNNAMED_PERCENT: f64 = 5.0;

/// Whether a frame's function has only an address or a word in brackets for a name.
pub fn is_unnamed(function: &str, module: &str) -> bool {
    function.starts_with('[') || entry_of_unnamed(function, module).is_some()
}

impl Profile {
    /// Whether a debug file could give any function of the report a name.
    pub fn has_functions_without_symbols(&self) -> bool {
        let sampled = self.samples.functions.iter().map(|function| (&function.name, &function.module));
        let candidates = self.analysis.candidates().map(|candidate| (&candidate.name, &candidate.module));
        sampled.chain(candidates).any(|(name, module)| entry_of_unnamed(name, module).is_some())
    }

    /// For each module, the percentage of the CPU time that is in its functions with no symbol.
    fn unnamed_shares(&self) -> BTreeMap<&str, f64> {
        let (samples, mut shares) = (&self.samples, BTreeMap::new());
        // Even a module with all its symbols has code in no function, such as its procedure linkage table.
        let named = samples.functions.iter().filter(|function| !is_unnamed(&function.name, &function.module));
        let have_symbols: BTreeSet<_> = named.map(|function| &function.module).collect();
        let total = samples.total() as f64;
        for (&(_, stack), weight) in &samples.weights {
            let function = samples.function(stack);
            if entry_of_unnamed(&function.name, &function.module).is_some() || !have_symbols.contains(&function.module)
            {
                *shares.entry(function.module.as_str()).or_default() += 100.0 * weight.count as f64 / total;
            }
        }
        if samples.weights.is_empty() {
            let curves = self.analysis.curves();
            let by_candidate: BTreeMap<_, _> = curves.iter().map(|curve| (curve.candidate.id, curve)).collect();
            for curve in
                by_candidate.into_values().filter(|curve| is_unnamed(&curve.candidate.name, &curve.candidate.module))
            {
                let share: &mut f64 = shares.entry(curve.candidate.module.as_str()).or_default();
                *share = if curve.candidate.inclusive { share.max(curve.cpu_share) } else { *share + curve.cpu_share };
            }
        }
        shares
    }

    /// A warning for each module whose missing debug file leaves much of the report without names.
    pub(super) fn missing_symbols_warnings(&self) -> Vec<Warning> {
        let warning = |(name, percent): (&str, f64)| {
            let module = self.modules.get(name).filter(|_| percent >= MIN_UNNAMED_PERCENT && !name.starts_with('['))?;
            let remedy = match build_id_text(&module.build_id).split_at_checked(2) {
                Some((head, tail)) => format!(
                    "its debug file .build-id/{head}/{tail}.debug is missing; give the file's folder to `rprofctl report \
                     --debug-dir`, or set DEBUGINFOD_URLS"
                ),
                None => "it has no build id by which to find a debug file, so record a build that is not stripped"
                    .to_owned(),
            };
            let message = format!(
                "{percent:.0}% of the CPU time is in functions of {} that have no symbols; {remedy}",
                module.path
            );
            Some(Warning::new("missing_symbols", message))
        };
        self.unnamed_shares().into_iter().filter_map(warning).collect()
    }
}
