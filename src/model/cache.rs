//! Converted weights on disk, in the layout that the back ends read, so that loading is one map.
//!
//! ```text
//! weights/<hash of the model's name>/source        that name
//!                                   /lock          held while anything here is written or removed
//!                                   /q4.v2.tiles   a section for each recipe, then the seal
//! ```
//!
//! A section starts on a page, and holds a matrix and then any f32 factors of its rows and columns.
//! The file has no table: the recipes give each section's place. The seal is a hash of the weights'
//! identity and of every byte before it, so a stale or damaged file is made again.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bytemuck::pod_collect_to_vec;
use bytes::Bytes;
use memmap2::Mmap;
use rayon::prelude::*;
use sha2::{Digest, Sha256};

use super::disk;
use super::files::Tensors;
use super::progress::Meter;
use super::recipe::{Made, Recipe, Scaling};
use crate::paths;
use crate::quant::{Feedback, Matrix, PAGE_BYTES, Quant, TILE_ROWS};

/// Raise its number when the same recipes come to make other bytes.
const ENDING: &str = ".v2.tiles";
const SOURCE: &str = "source";
const LOCK: &str = "lock";
const HUGE_PAGE_BYTES: usize = 1 << 21;
/// Bytes under one checksum.
const CHECKED_BYTES: usize = 1 << 22;
/// Weights converted between two reports of progress.
const BATCH_WEIGHTS: usize = 1 << 24;

/// The converted weights of one model, in all its quantisations.
pub struct Converted {
    /// The model's hub id or path.
    pub source: String,
    pub bytes: u64,
    folder: PathBuf,
}

impl Converted {
    pub fn remove(&self) -> Result<()> {
        fs::remove_dir_all(&self.folder)
            .with_context(|| format!("cannot remove {}", self.folder.display()))
    }
}

pub fn list() -> Result<Vec<Converted>> {
    let converted = |folder: PathBuf| {
        let (source, bytes) = (source_of(&folder)?, disk::size(weight_files(&folder)));
        (bytes > 0).then_some(Converted { source, bytes, folder })
    };
    Ok(disk::entries(&root()?).into_iter().filter_map(converted).collect())
}

pub(super) fn root() -> Result<PathBuf> {
    Ok(paths::cache_dir()?.join("weights"))
}

fn source_of(folder: &Path) -> Option<String> {
    fs::read_to_string(folder.join(SOURCE)).ok()
}

/// Whole ones and drafts, of any version.
fn weight_files(folder: &Path) -> impl Iterator<Item = PathBuf> {
    disk::entries(folder)
        .into_iter()
        .filter(|file| !file.ends_with(SOURCE) && !file.ends_with(LOCK))
}

/// Removes what nothing will load again: the drafts of killed runs, the files of other versions,
/// and those of a model that has been deleted. The caller holds the folder's lock.
fn remove_stale(folder: &Path) {
    // If its folder is gone too, the model may only be on a disk that is unplugged.
    let is_deleted = |path: PathBuf| {
        path.is_absolute() && !path.exists() && path.parent().is_some_and(Path::exists)
    };
    let orphaned = source_of(folder).map(PathBuf::from).is_some_and(is_deleted);
    for file in weight_files(folder) {
        if orphaned || !file.to_string_lossy().ends_with(ENDING) {
            _ = fs::remove_file(file);
        }
    }
}

/// One file of converted weights, which may not be there yet.
pub(super) struct Entry<'a> {
    /// Changes with the source files, the recipes and the layout.
    pub identity: String,
    source: &'a str,
    root: &'a Path,
    folder: PathBuf,
    path: PathBuf,
    recipes: &'a [Recipe],
}

impl<'a> Entry<'a> {
    /// `stamp` stands for the files that the recipes read.
    pub fn new(
        root: &'a Path,
        source: &'a str,
        quant: Quant,
        mut stamp: Sha256,
        recipes: &'a [Recipe],
    ) -> Self {
        stamp.update(ENDING);
        for Recipe { format, size, calibrated, .. } in recipes {
            stamp.update(format!("{format:?}{size:?}{calibrated}"));
        }
        let folder = root.join(paths::hex(&Sha256::digest(source)[..8]));
        let path = folder.join(format!("{quant}{ENDING}"));
        Self { identity: paths::hex(&stamp.finalize()), source, root, folder, path, recipes }
    }

    /// The length of the file, less its seal.
    pub fn bytes(&self) -> usize {
        self.recipes.iter().map(section_bytes).sum()
    }

