//! Maximum pooling that also says where each maximum lies.

use super::geometry::Window;
use crate::framework::prelude::*;

impl Op for MaxPoolWithIndices {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let y = plain(self).infer(inputs)?.remove(0);
        Ok(vec![y.clone(), y.with_dtype(DType::I64)])
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        plain(self).run(inputs, outputs)?;
        let (x, image) = (inputs[0].numbers::<f64>()?, &inputs[0].shape[2..]);
        let window = Window::new(&self.kernel_shape, &self.strides, &self.dilations, &self.pads);
        let sliding = window.slide(image, &outputs[1].shape[2..]);
        let reversed =
            (0..image.len()).map(|axis| image[..axis].iter().product::<usize>() as isize);
        let strides = if self.column_major { reversed.collect() } else { shape::strides(image) };
        for (plane, indices) in
            outputs[1].raw::<i64>().chunks_exact_mut(sliding.outputs).enumerate()
        {
            let (first, x) = (plane * sliding.inputs, &x[plane * sliding.inputs..]);
            indices.fill(-1);
            sliding.for_each_run(0..sliding.outputs, &mut |run| {
                let places = (run.input..).step_by(run.step);
                for (best, at) in indices[run.output..][..run.len].iter_mut().zip(places) {
                    let holds = |best: f64| best >= x[at] || best.is_nan();
                    if *best < 0 || !holds(x[*best as usize]) {
                        *best = at as i64;
                    }
                }
            });
            for index in indices.iter_mut().filter(|index| **index >= 0) {
                *index = (first + shape::offset(*index as usize, image, &strides)) as i64;
            }
        }
        Ok(())
    }

    fn work(&self, inputs: &[&TensorType], outputs: &[&TensorType]) -> u64 {
        plain(self).work(inputs, outputs)
    }

    fn export(&self, node: &mut Export, _inputs: &[&TensorType]) -> Result<()> {
        node.op = MaxPool::NAME;
        Ok(())
    }
}

core_ops!(MaxPoolWithIndices);

fn plain(op: &MaxPoolWithIndices) -> MaxPool {
    let MaxPoolWithIndices { kernel_shape, strides, dilations, pads, .. } = op.clone();
    MaxPool { kernel_shape, strides, dilations, pads }
}

quant_rules!(Computes: MaxPoolWithIndices => |op, cx| {
    let fits = op.pads.iter().zip(op.kernel_shape.iter().cycle()).all(|(pad, taps)| pad < taps);
    ensure!(fits, "a window may lie wholly in the padding");
    cx.ranked(|axis| axis >= 2)
});

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn the_first_of_equal_elements_wins_in_either_order() {
        let x = [tensor(&[1, 1, 2, 3], &[0f32, 0., 9., 9., 0., 0.])];
        for (column_major, index) in [(false, 2i64), (true, 4)] {
            let attrs = Attrs::new()
                .with("kernel_shape", vec![2i64, 3])
                .with("storage_order", column_major);
            let results = run_onnx(("MaxPool", 12), attrs, &x, 2).unwrap();
            assert_eq!(results, [tensor(&[1; 4], &[9f32]), tensor(&[1; 4], &[index])]);
        }
    }
}
