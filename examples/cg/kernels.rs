//! The kernels of `kernels.cl`, with the Rust twins that `host` runs.

use cmdgraph::{Device, In, InOut, Kernel, Out, Result, Source, WorkChunk};

/// The items that share an inner product.
pub const TEAM: usize = 256;

type Stencil = (InOut<f32>, In<f32>);
type Inner = (Out<f32>, In<f32>, In<f32>, u32);
type Turn = (InOut<f32>, In<f32>, In<f32>, In<f32>);
type Advance = (InOut<f32>, InOut<f32>, In<f32>, In<f32>, In<f32>, In<f32>);
type Conclude = (Out<u32>, InOut<u32>, Out<f32>, In<f32>, In<f32>, f32);

pub struct Kernels {
    pub apply: Kernel<Stencil>,
    pub subtract: Kernel<Stencil>,
    pub preconditioners: [Kernel<Stencil>; 2],
    pub inner: Kernel<Inner>,
    pub turn: Kernel<Turn>,
    pub advance: Kernel<Advance>,
    pub conclude: Kernel<Conclude>,
}

/// Calls `body` for each cell of a chunk, with its element of `out`, its value in `v`, and the sum of
/// its neighbours there.
fn stencil(chunk: WorkChunk<'_>, out: &mut [f32], v: &[f32], body: impl Fn(&mut f32, f32, f32)) {
    let side = chunk.global_size(0);
    let row = |y: usize| if y < side { &v[y * side..][..side] } else { &[] };
    for (y, out) in chunk.rows().zip(out.chunks_exact_mut(side)) {
        let (up, own, down) = (row(y.wrapping_sub(1)), row(y), row(y + 1));
        let at = |row: &[f32], x: usize| row.get(x).copied().unwrap_or(0.0);
        for (x, out) in out.iter_mut().enumerate() {
            body(
                out,
                own[x],
                at(own, x.wrapping_sub(1)) + at(own, x + 1) + at(up, x) + at(down, x),
            );
        }
    }
}

fn source() -> Source {
    Source::opencl_c(include_str!("kernels.cl"))
        .define("TEAM", TEAM)
        .with_rust_chunks::<Stencil>("apply", |chunk, (q, p)| {
            stencil(chunk, q, p, |q, own, around| *q = 4.0 * own - around);
        })
        .with_rust_chunks::<Stencil>("subtract", |chunk, (r, x)| {
            stencil(chunk, r, x, |r, own, around| *r -= 4.0 * own - around);
        })
        .with_rust_chunks::<Stencil>("one_sweep", |chunk, (z, r)| {
            z.iter_mut().zip(&r[chunk.items()]).for_each(|(z, r)| *z = r / 4.0);
        })
        .with_rust_chunks::<Stencil>("two_sweeps", |chunk, (z, r)| {
            stencil(chunk, z, r, |z, own, around| *z = (own + around / 4.0) / 4.0);
        })
        .with_rust_groups::<Inner>("inner", |_, (out, a, b, cells)| {
            out.set(0, (0..cells as usize).map(|i| a.get(i) * b.get(i)).sum());
        })
        .with_rust_chunks::<Turn>("turn", |chunk, (p, z, rz, last_rz)| {
            let keep = rz[0] / last_rz[0];
            p.iter_mut().zip(&z[chunk.items()]).for_each(|(p, z)| *p = z + keep * *p);
        })
        .with_rust_chunks::<Advance>("advance", |chunk, (x, r, p, q, rz, pq)| {
            let distance = rz[0] / pq[0];
            x.iter_mut().zip(&p[chunk.items()]).for_each(|(x, p)| *x += distance * p);
            r.iter_mut().zip(&q[chunk.items()]).for_each(|(r, q)| *r -= distance * q);
        })
        .with_rust::<Conclude>("conclude", |_, (again, iterations, last_rz, rz, rr, tolerance)| {
            again.set(0, (rr.get(0) > tolerance * tolerance).into());
            iterations.set(0, iterations.get(0) + 1);
            last_rz.set(0, rz.get(0));
        })
}

impl Kernels {
    pub fn new(device: &Device) -> Result<Self> {
        let program = device.program(source())?;
        // SAFETY: the signatures match both sources. `Solver` launches `inner` as one team, `conclude`
        // as one item, and the rest with one item for each cell of its vectors.
        unsafe {
            Ok(Self {
                apply: program.kernel("apply")?,
                subtract: program.kernel("subtract")?,
                preconditioners: [program.kernel("one_sweep")?, program.kernel("two_sweeps")?],
                inner: program.kernel("inner")?,
                turn: program.kernel("turn")?,
                advance: program.kernel("advance")?,
                conclude: program.kernel("conclude")?,
            })
        }
    }
}
