//! Makes and loads the variants of a kernel, and proposes the recipes for them.
//!
//! The compiler always gets the kernel as the user wrote it. Equal outputs share one loaded module,
//! which goes with its last user. Finalize and tuning call this from several threads at once; it
//! compiles, and may wait for an idle device.

use std::sync::{Arc, OnceLock};

use cmdgraph_adapter::{
    ArgFact, Facts, Geometry, Kernel, Recipe, Result, Specialized, Trigger, unsupported,
};
use cmdgraph_code::specialize::{GROUP_REGISTERS, Output, specialize};

use crate::call::hidden_parameter;
use crate::kernel::{CudaKernel, Functions, volume};
use crate::loader::Loader;
use crate::module::Module;
use crate::weak_cache::WeakCache;

/// The registers that an item is offered: as a rule, and in a grid that fits the GPU with them.
const FEW_REGISTERS: u32 = 64;
const MANY_REGISTERS: u32 = 128;
/// The registers for loads right below the wait. More gained nothing on decoders.
const PROMPT_WORDS: u32 = 32;
/// Fewer registers than this for moved loads are not worth another compilation.
const FEWEST_WORDS: u32 = 16;
/// The most bytes that an item of a variant may spill beyond what the general kernel does.
const EXTRA_SPILL: usize = 64;

pub(crate) struct Specializer {
    /// `None` if `original` was given.
    loader: Option<Arc<Loader>>,
    symbol: String,
    /// A module of this kernel alone.
    original: OnceLock<String>,
    /// The loaded variants, by their PTX.
    variants: WeakCache<CudaKernel>,
}

impl Specializer {
    pub fn new(loader: Arc<Loader>, symbol: &str) -> Self {
        let symbol = symbol.to_owned();
        Self { loader: Some(loader), symbol, original: OnceLock::new(), variants: WeakCache::new() }
    }

    /// For the one kernel of the module `text`.
    pub fn alone(text: String, symbol: &str) -> Self {
        let symbol = symbol.to_owned();
        Self { loader: None, symbol, original: text.into(), variants: WeakCache::new() }
    }

    /// Makes a variant of `general`, the kernel that holds this specialiser. If that would spill
    /// registers, it moves fewer loads.
    pub fn specialize(
        &self,
        general: &CudaKernel,
        facts: &Facts,
        mut recipe: Recipe,
    ) -> Result<Specialized> {
        loop {
            let (made, spilled) = self.compile(general, facts, recipe)?;
            if spilled <= EXTRA_SPILL {
                return Ok(made);
            }
            if recipe.early_words + recipe.prompt_words == 0 {
                return Err(unsupported(format!(
                    "a variant would spill {spilled} bytes of registers to memory"
                )));
            }
            let fewer = |words: u32| if words > FEWEST_WORDS { words / 2 } else { 0 };
            (recipe.early_words, recipe.prompt_words) =
                (fewer(recipe.early_words), fewer(recipe.prompt_words));
        }
    }

    /// A variant, and the bytes that an item of it spills beyond what the general kernel does.
    fn compile(
        &self,
        general: &CudaKernel,
        facts: &Facts,
        recipe: Recipe,
    ) -> Result<(Specialized, usize)> {
        let info = general.info();
        let cut = || self.loader.iter().map(|loader| loader.cut([&*self.symbol])).collect();
        let original = self.original.get_or_init(cut);
        let all_facts = with_hidden_parameter(facts, info.takes_offset);
        let Output { text, mut assumed, changes, may_poll } =
            specialize(original, &self.symbol, &all_facts, recipe, info.programmatic)
                .map_err(unsupported)?;
        // The hidden parameter follows from the geometry, which `assumed` holds too.
        assumed.args.truncate(facts.args.len());

        let variant = self.variants.get_or_make(&text, || self.load(general, &text))?;
        let (old, new) = (general.plain(), variant.plain());
        let items = group_items(&facts.geometry);
        if items > new.group_items {
            return Err(unsupported(format!(
                "a variant needs {} registers, too many for groups of {items} items",
                new.registers
            )));
        }
        if may_poll && new.registers > old.registers {
            return Err(unsupported(
                "its groups may wait for each other, and fewer of a variant's would fit at once",
            ));
        }
        let spilled = new.stack_bytes.saturating_sub(old.stack_bytes);
        Ok((Specialized { kernel: variant, assumed, changes }, spilled))
    }

    fn load(&self, general: &CudaKernel, text: &str) -> Result<CudaKernel> {
        let module = Module::from_generated_ptx(&general.context, text)?;
        // SAFETY: the function is kept with its module.
        let plain = unsafe { module.function(&self.symbol) }?;
        let functions = Functions { plain, prepared: None, _owner: Box::new(module) };
        let (info, reason) = (general.info().clone(), "it is specialised already");
        let mut variant = CudaKernel::new(&general.context, functions, info, &[], Err(reason));
        variant.form = general.form.clone();
        Ok(variant)
    }
}

