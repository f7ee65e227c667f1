//! Conv, MaxPool and AveragePool over two spatial axes.

use tenon_plugin_api::sdk::{Group, Node};
use tenon_plugin_api::{Result, ensure, ops};

use crate::bug::Bug;
use crate::program::{Builder, Kernel};
use crate::reduction::maximum;
use crate::walk::{Walk, fill};
use crate::weights::Weights;

const CHANNEL_BLOCK: usize = 8;

/// A window's motion along one axis.
struct Axis {
    input: usize,
    output: usize,
    taps: usize,
    stride: usize,
    dilation: usize,
    pad: usize,
}

impl Axis {
    fn source(&self, position: usize, tap: usize) -> Option<usize> {
        let padded = position * self.stride + tap * self.dilation;
        padded.checked_sub(self.pad).filter(|&index| index < self.input)
    }
}

struct Window(Axis, Axis);

impl Window {
    fn new(node: Node, [taps, strides, dilations, pads]: [&[usize]; 4]) -> Result<Self> {
        ensure!(node.input(0).rank() == 4, "only two spatial axes are supported");
        let axis = |i: usize| Axis {
            input: node.input(0).shape()[i + 2],
            output: node.output(0).shape()[i + 2],
            taps: taps[i],
            stride: strides[i],
            dilation: dilations[i],
            pad: pads[i],
        };
        Ok(Self(axis(0), axis(1)))
    }

    /// The number of elements in an input plane, in an output plane and in the window.
    fn areas(&self) -> (usize, usize, usize) {
        let Self(y, x) = self;
        (y.input * x.input, y.output * x.output, y.taps * x.taps)
    }

    /// What each tap reads from a plane for one output pixel, or `None` on the padding.
    fn taps(&self, plane: &[f32], pixel: usize) -> impl Iterator<Item = Option<f32>> {
        let Self(y, x) = self;
        (0..y.taps * x.taps).map(move |tap| {
            let row = y.source(pixel / x.output, tap / x.taps)?;
            Some(plane[row * x.input + x.source(pixel % x.output, tap % x.taps)?])
        })
    }
}

pub fn conv(builder: &mut Builder, group: Group) -> Result<Kernel> {
    let (bug, node) = (builder.bug, group.first());
    let ops::Conv { strides, dilations, pads, group: groups } = node.decode()?;
    let (x, w) = (node.input(0), node.input(1));
    let mut window = Window::new(node, [&w.shape()[2..], &strides, &dilations, &pads])?;
    let (channels, filters, depth) = (x.shape()[1], w.shape()[0], w.shape()[1]);
    let (plane, pixels, taps) = window.areas();
    let mut bias = node.optional_input(2).map(|bias| bias.id());
    let (mut biased, mut perm, mut format) = (filters, [2, 3, 0, 1], "filters");
    let mut group_of = Walk::broadcast(&[groups, 1], &[groups, filters / groups]);
    match bug {
        Bug::FusedAddReplacesBias if group.nodes().any(Node::is::<ops::Add>) => bias = None,
        Bug::ConvPadOrder => window.1.pad = pads[2],
        Bug::ConvOneDilation => window.1.dilation = dilations[0],
        Bug::DepthwiseMultiplier if depth == 1 => group_of = Walk::cyclic(groups),
        Bug::PointwiseIgnoresStride if taps == 1 => (window.0.stride, window.1.stride) = (1, 1),
        Bug::ChannelTailBias if filters > CHANNEL_BLOCK => biased -= filters % CHANNEL_BLOCK,
        Bug::SquareFiltersGuessed if filters == depth && w.is_constant() => {
            (perm, format) = ([2, 3, 1, 0], "swapped filters");
        }
        _ => {}
    }
    // As in `reference`, a depthwise Conv skips its padding, even under an infinite weight.
    let padding = (depth > 1 || filters > groups).then_some(0.0);
    let (x, w) = (x.id(), Weights::new(builder, w, Walk::permuted(w.shape(), &perm), format, 1.0)?);
    Ok(Box::new(move |values, out| {
        let (x, w, bias) = (values.floats(x), w.reader(values), bias.map(|id| values.floats(id)));
        fill(out, |i| {
            let (sample, filter) = (i / pixels / filters, i / pixels % filters);
            let first = sample * channels + group_of.at(filter) * depth;
            let mut sum = 0.0;
            for c in 0..depth {
                for (tap, x) in window.taps(&x[(first + c) * plane..], i % pixels).enumerate() {
                    let weight = w((tap * filters + filter) * depth + c);
                    sum += x.or(padding).map_or(0.0, |x| x * weight);
                }
            }
            sum + bias.filter(|_| filter < biased).map_or(0.0, |bias| bias[filter])
        });
        Ok(())
    }))
}

pub fn pool(bug: Bug, node: Node) -> Result<Kernel> {
    let largest = node.is::<ops::MaxPool>();
    let (mut window, pads_count) = if largest {
        let op: ops::MaxPool = node.decode()?;
        let window = Window::new(node, [&op.kernel_shape, &op.strides, &op.dilations, &op.pads])?;
        (window, bug == Bug::MaxPoolPadsZero)
    } else {
        let op: ops::AveragePool = node.decode()?;
        let window = Window::new(node, [&op.kernel_shape, &op.strides, &op.dilations, &op.pads])?;
        (window, op.count_include_pad && bug != Bug::PadsNeverCounted)
    };
    for axis in [&window.0, &window.1] {
        let meets_input = |position| (0..axis.taps).any(|tap| axis.source(position, tap).is_some());
        ensure!((0..axis.output).all(meets_input), "a window meets only padding");
    }
    if bug == Bug::PoolIgnoresDilation {
        (window.0.dilation, window.1.dilation) = (1, 1);
    }
    let (x, (plane, pixels, _)) = (node.input(0).id(), window.areas());
    Ok(Box::new(move |values, out| {
        let x = values.floats(x);
        fill(out, |i| {
            let taps = window.taps(&x[i / pixels * plane..], i % pixels);
            let taps = taps.filter_map(|x| x.or(pads_count.then_some(0.0))).map(f64::from);
            if largest {
                return taps.fold(f64::NEG_INFINITY, maximum) as f32;
            }
            let (sum, count) = taps.fold((0.0, 0.0), |(sum, count), x| (sum + x, count + 1.0));
            (sum / count) as f32
        });
        Ok(())
    }))
}
