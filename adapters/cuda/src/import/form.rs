//! How an imported kernel's launches differ from those of a kernel that the user declared.
//!
//! A launch has one argument for each parameter, and then one for each address inside a parameter of
//! plain data. That address is added to the offset which the plain data holds in its place. A form is
//! immutable, and any thread may read it.

use cmdgraph_adapter::{ArgFact, Facts};

use crate::abi::Attribute;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Form {
    /// For each of the last arguments, the parameter that it goes into and the offset there.
    pub splices: Vec<(usize, usize)>,
    /// The launch attributes other than the cluster and the cooperative flag.
    pub attributes: Vec<Attribute>,
}

impl Form {
    /// The facts of the kernel's real parameters.
    pub fn real_facts(&self, facts: &Facts) -> Facts {
        let mut real = facts.clone();
        real.args.truncate(facts.args.len().saturating_sub(self.splices.len()));
        real.likely.retain(|(argument, _)| *argument < real.args.len());
        for (parameter, _) in &self.splices {
            real.args.get_mut(*parameter).into_iter().for_each(|fact| *fact = ArgFact::Unknown);
        }
        real
    }
}
