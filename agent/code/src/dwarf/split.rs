//! Loads the units that `-gsplit-dwarf` leaves outside the binary, from a package or one file each.

use std::{
    cell::{OnceCell, RefCell},
    collections::HashMap,
    path::PathBuf,
    rc::Rc,
    sync::Arc,
};

use gimli::{Dwarf, DwarfPackage, DwoId, LittleEndian, Reader as _};

use super::{Reader, load};
use crate::debug_files::DebugFiles;

type SplitUnit = Option<Arc<Dwarf<Reader>>>;

pub struct SplitUnits {
    files: Rc<DebugFiles>,
    package: OnceCell<Option<DwarfPackage<Reader>>>,
    loaded: RefCell<HashMap<DwoId, SplitUnit>>,
}

impl SplitUnits {
    pub fn new(files: Rc<DebugFiles>) -> Self {
        Self { files, package: OnceCell::new(), loaded: RefCell::default() }
    }

    /// The split unit `id`, which the compiler wrote to `name` in `folder`. Each unit is searched for only once.
    pub fn load(&self, parent: &Dwarf<Reader>, id: DwoId, folder: Option<Reader>, name: Option<Reader>) -> SplitUnit {
        let read = || {
            self.load_from_package(parent, id).or_else(|| self.load_from_dwo_file(parent, [folder, name])).map(Arc::new)
        };
        self.loaded.borrow_mut().entry(id).or_insert_with(read).clone()
    }

    fn load_from_package(&self, parent: &Dwarf<Reader>, id: DwoId) -> Option<Dwarf<Reader>> {
        let package = self.package.get_or_init(|| {
            let file = self.files.package()?;
            let empty = Reader::new(Rc::new([]), LittleEndian);
            self.files.ok_or_report(&file.path, DwarfPackage::load(|id| load(&file.elf, id, id.dwo_name()), empty))
        });
        package.as_ref()?.find_cu(id, parent).ok()?
    }

    fn load_from_dwo_file(&self, parent: &Dwarf<Reader>, path: [Option<Reader>; 2]) -> Option<Dwarf<Reader>> {
        let path: PathBuf =
            path.iter().flatten().filter_map(|part| Some(part.to_string_lossy().ok()?.into_owned())).collect();
        let file = self.files.split_unit(&path)?;
        let mut unit = self.files.ok_or_report(&file.path, Dwarf::load(|id| load(&file.elf, id, id.dwo_name())))?;
        unit.make_dwo(parent);
        Some(unit)
    }
}
