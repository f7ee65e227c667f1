//! Walks over strided tensors.

use tenon_ir::MAX_RANK;
use tenon_plugin_api::DType;

/// Walks `shape` in row-major order, for `N` tensors that each have their own strides.
///
/// Axes that are contiguous in every tensor are merged. For each run along what is then the last
/// axis, `row` gets each tensor's offset, each tensor's step, and the run's length.
pub fn for_each_row<const N: usize>(
    shape: &[usize],
    strides: [&[isize]; N],
    row: &mut dyn FnMut([isize; N], [isize; N], usize),
) {
    if shape.contains(&0) {
        return;
    }
    let mut axes: Vec<(usize, [isize; N])> = Vec::with_capacity(shape.len());
    for (axis, &size) in shape.iter().enumerate().filter(|&(_, &size)| size != 1) {
        let steps = strides.map(|strides| strides[axis]);
        match axes.last_mut() {
            Some(outer) if outer.1 == steps.map(|step| step * size as isize) => {
                *outer = (outer.0 * size, steps);
            }
            _ => axes.push((size, steps)),
        }
    }
    let (len, steps) = axes.pop().unwrap_or((1, [0; N]));
    let (mut index, mut offsets) = ([0; 2 * MAX_RANK], [0; N]);
    'rows: loop {
        row(offsets, steps, len);
        for (position, &(size, steps)) in index.iter_mut().zip(&axes).rev() {
            *position = (*position + 1) % size;
            let distance = if *position == 0 { 1 - size as isize } else { 1 };
            offsets = std::array::from_fn(|i| offsets[i] + distance * steps[i]);
            if *position != 0 {
                continue 'rows;
            }
        }
        return;
    }
}

/// Copies a box of `shape` elements. Each side is its bytes, its first element and its strides.
pub fn copy_strided(
    dtype: DType,
    shape: &[usize],
    (source, source_start, source_strides): (&[u8], usize, &[isize]),
    (target, target_start, target_strides): (&mut [u8], usize, &[isize]),
) {
    with_bits!(dtype, B => {
        let source: &[B] = bytemuck::cast_slice(source);
        let target: &mut [B] = bytemuck::cast_slice_mut(target);
        for_each_row(shape, [source_strides, target_strides], &mut |[from, to], steps, len| {
            let (from, to) = (source_start as isize + from, target_start as isize + to);
            if steps == [1, 1] {
                target[to as usize..][..len].copy_from_slice(&source[from as usize..][..len]);
                return;
            }
            for i in 0..len as isize {
                target[(to + i * steps[1]) as usize] = source[(from + i * steps[0]) as usize];
            }
        });
    });
}
