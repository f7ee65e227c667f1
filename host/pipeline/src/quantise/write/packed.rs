//! Writes the products and lookups that read weights in blocks.

use tenon_ir::{Attrs, DType, NodeId, PackedTensor, Tensor, TensorType, ValueId};
use tenon_plugin_api::{Result, error};

use super::{Writer, transposed};
use crate::config::Form;
use crate::model::{Edge, Layer, append};
use crate::quantise::blocks::{Blocks, pack};
use crate::quantise::encoding::Encoding;

/// `MatMulNBits` may round its input to 8 bits in blocks, which is faster and loses next to nothing.
const ACCURACY_LEVEL: i64 = 4;

/// The arrays of one matrix, as an edge's encoding names them.
struct Stored<'a> {
    array: &'a str,
    /// The weights' name in the model.
    name: &'a str,
    blocks: Blocks,
    rows: usize,
    depth: usize,
    block_size: usize,
    form: Form,
}

impl Stored<'_> {
    fn attrs(&self) -> Attrs {
        Attrs::new().with("bits", self.blocks.bits).with("block_size", self.block_size)
    }

    /// Fields as a tensor of ONNX's own integers.
    fn integers(&self, shape: [usize; 2], fields: &[u8]) -> Result<Tensor> {
        let (ty, bytes) = (TensorType::new(DType::U8, shape), pack(fields, self.blocks.bits));
        match self.blocks.bits {
            4 => Tensor::narrow(ty, 4, Tensor::new([bytes.len()], &bytes)?),
            _ => Tensor::from_bytes(ty, &bytes),
        }
    }
}

impl<'a> Writer<'a> {
    fn stored(&self, edge: Edge, filter_axis: usize) -> Result<Stored<'a>> {
        let (encoding, shape): (&'a Encoding, _) =
            (self.encodings[&edge], self.model.shape(edge.value));
        let both = encoding.array.as_deref().zip(encoding.block_size);
        let (array, block_size) =
            both.ok_or_else(|| error!("`array` and `block_size` go together"))?;
        let [rows, depth] = [shape[filter_axis], shape[1 - filter_axis]];
        let blocks =
            Blocks::from_arrays(self.arrays, array, [rows, depth], encoding.nbits, block_size)?;
        let (name, form) =
            (&self.model.graph[edge.value].name, encoding.form.unwrap_or(Form::Standard));
        Ok(Stored { array, name, blocks, rows, depth, block_size, form })
    }

    /// Whether both a layer and a lookup read an array.
    fn is_tied(&self, array: &str) -> bool {
        let readers = self.encodings.iter().filter(|(_, it)| it.array.as_deref() == Some(array));
        let mut are_layers = readers.map(|(&edge, _)| self.model.layer_of(edge).is_some());
        are_layers.clone().any(|it| it) && are_layers.any(|it| !it)
    }

    /// The layer's product, without its bias.
    pub(super) fn block_product(&mut self, layer: Layer, x: ValueId) -> Result<ValueId> {
        let stored = self.stored(layer.weights, layer.filter_axis)?;
        let name = self.model.graph[layer.node].name();
        if stored.form == Form::OnnxRuntime {
            let [bytes, scales, zero_points] = self.operands(&stored)?;
            let attrs = stored.attrs().with("K", stored.depth).with("N", stored.rows);
            let (op, attrs) =
                ("com.microsoft::MatMulNBits", attrs.with("accuracy_level", ACCURACY_LEVEL));
            return Ok(append(&mut self.graph, name, op, &[x, bytes, scales, zero_points], attrs));
        }
        let is_tied = self.is_tied(stored.array);
        let mut weights = self.dequantised(&stored, !is_tied)?;
        if is_tied {
            let attrs = Attrs::new().with("perm", vec![1i64, 0]);
            weights =
                append(&mut self.graph, &format!("{name}_weights"), "Transpose", &[weights], attrs);
        }
        Ok(append(&mut self.graph, name, "MatMul", &[x, weights], Attrs::new()))
    }

    pub(super) fn block_lookup(&mut self, id: NodeId, table: Edge) -> Result<ValueId> {
        let (stored, node) = (self.stored(table, 0)?, &self.model.graph[id]);
        let (name, indices) = (node.name(), node.inputs[1]);
        // Releases of ONNX Runtime differ on whether each row's zero points start on a new byte.
        let fills_bytes = (stored.depth / stored.block_size * stored.blocks.bits).is_multiple_of(8);
        if stored.form == Form::OnnxRuntime && fills_bytes {
            let [bytes, scales, zero_points] = self.operands(&stored)?;
            let bytes = self.reshape(&format!("{name}_rows"), bytes, &[stored.rows as i64, -1])?;
            let op = "com.microsoft::GatherBlockQuantized";
            return Ok(append(
                &mut self.graph,
                name,
                op,
                &[bytes, indices, scales, zero_points],
                stored.attrs(),
            ));
        }
        if stored.form == Form::Standard && self.is_tied(stored.array) {
            let real = self.dequantised(&stored, false)?;
            return Ok(append(&mut self.graph, name, "Gather", &[real, indices], Attrs::new()));
        }
        self.unpacked_rows(&stored, name, indices)
    }

