//! Where the weights come from: a model's files, or random numbers. They are `bf16` on a GPU, and
//! `f32` on the CPU.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use candle_core::{DType, Device, Shape, Tensor};
use candle_nn::var_builder::SimpleBackend;
use candle_nn::{Init, VarBuilder};
use model_hub::ModelFiles;
use serde::Deserialize;

use crate::BoxError;

/// The weights in `model.safetensors`, or in the files that `model.safetensors.index.json` lists.
///
/// # Errors
///
/// If a file is missing or damaged.
pub fn read(files: &ModelFiles, device: &Device) -> Result<VarBuilder<'static>, BoxError> {
    let paths = match files.get("model.safetensors") {
        Ok(path) => vec![path],
        Err(error) => shards(files, &files.get("model.safetensors.index.json").or(Err(error))?)?,
    };
    // SAFETY: nothing writes a model's files while it loads.
    Ok(unsafe {
        VarBuilder::from_mmaped_safetensors(&paths, device.bf16_default_to_f32(), device)?
    })
}

fn shards(files: &ModelFiles, index: &Path) -> Result<Vec<PathBuf>, BoxError> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    let failed = |cause| format!("{}: {cause}", index.display());
    let Index { weight_map } =
        serde_json::from_slice(&std::fs::read(index)?).map_err(|it| failed(it.to_string()))?;
    let shard = |name: &String| match Path::new(name).file_name() == Some(name.as_ref()) {
        true => files.get(name),
        false => Err(failed(format!("`{name}` is not a file of the model's folder")).into()),
    };
    weight_map.values().collect::<BTreeSet<_>>().into_iter().map(shard).collect()
}

/// Random weights of any name and shape, made on the device.
pub fn random(device: &Device) -> VarBuilder<'static> {
    VarBuilder::from_backend(Box::new(Random), device.bf16_default_to_f32(), device.clone())
}

struct Random;

impl SimpleBackend for Random {
    /// A norm's weights are near 1, and a matrix keeps the size of what it multiplies.
    fn get(
        &self,
        shape: Shape,
        _name: &str,
        _hint: Init,
        dtype: DType,
        device: &Device,
    ) -> candle_core::Result<Tensor> {
        let (mean, reach) = match *shape.dims() {
            [_, columns] => (0.0, (3.0 / columns as f32).sqrt()),
            _ => (1.0, 0.1),
        };
        Tensor::rand(mean - reach, mean + reach, shape, device)?.to_dtype(dtype)
    }

    fn get_unchecked(&self, name: &str, _: DType, _: &Device) -> candle_core::Result<Tensor> {
        candle_core::bail!("the random weight {name} needs a shape")
    }

    fn contains_tensor(&self, _name: &str) -> bool {
        true
    }
}
