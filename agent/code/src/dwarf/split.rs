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

type Unit = Option<Arc<Dwarf<Reader>>>;

pub struct SplitUnits {
    files: Rc<DebugFiles>,
    package: OnceCell<Option<DwarfPackage<Reader>>>,
    loaded: RefCell<HashMap<DwoId, Unit>>,
}

impl SplitUnits {
    pub fn new(files: Rc<DebugFiles>) -> Self {
        Self { files, package: OnceCell::new(), loaded: RefCell::default() }
    }

    pub fn load(&self, parent: &Dwarf<Reader>, id: DwoId, folder: Option<Reader>, name: Option<Reader>) -> Unit {
        let read = || self.packaged(parent, id).or_else(|| self.loose(parent, [folder, name])).map(Arc::new);
        self.loaded.borrow_mut().entry(id).or_insert_with(read).clone()
    }

    fn packaged(&self, parent: &Dwarf<Reader>, id: DwoId) -> Option<Dwarf<Reader>> {
        let package = self.package.get_or_init(|| {
            let file = self.files.package()?;
            let empty = Reader::new(Rc::new([]), LittleEndian);
            self.files.check(&file.path, DwarfPackage::load(|id| load(&file.elf, id, id.dwo_name()), empty))
        });
        package.as_ref()?.find_cu(id, parent).ok()?
    }

    fn loose(&self, parent: &Dwarf<Reader>, path: [Option<Reader>; 2]) -> Option<Dwarf<Reader>> {
        let path: PathBuf =
            path.iter().flatten().filter_map(|part| Some(part.to_string_lossy().ok()?.into_owned())).collect();
        let file = self.files.split_unit(&path)?;
        let mut unit = self.files.check(&file.path, Dwarf::load(|id| load(&file.elf, id, id.dwo_name())))?;
        unit.make_dwo(parent);
        Some(unit)
    }
}