    /// What each recipe makes, if the file is there and sound.
    pub fn open(&self) -> Option<Vec<Made>> {
        let mut rest = Bytes::from_owner(map(&File::open(&self.path).ok()?).ok()?);
        let (weights, seal) = rest.split_at_checked(self.bytes())?;
        if *seal != self.seal(weights) {
            return None;
        }
        let made = self.recipes.iter().map(|recipe| {
            let mut section = rest.split_to(section_bytes(recipe));
            let tiles = section.split_to(recipe.matrix_bytes());
            let mut factors =
                |count| pod_collect_to_vec(&section.split_to(size_of::<f32>() * count));
            let [_, rows, columns] = recipe.size;
            let scaling = || Scaling { rows: factors(rows), columns: factors(columns) };
            let matrix = Matrix::new(recipe.format, recipe.size, tiles).ok()?;
            Some(Made { matrix, scaling: recipe.calibrated.then(scaling) })
        });
        made.collect()
    }

    /// Makes the file with `fill`, unless another process does first, and opens it.
    pub fn make(
        &self,
        meter: &mut Meter,
        tensors: &Tensors,
        fill: impl FnOnce(&mut Writer) -> Result<()>,
    ) -> Result<Vec<Made>> {
        let _lock = disk::lock(&self.folder.join(LOCK), meter)?;
        let made = self.open();
        if made.is_none() {
            self.clear_room()?;
            let source = self.source.as_bytes();
            paths::write_atomically(&self.folder.join(SOURCE), |file| Ok(file.write_all(source)?))?;
            paths::write_atomically(&self.path, |file| {
                let mut writer = Writer { file, pending: Vec::new(), meter, tensors };
                fill(&mut writer)?;
                writer.file.write_all(&writer.pending)?;
                let seal = self.seal(&map(file)?);
                Ok(file.write_all(&seal)?)
            })?;
        }
        meter.reach(self.bytes() as u64)?;
        made.or_else(|| self.open())
            .with_context(|| format!("{} does not read back as written", self.path.display()))
    }

    /// Frees what is stale, of every model that is not being converted, and checks the free disk.
    fn clear_room(&self) -> Result<()> {
        _ = fs::remove_file(&self.path);
        remove_stale(&self.folder);
        for other in disk::entries(self.root).iter().filter(|&other| *other != self.folder) {
            if let Some(_lock) = disk::try_lock(&other.join(LOCK)) {
                remove_stale(other);
            }
        }
        disk::ensure_room(&self.folder, self.bytes() as u64)
    }

    /// A CRC runs as fast as memory, and pages in weights that the first token would wait for.
    fn seal(&self, weights: &[u8]) -> [u8; 32] {
        let sums: Vec<u32> = weights.par_chunks(CHECKED_BYTES).map(crc32fast::hash).collect();
        Sha256::new_with_prefix(&self.identity)
            .chain_update(bytemuck::cast_slice(&sums))
            .finalize()
            .into()
    }
}

pub(super) struct Writer<'a, 'w> {
    file: &'a mut File,
    /// What does not yet fill a huge page.
    pending: Vec<u8>,
    meter: &'a mut Meter<'w>,
    tensors: &'a Tensors,
}

impl Writer<'_, '_> {
    /// Appends the next recipe's section. It has a `scaling` if, and only if, it is calibrated.
    pub fn write(
        &mut self,
        recipe: &Recipe,
        scaling: Option<&Scaling>,
        feedback: Option<&Feedback>,
    ) -> Result<()> {
        let [experts, rows, columns] = recipe.size;
        let batch = (BATCH_WEIGHTS / columns).next_multiple_of(TILE_ROWS);
        for expert in 0..experts {
            for top in (0..rows).step_by(batch) {
                let tiles = recipe.tiles(expert, top..rows.min(top + batch), scaling, feedback);
                self.report()?;
                self.append(&tiles)?;
            }
        }
        let factors =
            scaling.iter().flat_map(|scaling| scaling.rows.iter().chain(&scaling.columns));
        let mut rest: Vec<u8> = factors.flat_map(|factor| factor.to_le_bytes()).collect();
        rest.resize(section_bytes(recipe) - recipe.matrix_bytes(), 0);
        self.tensors.release_pages();
        self.append(&rest)
    }

    /// Linux keeps a file in huge pages only where one write has covered them whole.
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.pending.extend_from_slice(bytes);
        let whole = self.pending.len() / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
        Ok(self.file.write_all(self.pending.drain(..whole).as_slice())?)
    }

    /// Says how much is written, and fails if the user has cancelled.
    pub fn report(&mut self) -> Result<()> {
        Ok(self.meter.reach(self.file.metadata()?.len() + self.pending.len() as u64)?)
    }
}

fn section_bytes(recipe: &Recipe) -> usize {
    let factors = if recipe.calibrated { recipe.size[1] + recipe.size[2] } else { 0 };
    (recipe.matrix_bytes() + size_of::<f32>() * factors).next_multiple_of(PAGE_BYTES)
}

fn map(file: &File) -> std::io::Result<Mmap> {
    // SAFETY: these files are only added to while they are drafts, and then only replaced whole.
    let map = unsafe { Mmap::map(file) }?;
    // Small pages cost a third of a second in faults for each gigabyte. It is only a hint.
    #[cfg(target_os = "linux")]
    let _ = map.advise(memmap2::Advice::HugePage);
    Ok(map)
}
