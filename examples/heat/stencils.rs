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
        let update = |up: &[f32], row: &[f32], down: &[f32]| {
            cell(row[1], row[0] + row[2] + up[1] + down[1], up[0] + up[2] + down[0] + down[2])
        };
        // Only the ends wrap around, which leaves a loop that the compiler can vectorise.
        for x in [0, w - 1] {
            let around = |row: &[f32]| [row[(x + w - 1) % w], row[x], row[(x + 1) % w]];
            out[x] = update(&around(up), &around(row), &around(down));
        }
        let windows = up.windows(3).zip(row.windows(3)).zip(down.windows(3));
        for (out, ((up, row), down)) in out[1..].iter_mut().zip(windows) {
            *out = update(up, row, down);
        }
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
