//! Converted weights on disk, in the layout that the back ends read, so that loading is one map.
//!
//! ```text
//! weights/<hash of the model's name>/source      that name
//!                                   /q4.tiles    a section for each recipe, then the seal
//! ```
//!
//! A section starts on a page, and holds a matrix and then any f32 factors of its rows and columns.
//! The file has no table: the recipes give each section's place. The seal is a hash of the weights'
//! identity and of samples from all through the file, so a stale or damaged one is made again.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bytemuck::pod_collect_to_vec;
use bytes::Bytes;
use memmap2::Mmap;
use sha2::{Digest, Sha256};

use super::disk;
use super::files::Tensors;
use super::progress::Meter;
use super::recipe::{Made, Recipe, Scaling};
use crate::paths;
use crate::quant::{Feedback, Matrix, TILE_ROWS};

/// Raise it when the same recipes come to make other bytes.
const VERSION: u32 = 1;
/// Likewise for calibrated recipes alone, which leaves other weights as they are.
const CALIBRATION_VERSION: u32 = 1;
const PAGE_BYTES: usize = 4096;
const SAMPLES: usize = 512;
const SAMPLE_BYTES: usize = 256;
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
        let source = fs::read_to_string(folder.join("source")).ok()?;
        Some(Converted { source, bytes: disk::size(disk::entries(&folder)), folder })
    };
    Ok(disk::entries(&root()?).into_iter().filter_map(converted).collect())
}

pub(super) fn root() -> Result<PathBuf> {
    Ok(paths::cache_dir()?.join("weights"))
}

/// One file of converted weights, which may not be there yet.
pub(super) struct Entry<'a> {
    /// Changes with the source files, the recipes and the layout.
    pub identity: String,
    source: &'a str,
    path: PathBuf,
    recipes: &'a [Recipe],
}

impl<'a> Entry<'a> {
    /// `stamp` stands for the files that the recipes read.
    pub fn new(
        root: &Path,
        source: &'a str,
        variant: &str,
        mut stamp: Sha256,
        recipes: &'a [Recipe],
    ) -> Self {
        stamp.update(VERSION.to_le_bytes());
        for recipe in recipes {
            stamp.update(format!("{:?}{:?}", recipe.format, recipe.size));
            if recipe.calibrated {
                stamp.update(CALIBRATION_VERSION.to_le_bytes());
            }
        }
        let folder = root.join(paths::hex(&Sha256::digest(source)[..8]));
        let path = folder.join(format!("{variant}.tiles"));
        Self { identity: paths::hex(&stamp.finalize()), source, path, recipes }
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
        let folder = self.path.parent().expect("it was joined to one");
        let _lock = disk::lock(&folder.join("lock"), meter)?;
        if self.open().is_none() {
            // With the lock held, any draft is from a run that was killed.
            let is_draft = |path: &Path| {
                path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".tmp"))
            };
            for stale in
                disk::entries(folder).iter().filter(|&path| is_draft(path) || *path == self.path)
            {
                fs::remove_file(stale)
                    .with_context(|| format!("cannot remove {}", stale.display()))?;
            }
            disk::ensure_room(folder, self.bytes() as u64)?;
            fs::write(folder.join("source"), self.source)?;
            paths::write_atomically(&self.path, |file| {
                fill(&mut Writer { file, meter, tensors })?;
                let seal = self.seal(&map(file)?);
                Ok(file.write_all(&seal)?)
            })?;
        }
        meter.reach(self.bytes() as u64)?;
        self.open()
            .with_context(|| format!("{} does not read back as written", self.path.display()))
    }

    fn seal(&self, weights: &[u8]) -> [u8; 32] {
        let mut hash = Sha256::new_with_prefix(&self.identity);
        for stretch in weights.chunks((weights.len() / SAMPLES).max(SAMPLE_BYTES)) {
            hash.update(&stretch[..stretch.len().min(SAMPLE_BYTES)]);
        }
        hash.finalize().into()
    }
}

pub(super) struct Writer<'a, 'w> {
    file: &'a mut File,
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
                self.file.write_all(&tiles)?;
            }
        }
        let factors =
            scaling.iter().flat_map(|scaling| scaling.rows.iter().chain(&scaling.columns));
        let mut rest: Vec<u8> = factors.flat_map(|factor| factor.to_le_bytes()).collect();
        rest.resize(section_bytes(recipe) - recipe.matrix_bytes(), 0);
        self.tensors.release_pages();
        Ok(self.file.write_all(&rest)?)
    }

    /// Says how much is written, and fails if the user has cancelled.
    pub fn report(&mut self) -> Result<()> {
        Ok(self.meter.reach(self.file.metadata()?.len())?)
    }
}

fn section_bytes(recipe: &Recipe) -> usize {
    let factors = if recipe.calibrated { recipe.size[1] + recipe.size[2] } else { 0 };
    (recipe.matrix_bytes() + size_of::<f32>() * factors).next_multiple_of(PAGE_BYTES)
}

fn map(file: &File) -> std::io::Result<Mmap> {
    // SAFETY: these files are only added to while they are drafts, and then only replaced whole.
    unsafe { Mmap::map(file) }
}
