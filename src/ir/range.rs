//! Index spaces, and the choice of a work-group size.

use std::fmt;

use cmdgraph_adapter::{Geometry, KernelInfo, Limits};

use crate::error::{Result, ensure, error};

/// Items in a work-group that the library chooses.
const CHOSEN_ITEMS: usize = 256;
const WARP: usize = 32;

/// One to three sizes: a `usize`, or an array of them with the fastest-varying first.
pub trait Dims: sealed::Dims {}

mod sealed {
    pub trait Dims {
        /// How many there are, and all three with `rest` for the others.
        fn padded(self, rest: usize) -> (u8, [usize; 3]);
    }
}

impl Dims for usize {}

impl sealed::Dims for usize {
    fn padded(self, rest: usize) -> (u8, [usize; 3]) {
        (1, [self, rest, rest])
    }
}

macro_rules! array_dims {
    ($($count:literal)+) => {$(
        impl Dims for [usize; $count] {}

        impl sealed::Dims for [usize; $count] {
            fn padded(self, rest: usize) -> (u8, [usize; 3]) {
                ($count, std::array::from_fn(|d| self.get(d).copied().unwrap_or(rest)))
            }
        }
    )+};
}

array_dims!(1 2 3);

/// The index space of a launch. Where a launch takes one, bare [`Dims`] count items.
///
/// ```
/// use cmdgraph::NdRange;
///
/// let image = NdRange::items([640, 480]).local([16, 16]);
/// let rows = NdRange::groups(480, 128);
/// let interior = NdRange::items([638, 478]).offset([1, 1]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct NdRange {
    size: [usize; 3],
    local: [usize; 3],
    offset: [usize; 3],
    /// The dimensions of `size`, `local` and `offset`; zero for one that was not given.
    dimensions: [u8; 3],
    counts_groups: bool,
}

impl NdRange {
    /// Exactly this many items. Unless [`local`](Self::local) says otherwise, the work-group size is
    /// the best divisor up to 256 items, so a size with no such divisor runs slowly. It is larger
    /// where the device could not run so many groups.
    pub fn items(items: impl Dims) -> Self {
        let (dimensions, size) = items.padded(1);
        Self {
            size,
            local: [1; 3],
            offset: [0; 3],
            dimensions: [dimensions, 0, 0],
            counts_groups: false,
        }
    }

    /// This many work-groups of `local` items each, as a CUDA grid and block.
    pub fn groups(groups: impl Dims, local: impl Dims) -> Self {
        Self { counts_groups: true, ..Self::items(groups).local(local) }
    }

    /// Sets the work-group size, which must divide a count of items.
    pub fn local(mut self, local: impl Dims) -> Self {
        (self.dimensions[1], self.local) = local.padded(1);
        self
    }

    /// Sets the first global index. Kernels from CUDA C++, PTX and cubins cannot take one.
    pub fn offset(mut self, offset: impl Dims) -> Self {
        (self.dimensions[2], self.offset) = offset.padded(0);
        self
    }

    /// Checks the range against a kernel and its device. Some extent of the result is zero if the
    /// range is empty.
    #[inline]
    pub(crate) fn geometry(&self, kernel: &KernelInfo, limits: &Limits) -> Result<Geometry> {
        let [dimensions, local_dimensions, offset_dimensions] = self.dimensions;
        // A grid and a block may differ in dimensions, as in CUDA.
        let fits = |given| given == 0 || given == dimensions || self.counts_groups;
        ensure!(
            fits(local_dimensions) && fits(offset_dimensions),
            InvalidArgument,
            "the sizes in {self} differ in dimensions"
        );
        let most = kernel.group_items.min(limits.group_items).max(1);
        let local = match kernel.required_group {
            _ if local_dimensions > 0 => self.local,
            Some(required) => required,
            None => self.choose_local(most, limits),
        };
        ensure!(!local.contains(&0), InvalidArgument, "the work-group size of {self} is zero");
        if let Some(required) = kernel.required_group {
            ensure!(
                local == required,
                InvalidArgument,
                "the kernel needs work-groups of {required:?}, not {self}"
            );
        }
        let items = local[0].saturating_mul(local[1]).saturating_mul(local[2]);
        ensure!(
            items <= most.min(u32::MAX as usize)
                && (0..3).all(|d| local[d] <= limits.group_size[d]),
            Limit,
            "a work-group of {local:?} is too large: the kernel takes {most} items, and the device {:?}",
            limits.group_size
        );

        let mut groups = self.size;
        for d in 0..3 {
            if !self.counts_groups && local[d] > 1 {
                groups[d] = self.size[d] / local[d];
                let exact = groups[d] * local[d] == self.size[d];
                ensure!(exact, InvalidArgument, "a work-group of {local:?} does not divide {self}");
            }
        }
        let overflow = || error!(Limit, "the range {self} overflows");
        (0..3)
            .try_fold(1usize, |total, d| {
                let items = groups[d].checked_mul(local[d])?;
                items.checked_add(self.offset[d]).and(total.checked_mul(items))
            })
            .ok_or_else(overflow)?;
        ensure!(
            (0..3).all(|d| groups[d] <= limits.groups[d]),
            Limit,
            "{groups:?} work-groups are more than the device's {:?}",
            limits.groups
        );
        ensure!(
            kernel.takes_offset || self.offset == [0; 3],
            Unsupported,
            "the kernel cannot take the offset in {self}; pass it as an argument, or use OpenCL C"
        );
        let dimensions = dimensions.max(local_dimensions).max(offset_dimensions);
        Ok(Geometry {
            dimensions,
            groups,
            local: local.map(|size| size as u32),
            offset: self.offset,
        })
    }

