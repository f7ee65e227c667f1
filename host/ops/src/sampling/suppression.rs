//! Non-maximum suppression of overlapping boxes.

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

    /// Whether the intersection over the union is above `threshold`.
    fn overlaps(self, other: Self, threshold: f32) -> bool {
        let ends = |[a, b]: [[f32; 2]; 2]| [a[0].max(b[0]), a[1].min(b[1])];
        let shared = Self([0, 1].map(|axis| ends([self.0[axis], other.0[axis]]))).area();
        shared > 0. && shared / (self.area() + other.area() - shared) > threshold
    }
}

struct Limits {
    count: usize,
    overlap: f32,
    score: Option<f32>,
}

/// The boxes that stay, best first.
fn select(boxes: &[Bounds], scores: &[f32], limits: &Limits) -> Vec<usize> {
    let passes = |&i: &usize| limits.score.is_none_or(|least| scores[i] > least);
    let mut candidates: Vec<_> = (0..boxes.len()).filter(passes).collect();
    candidates.sort_by(|&i, &j| scores[j].total_cmp(&scores[i]));
    let mut kept = Vec::new();
    for i in candidates {
        if kept.len() == limits.count {
            break;
        }
        if !kept.iter().any(|&j| boxes[i].overlaps(boxes[j], limits.overlap)) {
            kept.push(i);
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
