//! Seeded random shapes, windows and layouts on `dnnl`, against `reference`. oneDNN picks among
//! many kernels by these, so a table of cases reaches few of them.

use fastrand::Rng;
use tenon_manager::Services;
use tenon_tests::{Case, dnnl};

const CASES: u64 = 60;

/// A model that grows one statement at a time.
struct Model {
    random: Rng,
    tensors: String,
    body: String,
    names: usize,
}

impl Model {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn sizes(&mut self, count: usize, choices: &[usize]) -> Vec<usize> {
        (0..count).map(|_| self.pick(choices)).collect()
    }

    fn name(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }

    fn node(&mut self, call: String) -> String {
        let name = self.name("v");
        self.body += &format!("{name} = {call}\n");
        name
    }

    fn ints(&mut self, values: &[usize]) -> String {
        let name = self.name("i");
        self.body += &format!("{name}: i64[{}] = {values:?}\n", values.len());
        name
    }

    /// An input, half the time behind a transpose so that it arrives in any layout.
    fn input(&mut self, shape: &[usize]) -> String {
        let mut perm: Vec<_> = (0..shape.len()).collect();
        if self.random.bool() {
            self.random.shuffle(&mut perm);
        }
        let mut stored = shape.to_vec();
        perm.iter().zip(shape).for_each(|(&axis, &size)| stored[axis] = size);
        let name = self.name("x");
        self.tensors += &format!("{name}{stored:?} ");
        if perm.is_sorted() { name } else { self.node(format!("Transpose({name}, perm={perm:?})")) }
    }

    fn operand(&mut self, shape: &[usize]) -> String {
        if self.random.u8(..3) == 0 {
            return self.input(shape);
        }
        let name = self.name("K");
        self.tensors += &format!("{name}{shape:?} ");
        name
    }

    /// A shape that broadcasts to `shape`.
    fn part_of(&mut self, shape: &[usize]) -> Vec<usize> {
        let (kept, first) =
            (self.pick(&[0.0, 0.4, 0.7, 1.0]), self.pick(&[0, 0, 1]).min(shape.len()));
        shape[first..].iter().map(|&size| if self.random.f32() < kept { size } else { 1 }).collect()
    }

    /// Elementwise nodes that may fuse into `y`.
    fn epilogue(&mut self, mut y: String, shape: &[usize]) -> String {
        for op in ["Add", "Mul", "Add"] {
            if self.random.bool() {
                let part = self.part_of(shape);
                let mut other = self.operand(&part);
                if self.random.bool() {
                    // A temporary, which may be overwritten.
                    other = self.node(format!("Tanh({other})"));
                }
                let (a, b) = if self.random.bool() { (y, other) } else { (other, y) };
                y = self.node(format!("{op}({a}, {b})"));
            }
        }
        let activation = self.pick(&["Identity", "Relu", "HardSwish", "LeakyRelu"]);
        self.node(format!("{activation}({y})"))
    }

    /// A window's kernel, the attributes of the rest, and the sizes of a long and a short side.
    fn window(&mut self) -> (Vec<usize>, String, Vec<usize>, Vec<usize>) {
        let axes = self.pick(&[1, 2, 2, 2, 3]);
        let (kernel, strides) =
            (self.sizes(axes, &[1, 2, 3, 3, 4]), self.sizes(axes, &[1, 1, 2, 3]));
        let (dilations, mut short) =
            (self.sizes(axes, &[1, 1, 1, 2]), self.sizes(axes, &[1, 2, 3, 5]));
        let (mut pads, mut long) = (vec![0; 2 * axes], Vec::new());
        for axis in 0..axes {
            if axis == axes - 1 && self.random.u8(..4) == 0 {
                short[axis] = 33;
            }
            let mut size =
                (short[axis] - 1) * strides[axis] + (kernel[axis] - 1) * dilations[axis] + 1;
            for side in [axis, axes + axis] {
                pads[side] = self.random.usize(..kernel[axis].min(size));
                size -= pads[side];
            }
            long.push(size);
        }
        let attrs = format!("strides={strides:?}, dilations={dilations:?}, pads={pads:?}");
        (kernel, attrs, long, short)
    }
}

/// Checks models whose output `build` gives. Nodes may be declined, but not in most of them.
fn check(build: impl Fn(&mut Model) -> String) {
    let mut whole = 0;
    for seed in 0..CASES {
        let random = Rng::with_seed(seed);
        let mut model = Model { random, tensors: String::new(), body: String::new(), names: 0 };
        let y = build(&mut model);
        let case = Case::new(&model.tensors, &format!("{}return {y}", model.body));
        let finite_math = format!("finite_math={}", seed % 2 == 0);
        let report = case.run(dnnl(&[&finite_math], &Services::new(1 + seed as usize % 3)));
        let failed = report.declined.iter().find(|it| it.reason.contains("could not"));
        assert!(failed.is_none(), "{failed:?}\n{}\n{}", model.tensors, model.body);
        whole += u64::from(report.regions.iter().all(|region| region.backend == "dnnl"));
    }
    assert!(whole > CASES * 3 / 4, "only {whole} models ran wholly on dnnl");
}

