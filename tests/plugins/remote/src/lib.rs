//! A backend on a simulated device. The host would crash on its addresses, and its streams put off their
//! work, so a missed copy or wait fails on any machine.
#![allow(unsafe_code)]

mod board;
mod stream;

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Arc;

use tenon_plugin_api::sdk::{Backend, Compiled, DLDevice, Device, Executable, Group, Region, Run};
use tenon_plugin_api::sdk::{Transfer, Update};
use tenon_plugin_api::{DType, Result, ensure, error, export_backend};

use self::board::Board;
use self::stream::Stream;

export_backend!(|config, _host| {
    Ok(Remote {
        ops: config.option("ops")?,
        board: Board::numbered(config.option("device")?),
        capacity: config.option("capacity")?,
        skipped_wait: config.option("skipped_wait")?,
    })
});

struct Remote {
    ops: String,
    board: &'static Board,
    capacity: usize,
    skipped_wait: usize,
}

impl Backend for Remote {
    fn check(&self, group: Group) -> Result<()> {
        let node = group.root();
        ensure!(self.ops.split(' ').any(|op| op == node.op()), "{} is not supported", node.op());
        ensure!(
            group.inputs().all(|it| it.shape() == node.output(0).shape()),
            "it cannot broadcast"
        );
        group.require_dtypes(&[DType::F32])
    }

    fn compile(&self, region: Region) -> Result<Compiled> {
        let (mut constants, mut steps) = (BTreeMap::new(), Vec::new());
        for node in region.groups().map(|group| group.root()) {
            for input in node.inputs().filter(|input| input.is_constant()) {
                constants.insert(input.id(), input.to_vec::<f32>()?);
            }
            let function: Function = match node.op() {
                "Relu" => |a, _| a.clamp(0., f32::INFINITY),
                "Neg" => |a, _| -a,
                _ => |a, b| a + b,
            };
            let ids = Vec::from_iter(node.inputs().map(|input| input.id()));
            steps.push((function, [ids[0], ids[ids.len() - 1], node.output(0).id()]));
        }
        let boundary = Vec::from_iter(
            region.inputs().chain(region.outputs()).map(|it| (it.id(), it.elements())),
        );
        let is_alike = region
            .inputs()
            .next()
            .zip(region.outputs().next())
            .is_some_and(|(a, b)| a.shape() == b.shape());
        Ok(Compiled::new(Program(Arc::new(Code {
            board: self.board,
            constants,
            steps,
            boundary,
            is_alike,
        }))))
    }

    fn device(&self) -> Option<&dyn Device> {
        Some(self)
    }
}

impl Device for Remote {
    fn location(&self) -> DLDevice {
        self.board.location
    }

    fn allocate(&self, bytes: usize) -> Result<*mut c_void> {
        self.board.allocate(bytes, self.capacity).map(std::ptr::without_provenance_mut)
    }

    unsafe fn free(&self, address: *mut c_void) -> Result<()> {
        self.board.free(address.addr())
    }

    fn create_stream(&self) -> Result<*mut c_void> {
        Ok(Box::into_raw(Box::new(Stream::new())).cast())
    }

    unsafe fn release_stream(&self, stream: *mut c_void) -> Result<()> {
        // SAFETY: it comes from `create_stream`.
        drop(unsafe { Box::from_raw(stream.cast::<Stream>()) });
        Ok(())
    }

    unsafe fn copy(
        &self,
        &Transfer { to, from, bytes, direction }: &Transfer,
        stream: *mut c_void,
    ) -> Result<()> {
        let (board, places) = (self.board, (to.expose_provenance(), from.expose_provenance()));
        // SAFETY: the stream is live, and so are both places until it has been waited for.
        unsafe { (*stream.cast::<Stream>()).queue(move || board.copy(places, bytes, direction)) }
    }

    unsafe fn wait(&self, stream: *mut c_void) -> Result<()> {
        if self.board.count_wait() == self.skipped_wait {
            return Ok(());
        }
        // SAFETY: the stream is live.
        unsafe { &*stream.cast::<Stream>() }.wait()
    }
}

type Function = fn(f32, f32) -> f32;

struct Program(Arc<Code>);

struct Code {
    board: &'static Board,
    constants: BTreeMap<usize, Vec<f32>>,
    /// Each has the ids of two operands and a result.
    steps: Vec<(Function, [usize; 3])>,
    /// The id and the element count of each input, and then of each output.
    boundary: Vec<(usize, usize)>,
    /// Whether the first output can take over the first input.
    is_alike: bool,
}

impl Executable for Program {
    type Context = ();

    fn context(&self) -> Result<()> {
        Ok(())
    }

    fn updates(&self) -> Vec<Update> {
        Vec::from_iter(self.0.is_alike.then_some(Update { input: 0, output: 0 }))
    }

    fn run(&self, (): &mut (), run: Run) -> Result<()> {
        let (code, input_count) = (self.0.clone(), run.inputs.len());
        let inputs = run
            .inputs
            .iter()
            .map(|it| if it.is_in_output() { run.outputs[0].dlpack() } else { it.dlpack() });
        let mut addresses = Vec::new();
        for tensor in inputs.chain(run.outputs.iter().map(|it| it.dlpack())) {
            ensure!(tensor.device == code.board.location, "a tensor is on {}", tensor.device);
            ensure!(tensor.data.addr().is_multiple_of(256), "a tensor is not aligned");
            addresses.push(tensor.data.addr());
        }
        // SAFETY: the host gives one of this device's streams, if any.
        let stream = unsafe { run.stream.cast::<Stream>().as_ref() };
        stream
            .ok_or_else(|| error!("there is no stream"))?
            .queue(move || code.compute(&addresses, input_count))
    }
}

impl Code {
    fn compute(&self, addresses: &[usize], input_count: usize) -> Result<()> {
        let (mut values, places) = (self.constants.clone(), || self.boundary.iter().zip(addresses));
        for (&(id, count), &address) in places().take(input_count) {
            let bytes = self.board.read(address, 4 * count)?;
            values
                .insert(id, bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect());
        }
        for (function, [a, b, result]) in &self.steps {
            let pairs = values[a].iter().zip(&values[b]);
            values.insert(*result, pairs.map(|(&a, &b)| function(a, b)).collect());
        }
        places().skip(input_count).try_for_each(|((id, _), &address)| {
            self.board
                .write(address, &Vec::from_iter(values[id].iter().flat_map(|it| it.to_le_bytes())))
        })
    }
}
