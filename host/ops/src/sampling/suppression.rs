//! Non-maximum suppression of overlapping boxes.

use std::collections::BinaryHeap;

use crate::framework::prelude::*;

/// A box, as its low and high end along each of two axes.
#[derive(Clone, Copy)]
struct Bounds([[f32; 2]; 2]);

impl Bounds {
    fn new(numbers: &[f32], centered: bool) -> Self {
        Self([0, 1].map(|axis| match (numbers[axis], numbers[axis + 2]) {
            (center, size) if centered => [center - size / 2., center + size / 2.],
            (a, b) => [a.min(b), a.max(b)],
        }))
    }

    fn area(self) -> f32 {
        self.0.iter().map(|[low, high]| (high - low).max(0.)).product()
    }
}

/// How many boxes one is compared with at a time.
const LANES: usize = 8;

/// Some boxes, laid out for vector instructions. A lane that is not in use has an empty box.
#[derive(Clone, Copy, Default)]
struct Group {
    ends: [[[f32; LANES]; 2]; 2],
    areas: [f32; LANES],
}

impl Group {
    fn set(&mut self, lane: usize, bounds: Bounds) {
        for (lanes, end) in self.ends.as_flattened_mut().iter_mut().zip(bounds.0.as_flattened()) {
            lanes[lane] = *end;
        }
        self.areas[lane] = bounds.area();
    }

    /// Whether the intersection over the union is above `threshold` for any of them.
    fn overlaps(&self, other: Bounds, threshold: f32) -> bool {
        let (area, larger) = (other.area(), |a: f32, b: f32| if a > b { a } else { b });
        let mut found = false;
        for lane in 0..LANES {
            let mut shared = 1.;
            for ([lows, highs], [low, high]) in self.ends.iter().zip(other.0) {
                shared *= larger(-larger(-highs[lane], -high) - larger(lows[lane], low), 0.);
            }
            found |= (shared > 0.) & (shared / (area + self.areas[lane] - shared) > threshold);
        }
        found
    }
}

struct Limits {
    count: usize,
    overlap: f32,
    score: Option<f32>,
}

/// The boxes that stay, best first.
fn select(boxes: &[Bounds], scores: &[f32], limits: &Limits) -> Vec<usize> {
    // One number orders by the score, as `total_cmp` does, and then by the position.
    let rank = |(index, score): (usize, &f32)| {
        let bits = score.to_bits() as i32;
        i64::from(bits ^ (bits >> 31 & i32::MAX)) << 32 | i64::from(!(index as u32))
    };
    let passes = |(_, score): &(usize, &f32)| limits.score.is_none_or(|least| **score > least);
    // Most candidates are never looked at, so they are not sorted.
    let mut candidates: BinaryHeap<_> =
        scores.iter().enumerate().filter(passes).map(rank).collect();
    let (mut kept, mut groups) = (Vec::new(), Vec::<Group>::new());
    while let Some(best) = candidates.pop().filter(|_| kept.len() < limits.count) {
        let index = !(best as u32) as usize;
        if !groups.iter().any(|group| group.overlaps(boxes[index], limits.overlap)) {
            groups.resize(kept.len() / LANES + 1, Group::default());
            groups[kept.len() / LANES].set(kept.len() % LANES, boxes[index]);
            kept.push(index);
        }
    }
    kept
}

fn lower(cx: &mut Lowering) -> Result<ValueId> {
    let (boxes, scores, centered) =
        (cx.input(0)?, cx.input(1)?, cx.attr("center_point_box", false)?);
    let (classes, count) = match (&cx.shape(boxes)[..], &cx.shape(scores)[..]) {
        (&[batch, count, 4], &[n, classes, m]) if (n, m) == (batch, count) => (classes, count),
        _ => bail!("boxes {} do not fit scores {}", cx.ty(boxes), cx.ty(scores)),
    };
    ensure!(u32::try_from(count).is_ok(), "{count} boxes are too many");
    let mut number = |index| {
        let value = cx.optional(index)?.filter(|&value| cx.ty(value).elements() > 0);
        value.map(|value| cx.known_number(value)).transpose()
    };
    let limits = Limits {
        count: number(2)?.unwrap_or(0.) as usize,
        overlap: number(3)?.unwrap_or(0.) as f32,
        score: number(4)?.map(|score| score as f32),
    };
    let [boxes, scores] = [cx.known(boxes)?, cx.known(scores)?].map(|x| elements::<f32>(&x));
    let boxes: Vec<_> = boxes.chunks_exact(4).map(|x| Bounds::new(x, centered)).collect();
    let mut selected = Vec::new();
    for (row, scores) in scores.chunks_exact(count.max(1)).enumerate() {
        let (sample, class) = (row / classes, row % classes);
        let kept = select(&boxes[sample * count..][..count], scores, &limits);
        selected.extend(kept.into_iter().flat_map(|i| [sample, class, i].map(|x| x as i64)));
    }
    cx.tensor(&[selected.len() / 3, 3], &selected)
}

onnx_ops!(DataDependent: "NonMaxSuppression" => lower);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn a_better_box_suppresses_those_that_overlap_it_enough() {
        // The first two share a third of their union. The second has its corners swapped.
        let boxes = tensor(&[1, 3, 4], &[0f32, 0., 1., 2., 1., 3., 0., 1., 5., 5., 6., 6.]);
        let scores = tensor(&[1, 1, 3], &[0.5f32, 0.9, 0.5]);
        for (count, overlap, kept) in
            [(9i64, 0.3f32, &[1i64, 2][..]), (2, 0.4, &[1, 0]), (0, 0., &[])]
        {
            let inputs =
                [boxes.clone(), scores.clone(), Tensor::scalar(count), Tensor::scalar(overlap)];
            let expected: Vec<_> = kept.iter().flat_map(|&i| [0, 0, i]).collect();
            let y = onnx("NonMaxSuppression", 11, Attrs::new(), &inputs);
            assert_eq!(y, Ok(tensor(&[kept.len(), 3], &expected)));
        }
    }
}