fn convolution(model: &mut Model, transposed: bool) -> String {
    let (kernel, attrs, long, short) = model.window();
    let (batch, group) = (model.pick(&[1, 1, 2]), model.pick(&[1, 1, 2, 17]));
    let widths: &[usize] = if group == 17 { &[1, 1, 1, 2] } else { &[1, 3, 8, 16, 19] };
    let (from, to) = (model.pick(widths), model.pick(widths));
    let (op, weights, input, output) = match transposed {
        false => ("Conv", [to * group, from], long, short),
        true => ("ConvTranspose", [from * group, to], short, long),
    };
    let x = model.input(&[&[batch, from * group], &input[..]].concat());
    let weights = model.operand(&[&weights, &kernel[..]].concat());
    let bias = if model.random.bool() { model.operand(&[to * group]) } else { "_".into() };
    let y = model.node(format!("{op}({x}, {weights}, {bias}, {attrs}, group={group})"));
    model.epilogue(y, &[&[batch, to * group], &output[..]].concat())
}

#[test]
#[ignore = "needs oneDNN: run scripts/test"]
fn convolutions() {
    check(|model| convolution(model, false));
}

#[test]
#[ignore = "needs oneDNN: run scripts/test"]
fn transposed_convolutions() {
    check(|model| convolution(model, true));
}

#[test]
#[ignore = "needs oneDNN: run scripts/test"]
fn pools() {
    check(|model| {
        let (kernel, attrs, long, _) = model.window();
        let leading = [model.pick(&[1, 2]), model.pick(&[1, 3, 16, 21])];
        let x = model.input(&[&leading, &long[..]].concat());
        let (op, mode) = model.pick(&[
            ("MaxPool", "ceil_mode=0"),
            ("AveragePool", "count_include_pad=0"),
            ("AveragePool", "count_include_pad=1"),
        ]);
        model.node(format!("{op}({x}, kernel_shape={kernel:?}, {attrs}, {mode})"))
    });
}

#[test]
#[ignore = "needs oneDNN: run scripts/test"]
fn products() {
    check(|model| {
        let [rows, depth, columns] = [(); 3].map(|()| model.pick(&[1, 2, 7, 16, 35, 70]));
        let rank = model.pick(&[0, 1, 2, 2, 3]);
        let batch = model.sizes(rank, &[1, 2, 3]);
        let mut batches =
            [batch.clone(), if model.random.bool() { model.part_of(&batch) } else { vec![] }];
        if model.random.u8(..4) == 0 {
            batches.reverse();
        }
        let a = model.input(&[&batches[0][..], &[rows, depth]].concat());
        let b = model.operand(&[&batches[1][..], &[depth, columns]].concat());
        let y = model.node(format!("MatMul({a}, {b})"));
        model.epilogue(y, &[&batch[..], &[rows, columns]].concat())
    });
}

#[test]
#[ignore = "needs oneDNN: run scripts/test"]
fn attention() {
    check(|model| {
        let [batch, heads] = [(); 2].map(|()| model.pick(&[1, 2, 3]));
        let [queries, keys, size, values] = [(); 4].map(|()| model.pick(&[1, 5, 16, 33]));
        let [q, k, v] = [[queries, size], [keys, size], [keys, values]].map(|[tokens, size]| {
            if model.random.bool() {
                return model.input(&[batch, heads, tokens, size]);
            }
            let x = model.input(&[batch, tokens, heads, size]);
            model.node(format!("Transpose({x}, perm=[0,2,1,3])"))
        });
        let t = model.node(format!("Transpose({k}, perm=[0,1,3,2])"));
        let scores = model.node(format!("MatMul({q}, {t})"));
        let mask = model.part_of(&[batch, heads, queries, keys]);
        let mask = model.operand(&mask);
        let masked = model.node(format!("Add({scores}, {mask})"));
        let probabilities = model.node(format!("Softmax({masked})"));
        model.node(format!("MatMul({probabilities}, {v})"))
    });
}

#[test]
#[ignore = "needs oneDNN: run scripts/test"]
fn chains_of_views_and_broadcasts() {
    check(|model| {
        let rank = model.random.usize(1..=5);
        let mut shape = model.sizes(rank, &[1, 2, 3, 4, 18]);
        let mut y = model.input(&shape);
        let mut outputs = Vec::new();
        for _ in 0..4 {
            y = link(model, &y, &mut shape);
            if model.random.u8(..4) == 0 {
                outputs.push(model.node(format!("Identity({y})")));
            }
        }
        outputs.push(y);
        outputs.join(", ")
    });
}

/// One more node after `y`, which updates `shape`.
fn link(model: &mut Model, y: &str, shape: &mut [usize]) -> String {
    let axis = model.random.usize(..shape.len());
    let call = match model.random.u8(..9) {
        0 => {
            model.random.shuffle(shape);
            format!("Reshape({y}, {})", model.ints(shape))
        }
        1 => {
            shape.reverse();
            format!("Transpose({y})")
        }
        2 => {
            shape[axis] = 1;
            format!("{}({y}, {})", model.pick(&["ReduceSum", "ReduceMean"]), model.ints(&[axis]))
        }
        3 => {
            let (start, step) = (model.random.usize(..shape[axis]), model.pick(&[1, 2]));
            let operands = [start, shape[axis], axis, step].map(|value| model.ints(&[value]));
            shape[axis] = (shape[axis] - start).div_ceil(step);
            format!("Slice({y}, {})", operands.join(", "))
        }
        4 => {
            let size = std::mem::replace(&mut shape[axis], 2);
            let other = model.operand(shape);
            shape[axis] += size;
            format!("Concat({y}, {other}, axis={axis})")
        }
        5 => format!("Softmax({y}, axis={axis})"),
        6 => format!("Mul({y}, {y})"),
        _ => {
            let (op, part) = (model.pick(&["Add", "Sub", "Mul", "Min"]), model.part_of(shape));
            let other = model.operand(&part);
            if model.random.bool() {
                format!("{op}({y}, {other})")
            } else {
                format!("{op}({other}, {y})")
            }
        }
    };
    model.node(call)
}