/// The recipes for a launch of `general`, the likeliest to be fastest first.
pub(crate) fn recipes(general: &CudaKernel, facts: &Facts) -> Vec<Recipe> {
    let gpu = &general.context.properties;
    let register_file = gpu.registers * gpu.multiprocessors;
    let first = first_recipe(&facts.geometry, general.plain().registers, register_file);
    with_alternatives(first, general.info().programmatic)
}

/// The recipe that is used without tuning. `registers` are those of an item of the general kernel.
///
/// Registers buy loads in flight. A small grid has few items to hide the memory's latency, and so
/// gets many; a large one would lose more by running fewer groups at once.
fn first_recipe(geometry: &Geometry, registers: usize, register_file: usize) -> Recipe {
    let items = volume([volume(geometry.groups), group_items(geometry), 1]);
    // A grid whose size is not fixed counts no groups.
    let is_small = (1..=register_file / MANY_REGISTERS as usize).contains(&items);
    let fits_many =
        is_small && group_items(geometry) * MANY_REGISTERS as usize <= GROUP_REGISTERS as usize;
    let offered = if fits_many { MANY_REGISTERS } else { FEW_REGISTERS };
    Recipe {
        unroll: true,
        trigger: Trigger::First,
        early_words: offered / 2,
        prompt_words: PROMPT_WORDS,
        // A kernel that needs most of them already would spill.
        registers: (registers <= offered as usize * 3 / 4).then_some(offered),
    }
}

/// `first`, and then the others that are worth timing.
fn with_alternatives(first: Recipe, programmatic: bool) -> Vec<Recipe> {
    let late = Recipe { trigger: Trigger::AfterWait, ..first };
    let other = if first.registers == Some(FEW_REGISTERS) { MANY_REGISTERS } else { FEW_REGISTERS };
    let all = [
        first,
        late,
        Recipe { early_words: other / 2, registers: Some(other), ..first },
        Recipe { early_words: 96, registers: None, ..late },
        Recipe { early_words: 16, ..first },
        Recipe { early_words: 0, ..first },
        Recipe { unroll: false, early_words: 32, registers: None, ..first },
    ];
    let mut recipes = Vec::new();
    for mut recipe in all {
        if !programmatic {
            (recipe.early_words, recipe.trigger) = (0, Trigger::First);
        }
        recipes.extend((!recipes.contains(&recipe)).then_some(recipe));
    }
    recipes
}

fn group_items(geometry: &Geometry) -> usize {
    volume(geometry.local.map(|items| items as usize))
}

/// `facts`, with one for the last parameter of an OpenCL C kernel if `takes_offset`.
fn with_hidden_parameter(facts: &Facts, takes_offset: bool) -> Facts {
    let mut facts = facts.clone();
    if takes_offset {
        let words = hidden_parameter(&facts.geometry);
        facts.args.push(ArgFact::Value(words.iter().flat_map(|it| it.to_le_bytes()).collect()));
    }
    facts
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    const H100: usize = 132 << 16;

    fn grid(groups: usize) -> Geometry {
        Geometry { dimensions: 2, groups: [groups, 1, 1], local: [64, 4, 1], offset: [7, 9, 0] }
    }

    #[test]
    fn only_a_small_fixed_grid_is_offered_many_registers() {
        let offered = |groups, own| first_recipe(&grid(groups), own, H100).registers;
        let by_size = [1, 264, 265, usize::MAX, 0].map(|groups| offered(groups, 32));
        assert_eq!(by_size, [128, 128, 64, 64, 64].map(Some));
        assert_eq!([offered(1, 96), offered(1, 97), offered(265, 96)], [Some(128), None, None]);
    }

    #[test]
    fn no_recipe_is_repeated_and_only_programmatic_kernels_load_early() {
        for groups in [1, 1000] {
            let first = first_recipe(&grid(groups), 32, H100);
            let all = with_alternatives(first, true);
            assert_eq!((all[0], all.len(), HashSet::<_>::from_iter(&all).len()), (first, 7, 7));
            let plain = with_alternatives(first, false);
            assert_eq!((plain[0], plain.len()), (Recipe { early_words: 0, ..first }, 4));
            assert!(plain.iter().all(|recipe| recipe.early_words == 0));
        }
    }

    #[test]
    fn the_hidden_parameter_holds_the_offset_and_the_dimensions() {
        let facts = Facts { geometry: grid(1), args: vec![ArgFact::Unknown], likely: Vec::new() };
        assert_eq!(with_hidden_parameter(&facts, false), facts);
        let bytes = [7u64, 9, 0, 2].iter().flat_map(|word| word.to_le_bytes()).collect();
        let expected = [ArgFact::Unknown, ArgFact::Value(bytes)];
        assert_eq!(with_hidden_parameter(&facts, true).args, expected);
    }
}