    fn choose_local(&self, most: usize, limits: &Limits) -> [usize; 3] {
        let mut left = most.min(CHOSEN_ITEMS);
        let best = std::array::from_fn(|d| {
            let size = best_divisor(self.size[d], left.min(limits.group_size[d]));
            left /= size;
            size
        });
        if (0..3).all(|d| self.size[d] <= limits.groups[d].saturating_mul(best[d])) {
            return best;
        }
        self.local_within_grid(most, limits).unwrap_or(best)
    }

    /// A work-group size that leaves no more groups than the device takes, if there is one.
    #[cold]
    fn local_within_grid(&self, most: usize, limits: &Limits) -> Option<[usize; 3]> {
        // Each dimension has a least size of its own. If those are too many items, so is any choice.
        let least = |d: usize| {
            let fewest = self.size[d].div_ceil(limits.groups[d].max(1)).max(1);
            (fewest..=most.min(limits.group_size[d])).find(|it| self.size[d].is_multiple_of(*it))
        };
        let mut local = [least(0)?, least(1)?, least(2)?];
        let items = local.into_iter().try_fold(1, usize::checked_mul).filter(|it| *it <= most)?;
        // The items that are left go to the fastest-varying dimensions.
        let mut left = (most.min(CHOSEN_ITEMS) / items).max(1);
        for (d, size) in local.iter_mut().enumerate() {
            let factor = best_divisor(self.size[d] / *size, left.min(limits.group_size[d] / *size));
            *size *= factor;
            left /= factor;
        }
        Some(local)
    }
}

/// The largest divisor of `size` up to `most`, in whole warps if there is one.
fn best_divisor(size: usize, most: usize) -> usize {
    if size <= most {
        return size.max(1);
    }
    let warps = (1..=most / WARP).rev().map(|warps| warps * WARP);
    warps.chain((1..=most).rev()).find(|candidate| size.is_multiple_of(*candidate)).unwrap_or(1)
}

impl fmt::Display for NdRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [size, local, offset] = self.dimensions.map(usize::from);
        write!(
            f,
            "{:?} {}",
            &self.size[..size],
            if self.counts_groups { "groups" } else { "items" }
        )?;
        if local > 0 {
            write!(
                f,
                " {} {:?}",
                if self.counts_groups { "of" } else { "in groups of" },
                &self.local[..local]
            )?;
        }
        if offset > 0 {
            write!(f, " from {:?}", &self.offset[..offset])?;
        }
        Ok(())
    }
}

/// A launch as a kernel's check sees it. Unused dimensions have size 1 and offset 0.
#[derive(Clone, Copy, Debug)]
pub struct LaunchShape {
    pub(crate) geometry: Geometry,
    pub(crate) shared_bytes: usize,
}

impl LaunchShape {
    /// Items in each dimension.
    pub fn global_size(&self) -> [usize; 3] {
        self.geometry.global()
    }

    /// Items in a work-group.
    pub fn local_size(&self) -> [usize; 3] {
        self.geometry.local.map(|size| size as usize)
    }

    /// Work-groups in each dimension.
    pub fn groups(&self) -> [usize; 3] {
        self.geometry.groups
    }

    /// The first global index.
    pub fn offset(&self) -> [usize; 3] {
        self.geometry.offset
    }

    /// One past the last global index.
    pub fn end(&self) -> [usize; 3] {
        std::array::from_fn(|d| self.offset()[d] + self.global_size()[d])
    }

    /// Bytes of dynamic shared memory.
    pub fn shared_bytes(&self) -> usize {
        self.shared_bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    // Rules: KER-13
    #[test]
    fn a_range_runs_exactly_if_some_group_size_can_run_it() {
        let (group_size, groups) = ([12, 12, 4], [9, 3, 2]);
        let limits = Limits {
            memory: 0,
            allocation: 0,
            group_items: 24,
            group_size,
            groups,
            local_memory: 0,
            argument_bytes: 0,
            handle_alignment: 1,
        };
        let up_to = |[x, y, z]: [usize; 3]| {
            (0..=x).flat_map(move |x| (0..=y).flat_map(move |y| (0..=z).map(move |z| [x, y, z])))
        };
        for (group_items, size) in
            [7, 24].into_iter().flat_map(|most| up_to([30, 20, 9]).map(move |it| (most, it)))
        {
            let kernel = KernelInfo { group_items, ..KernelInfo::default() };
            let runs = |local: [usize; 3]| {
                local.iter().product::<usize>() <= group_items
                    && (0..3).all(|d| {
                        local[d] > 0 && size[d] % local[d] == 0 && size[d] / local[d] <= groups[d]
                    })
            };
            match NdRange::items(size).geometry(&kernel, &limits) {
                Ok(chosen) => assert_eq!(chosen.global(), size),
                Err(error) => assert!(!up_to(group_size).any(runs), "{size:?}: {error}"),
            }
        }
    }

    #[test]
    fn the_chosen_size_divides_and_prefers_whole_warps() {
        let cases = [(0, 1), (100, 100), (1024, 256), (960, 192), (1000, 250), (1009, 1)];
        for (size, chosen) in cases {
            assert_eq!(best_divisor(size, 256), chosen, "for {size} items");
        }
    }
}
