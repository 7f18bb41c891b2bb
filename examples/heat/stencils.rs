//! The two stencils, for every device.

use cmdgraph::{Device, In, Kernel, Out, Result, Source, WorkChunk};

type FivePoint = (Out<f32>, In<f32>, f32);
type NinePoint = (Out<f32>, In<f32>, f32, f32);

pub struct Stencils {
    pub five_point: Kernel<FivePoint>,
    pub nine_point: Kernel<NinePoint>,
}

/// Sets each cell of a chunk to `cell` of its own value, the sum of the four at its sides, and the sum
/// of the four at its corners.
fn apply(
    chunk: WorkChunk<'_>,
    out: &mut [f32],
    field: &[f32],
    cell: impl Fn(f32, f32, f32) -> f32,
) {
    let (w, h) = (chunk.global_size(0), chunk.global_size(1));
    for (y, out) in chunk.rows().zip(out.chunks_exact_mut(w)) {
        let [up, row, down] = [y + h - 1, y, y + 1].map(|y| &field[y % h * w..][..w]);
        let at = |left: usize, x: usize, right: usize| {
            let sides = row[left] + row[right] + up[x] + down[x];
            cell(row[x], sides, up[left] + up[right] + down[left] + down[right])
        };
        // Only the ends wrap around, which leaves a loop that the compiler can vectorise.
        for x in [0, w - 1] {
            out[x] = at((x + w - 1) % w, x, (x + 1) % w);
        }
        (1..w - 1).for_each(|x| out[x] = at(x - 1, x, x + 1));
    }
}

impl Stencils {
    pub fn new(device: &Device) -> Result<Self> {
        // GPUs and OpenCL runtimes take the OpenCL C; with no driver at all, `host` takes the Rust.
        let source = Source::opencl_c(include_str!("stencils.cl"))
            .with_rust_chunks::<FivePoint>("five_point", |chunk, (out, field, rate)| {
                apply(chunk, out, field, |own, sides, _| own + rate * (sides - 4.0 * own));
            })
            .with_rust_chunks::<NinePoint>("nine_point", |chunk, (out, field, rate, diagonal)| {
                apply(chunk, out, field, |own, sides, corners| {
                    own + rate * ((1.0 - diagonal) * sides + diagonal * corners - 4.0 * own)
                });
            });
        let program = device.program(source)?;
        // SAFETY: the signatures match both sources, and each launch has one item for each cell.
        unsafe {
            Ok(Self {
                five_point: program.kernel("five_point")?,
                nine_point: program.kernel("nine_point")?,
            })
        }
    }
}
