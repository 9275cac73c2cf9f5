//! What is traced, and the probes that serve it.

use rprofd_code::{
    Symbol,
    trace_probes::{FunctionProbes, Loop, TraceEvent, TraceProbe},
};
use rustc_hash::FxHashMap;

use crate::parser::Module;

/// The index of a [`Unit`].
pub type UnitId = usize;

pub struct Function {
    pub module: u32,
    pub symbol: Symbol<'static>,
    pub loops: Vec<Loop>,
    pub tail_callees: Vec<u64>,
    /// Its end is seen by a return probe, and so only if its start was.
    pub has_return_probe: bool,
    /// Those of its loops follow, in their order.
    pub unit: UnitId,
}

impl Function {
    pub fn unit_of(&self, index: u32) -> UnitId {
        self.unit + 1 + index as usize
    }
}

/// What can be dropped by itself: a function, a loop, or a module's landings after unwinding.
#[derive(Default)]
pub struct Unit {
    pub function: Option<usize>,
    /// Zero until it has first been reached.
    pub span: u32,
    pub dropped: bool,
}

/// One probe. Its number is its index.
pub struct Station {
    pub module: u32,
    pub address: u64,
    pub on_return: bool,
    pub cheap: bool,
    /// In the order in which they apply, each with its function.
    pub waypoints: Vec<(Option<usize>, TraceProbe)>,
    /// It is needed as long as one of these is.
    pub units: Vec<UnitId>,
}

#[derive(Default)]
pub struct Plan {
    pub functions: Vec<Function>,
    pub units: Vec<Unit>,
    pub stations: Vec<Station>,
    by_place: FxHashMap<(u32, u64, bool), usize>,
}

impl Plan {
    fn add_waypoint(&mut self, module: u32, function: Option<usize>, waypoint: TraceProbe, units: Vec<UnitId>) {
        let TraceProbe { address, on_return, is_emulated: cheap, event: step, .. } = waypoint;
        let index = *self.by_place.entry((module, address, on_return)).or_insert_with(|| {
            self.stations.push(Station { module, address, on_return, cheap, waypoints: Vec::new(), units: Vec::new() });
            self.stations.len() - 1
        });
        let station = &mut self.stations[index];
        station.units.extend(units);
        // An exit ends calls by their frames, so one serves all the functions that share it.
        let is_same = |(_, known): &(_, TraceProbe)| (known.event, known.condition) == (step, waypoint.condition);
        if !(matches!(step, TraceEvent::Exit(_) | TraceEvent::UnknownTailCall) && station.waypoints.iter().any(is_same))
        {
            let place = station.waypoints.partition_point(|(_, known)| known.event <= step);
            station.waypoints.insert(place, (function, waypoint));
        }
    }

    pub fn add_function(
        &mut self,
        module: u32,
        symbol: Symbol,
        FunctionProbes { probes: waypoints, loops, tail_callees }: FunctionProbes,
    ) {
        let (index, unit) = (self.functions.len(), self.units.len());
        self.units.resize_with(unit + 1 + loops.len(), || Unit { function: Some(index), ..Unit::default() });
        let function = Function {
            module,
            symbol: Symbol { name: symbol.name.into_owned().into(), addresses: symbol.addresses },
            has_return_probe: waypoints.iter().any(|waypoint| waypoint.on_return),
            loops,
            tail_callees,
            unit,
        };
        for waypoint in waypoints {
            let units = waypoint.loops.iter().map(|&index| function.unit_of(index));
            let units = units.chain(waypoint.loops.is_empty().then_some(unit)).collect();
            self.add_waypoint(module, Some(index), waypoint, units);
        }
        self.functions.push(function);
    }

    pub fn add_landings(&mut self, number: u32, module: &Module) {
        let unit = self.units.len();
        self.units.push(Unit::default());
        module
            .nonlocal_exit_probes()
            .into_iter()
            .for_each(|waypoint| self.add_waypoint(number, None, waypoint, vec![unit]));
    }

    pub fn is_needed(&self, station: &Station) -> bool {
        station.units.iter().any(|&unit| !self.units[unit].dropped)
    }

    pub fn is_loop(&self, unit: UnitId) -> bool {
        self.units[unit].function.is_some_and(|index| self.functions[index].unit != unit)
    }

    /// The unit itself and, for a function, its loops.
    pub fn family(&self, unit: UnitId) -> std::ops::Range<UnitId> {
        let function =
            self.units[unit].function.map(|index| &self.functions[index]).filter(|function| function.unit == unit);
        unit..unit + 1 + function.map_or(0, |function| function.loops.len())
    }
}