    /// ONNX's `Gather` takes no 4-bit integers, and a runtime would dequantise the whole table in
    /// each run. So this picks bytes, and looks up the two fields of each.
    fn unpacked_rows(&mut self, stored: &Stored, name: &str, indices: ValueId) -> Result<ValueId> {
        let Blocks { bits, stored: bytes, scales, zero_points } = &stored.blocks;
        let (rows, count, per_byte) = (stored.rows, stored.depth / stored.block_size, 8 / bits);
        let constants = self.shared(stored.array, "rows", |writer| {
            let bytes = bytes.reshaped([rows, count, stored.block_size / per_byte])?;
            let zero_points = zero_points.reshaped([rows, count, 1, 1])?;
            Ok([
                writer.graph.add_constant(format!("{}_quantised", stored.name), bytes),
                writer.scales(stored.name, &[rows, count, 1, 1], &scales.to_vec()?)?,
                writer.graph.add_constant(format!("{}_zero_point", stored.name), zero_points),
            ])
        })?;
        let fields =
            (0..256 * per_byte).map(|at| ((at / per_byte) >> (at % per_byte * bits)) % (1 << bits));
        let fields = Tensor::new([256, per_byte], &Vec::from_iter(fields.map(|it| it as f32)))?;
        let fields = self.graph.add_constant("fields_of_bytes", fields);
        let mut add = |role: &str, op, inputs: &[_], attrs| {
            append(&mut self.graph, &format!("{name}{role}"), op, inputs, attrs)
        };
        let to = |dtype| Attrs::new().with("to", dtype);
        let bytes = add("", "Gather", &[constants[0], indices], Attrs::new());
        let scales = add("_scale", "Gather", &[constants[1], indices], Attrs::new());
        let zero_points = add("_zero_point", "Gather", &[constants[2], indices], Attrs::new());
        let zero_points = add("_zero", "Cast", &[zero_points], to(DType::F32));
        let bytes = add("_bytes", "Cast", &[bytes], to(DType::I32));
        let fields = add("_fields", "Gather", &[fields, bytes], Attrs::new());
        let steps = add("_steps", "Sub", &[fields, zero_points], Attrs::new());
        let real = add("_blocks", "Mul", &[steps, scales], Attrs::new());
        let mut shape = vec![0; self.model.shape(indices).len()];
        shape.push(stored.depth as i64);
        self.reshape(&format!("{name}_real"), real, &shape)
    }

    fn reshape(&mut self, name: &str, x: ValueId, shape: &[i64]) -> Result<ValueId> {
        let shape =
            self.graph.add_constant(format!("{name}_shape"), Tensor::new([shape.len()], shape)?);
        Ok(append(&mut self.graph, name, "Reshape", &[x, shape], Attrs::new()))
    }

    /// What `make` gives, once for all the readers of an array.
    fn shared(
        &mut self,
        array: &str,
        role: &'static str,
        make: impl FnOnce(&mut Self) -> Result<[ValueId; 3]>,
    ) -> Result<[ValueId; 3]> {
        let key = (array.to_owned(), role);
        if let Some(&made) = self.packed.get(&key) {
            return Ok(made);
        }
        let made = make(self)?;
        self.packed.insert(key, made);
        Ok(made)
    }

    /// The bytes, the scales and the zero points as ONNX Runtime's own operators take them.
    fn operands(&mut self, stored: &Stored) -> Result<[ValueId; 3]> {
        let Blocks { bits, stored: bytes, scales, zero_points } = &stored.blocks;
        let (rows, count) = (stored.rows, stored.depth / stored.block_size);
        self.shared(stored.array, "operands", |writer| {
            let bytes = bytes.reshaped([rows, count, stored.block_size * bits / 8])?;
            let packed: Vec<_> =
                zero_points.bytes().chunks(count).flat_map(|it| pack(it, *bits)).collect();
            let packed = Tensor::new([rows, packed.len() / rows], &packed)?;
            Ok([
                writer.graph.add_constant(format!("{}_quantised", stored.name), bytes),
                writer.scales(stored.name, &[rows, count], &scales.to_vec()?)?,
                writer.graph.add_constant(format!("{}_zero_point", stored.name), packed),
            ])
        })
    }

    /// The real weights, with a column or a row for each filter.
    fn dequantised(&mut self, stored: &Stored, in_columns: bool) -> Result<ValueId> {
        let (rows, depth, count) = (stored.rows, stored.depth, stored.depth / stored.block_size);
        let role = if in_columns { "columns" } else { "real" };
        let [real, ..] = self.shared(stored.array, role, |writer| {
            let (mut fields, mut scales) =
                (stored.blocks.fields(), stored.blocks.scales.to_vec::<f32>()?);
            let mut zero_points = stored.blocks.zero_points.bytes().to_vec();
            let (mut whole, mut blocks) = ([rows, depth], [rows, count]);
            if in_columns {
                (fields, scales) = (transposed(&fields, depth), transposed(&scales, count));
                zero_points = transposed(&zero_points, count);
                (whole, blocks) = ([depth, rows], [count, rows]);
            }
            let (name, scales) = (stored.name, writer.scales(stored.name, &blocks, &scales)?);
            let graph = &mut writer.graph;
            let fields =
                graph.add_constant(format!("{name}_quantised"), stored.integers(whole, &fields)?);
            let zero_points = graph
                .add_constant(format!("{name}_zero_point"), stored.integers(blocks, &zero_points)?);
            let attrs = Attrs::new()
                .with("axis", usize::from(!in_columns))
                .with("block_size", stored.block_size);
            let inputs = [fields, scales, zero_points];
            writer.has_blocks = true;
            Ok([append(graph, &format!("{name}_dequantised"), "DequantizeLinear", &inputs, attrs);
                3])
        })?;
        Ok(real)
    }
}
