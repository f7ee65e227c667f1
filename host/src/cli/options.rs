//! The options that the commands on a model share.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use clap::builder::{PathBufValueParser, PossibleValuesParser, TypedValueParser};
use tenon_formats::disk::{OwnedFolder, refuse_input};
use tenon_formats::{Access, NamedTensors, Ports, TensorSource};
use tenon_ir::Graph;
use tenon_manager::{Backend, Need, Registry, Services};
use tenon_partition::Rule;
use tenon_passes::freedom::{Freedom, Ranges};
use tenon_passes::{Instrument, PassContext};
use tenon_runtime::{Choices, SessionOptions, check_ranges, order_inputs};
use tenon_tools::{dump_regions, fix_sizes, random_inputs};

use crate::error::Result;

#[derive(clap::Args)]
pub struct Model {
    /// An ONNX file, a text graph or a bundle
    pub model: PathBuf,

    /// The inputs: a .npz, .npy, .safetensors or .pb file, or a test_data_set folder; may be
    /// repeated [default: seeded random data]
    #[arg(long, value_name = "[NAME=]FILE", value_parser = tensor_source())]
    inputs: Vec<TensorSource>,

    /// The shape of an input's random data; may be repeated
    #[arg(long, value_name = "NAME=1x3x224x224", value_parser = parse_shape, conflicts_with = "inputs")]
    shape: Vec<(String, Vec<usize>)>,

    /// The size of a dimension that the model's inputs name, or a range of sizes to plan for at
    /// once; may be repeated
    #[arg(long, value_name = "NAME=N|LOW..HIGH", value_parser = parse_size)]
    size: Vec<(String, RangeInclusive<usize>)>,

    /// Map the model's own files, not private copies; nothing may then change them in place
    #[arg(long)]
    map_weights: bool,
}

impl Model {
    pub fn open(&self, registry: &Registry) -> Result<tenon_formats::Model> {
        let access = if self.map_weights { Access::Shared } else { Access::Private };
        Ok(tenon_formats::Model::open(&self.model, access, registry)?)
    }

    /// Opens the model for a command that will write `output`, which must not be one of its inputs.
    pub fn open_for(
        &self,
        output: Option<&Path>,
        registry: &Registry,
    ) -> Result<tenon_formats::Model> {
        let model = self.open(registry)?;
        output.map(|output| refuse_input(output, self.files(&model))).transpose()?;
        Ok(model)
    }

    /// Every file that the command reads.
    pub fn files(&self, model: &tenon_formats::Model) -> Vec<PathBuf> {
        model
            .files(&self.model)
            .into_iter()
            .chain(self.inputs.iter().flat_map(TensorSource::files))
            .collect()
    }

    /// Whether the user has said anything about the inputs.
    pub fn has_inputs(&self) -> bool {
        !self.inputs.is_empty() || !self.shape.is_empty() || !self.size.is_empty()
    }

    /// The dimensions for which the last `--size` gives more than one size.
    pub fn ranges(&self) -> Ranges {
        let mut ranges = Ranges::from_iter(self.size.iter().cloned());
        ranges.retain(|_, range| range.start() != range.end());
        ranges
    }

    /// The model with the dimensions fixed for which `--size` gives one size.
    pub fn sized(&self, graph: &Graph) -> Result<Graph> {
        let (mut graph, ranges) = (graph.clone(), self.ranges());
        check_ranges(&graph, &ranges)?;
        let mut sizes = self.largest_sizes();
        sizes.retain(|(name, _)| !ranges.contains_key(name));
        fix_sizes(&mut graph, &sizes)?;
        Ok(graph)
    }

    fn largest_sizes(&self) -> Vec<(String, usize)> {
        self.size.iter().map(|(name, range)| (name.clone(), *range.end())).collect()
    }

    /// The given inputs, checked against the model, or else random ones.
    pub fn inputs(&self, graph: &Graph) -> Result<NamedTensors> {
        let sized = &self.sized(graph)?;
        let inputs = match &self.inputs[..] {
            sources @ [_, ..] => {
                let inputs = read_tensors(sources, &Ports::inputs(graph))?;
                let paths = Vec::from_iter(sources.iter().map(|it| it.path.to_string_lossy()));
                order_inputs(sized, &inputs)
                    .map_err(|why| format!("{}: {why}", paths.join(", ")))?;
                inputs
            }
            [] if self.shape.is_empty() => {
                let mut largest = graph.clone();
                fix_sizes(&mut largest, &self.largest_sizes())?;
                random_inputs(&largest, &[])?
            }
            [] => random_inputs(sized, &self.shape)?,
        };
        self.check_in_ranges(sized, &inputs)?;
        Ok(inputs)
    }

    fn check_in_ranges(&self, graph: &Graph, inputs: &NamedTensors) -> Result {
        let ranges = self.ranges();
        for (&input, tensor) in graph.inputs.iter().zip(order_inputs(graph, inputs)?) {
            for (axis, size) in tensor.shape().iter().enumerate() {
                let label = Freedom::label(graph, input, axis);
                if let Some(range) = ranges.get(&label).filter(|range| !range.contains(size)) {
                    let (name, low, high) = (&graph[input].name, range.start(), range.end());
                    return Err(format!(
                        "`{label}` is {size} in input `{name}`, and --size gives it {low}..{high}"
                    )
                    .into());
                }
            }
        }
        Ok(())
    }

    /// Lets an input's contents be built into what is written, unless they were made up.
    pub fn allow_fixed_inputs(&self, model: &Graph, specialised: &Graph) -> Result {
        let is_kept = |name| specialised.inputs.iter().any(|&it| specialised[it].name == name);
        let names = model.inputs.iter().map(|&input| &model[input].name);
        for name in names.filter(|&name| !is_kept(name.clone())) {
            if self.inputs.is_empty() {
                return Err(format!(
                    "the contents of input `{name}` decide a shape: give --inputs"
                )
                .into());
            }
            tracing::warn!("input `{name}` decides a shape, so its contents are built in");
        }
        Ok(())
    }
}

/// Accepts `FILE` or `NAME=FILE`.
pub fn tensor_source() -> impl TypedValueParser<Value = TensorSource> {
    PathBufValueParser::new().map(TensorSource::from)
}

/// The tensors of all the sources, under the names of their ports.
pub fn read_tensors(sources: &[TensorSource], ports: &Ports) -> Result<NamedTensors> {
    Ok(sources.iter().map(|source| source.read(ports)).collect::<Result<Vec<_>, _>>()?.concat())
}

fn parse_shape(text: &str) -> Result<(String, Vec<usize>), String> {
    let wrong = || "expected NAME=1x3x224x224, or NAME= for a scalar".to_string();
    let (name, sizes) = text.rsplit_once('=').ok_or_else(wrong)?;
    let sizes = sizes.split(['x', 'X', ',']).filter(|_| !sizes.is_empty());
    let sizes = sizes.map(|size| size.trim().parse().map_err(|_| wrong()));
    Ok((name.into(), sizes.collect::<Result<_, _>>()?))
}

fn parse_size(text: &str) -> Result<(String, RangeInclusive<usize>), &'static str> {
    let parse = |(name, sizes): (&str, &str)| {
        let (low, high) = sizes.split_once("..").unwrap_or((sizes, sizes));
        Some((name.into(), low.parse().ok()?..=high.parse().ok()?))
    };
    text.rsplit_once('=').and_then(parse).ok_or("expected NAME=128 or NAME=1..256")
}

#[derive(clap::Args)]
#[command(next_help_heading = "Backends")]
pub struct Loading {
    /// Set one of a backend's options; may be repeated
    #[arg(long, value_name = "BACKEND.KEY=VALUE")]
    option: Vec<String>,

    /// How many threads compute [default: one for each physical core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=Services::MAX_THREADS as u64))]
    threads: Option<u64>,
}

impl Loading {
    /// The backend with this name, which will only emit.
    pub fn emitter(&self, registry: &Registry, name: String) -> Result<Backend> {
        Ok(registry.backends(Some(&[name]), &self.option, &self.services(), Need::Emit)?.remove(0))
    }

    fn services(&self) -> Arc<Services> {
        Services::new(self.threads.unwrap_or(0) as usize)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Backends")]
pub struct Planning {
    /// The backends in order of priority [default: the available in-process ones]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    backends: Option<Vec<String>>,

    /// Put nodes on a backend, as in `op:Conv=dnnl` or `/layer4/*=torch`; the last match wins
    #[arg(long, value_name = "RULE")]
    place: Vec<Rule>,

    /// Fail rather than fall back to `reference`
    #[arg(long)]
    strict: bool,

    /// Place nodes by measurement, for at most this long; the result is cached
    #[arg(long, value_name = "SECONDS", num_args = 0..=1, require_equals = true, default_missing_value = "30", value_parser = parse_seconds)]
    tune: Option<Duration>,

    /// Multiply in this type, on the backends that offer it [default: f32]
    #[arg(long, value_name = "TYPE", value_parser = ["f32", "tf32", "f16", "bf16"], ignore_case = true)]
    precision: Option<String>,

    /// Use the compiled code in a bundle, which then runs with your rights
    #[arg(long)]
    trust_bundle: bool,

    #[command(flatten)]
    loading: Loading,

    #[command(flatten)]
    passes: Passes,
}

impl Planning {
    /// The options of a session, and the services that its backends share.
    pub fn load(
        &self,
        (model, ranges): (&tenon_formats::Model, Ranges),
        registry: &Registry,
        need: Need,
    ) -> Result<(SessionOptions, Arc<Services>)> {
        self.load_with(&self.choices(ranges), model, registry, need)
    }

    /// What the flags ask for.
    pub fn choices(&self, ranges: Ranges) -> Choices {
        let mut choices = Choices::default();
        (choices.backends, choices.rules) = (self.backends.clone(), self.place.clone());
        (choices.strict, choices.options) = (self.strict, self.loading.option.clone());
        (choices.trust_bundle, choices.ranges) = (self.trust_bundle, ranges);
        (choices.precision, choices.tune) = (self.precision(), self.tune);
        choices
    }

    /// Like [`load`](Self::load), with other choices than the flags'.
    pub fn load_with(
        &self,
        choices: &Choices,
        model: &tenon_formats::Model,
        registry: &Registry,
        need: Need,
    ) -> Result<(SessionOptions, Arc<Services>)> {
        let (services, need) =
            (self.loading.services(), if self.tune.is_some() { Need::Run } else { need });
        Ok((
            SessionOptions::for_model(
                choices,
                model,
                self.passes.context()?,
                (registry, &services),
                need,
            )?,
            services,
        ))
    }

    pub fn precision(&self) -> Option<String> {
        self.precision.as_deref().map(str::to_lowercase)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Backends")]
pub struct Dumping {
    /// First write each region here as a model, with its inputs and its expected outputs
    #[arg(long, value_name = "DIR")]
    dump_regions: Option<PathBuf>,

    /// Write the regions even where that replaces files that Tenon did not write
    #[arg(long, requires = "dump_regions")]
    force: bool,
}

impl Dumping {
    /// Writes the regions, if that is asked for. `files` are those that the command reads.
    pub fn write(
        &self,
        (model, inputs): (&Graph, &NamedTensors),
        options: &SessionOptions,
        files: &[PathBuf],
    ) -> Result {
        let Some(path) = &self.dump_regions else { return Ok(()) };
        let folder = OwnedFolder { path, writer: "dump", force: self.force, inputs: files };
        Ok(folder.replace(|draft| {
            let count = dump_regions(model, inputs, options.clone(), draft)?;
            tracing::info!("regions written to {}: {count}", path.display());
            Ok(())
        })?)
    }
}

pub fn parse_seconds(text: &str) -> Result<Duration, Box<dyn std::error::Error + Send + Sync>> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

#[derive(clap::Args)]
#[command(next_help_heading = "Passes")]
pub struct Passes {
    /// 0 leaves the arithmetic alone, 1 makes exact rewrites, 2 also those that change rounding
    #[arg(long, value_name = "0..2", default_value_t = 2, value_parser = clap::value_parser!(u8).range(0..=2))]
    opt_level: u8,

    /// Skip a pass; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = pass_names(), hide_possible_values = true)]
    disable_pass: Vec<String>,

    /// Set an option of the passes; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_pair)]
    pass_option: Vec<(String, String)>,

    /// Print the graph to standard error after a pass; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = pass_names(), hide_possible_values = true)]
    dump_after: Vec<String>,
}

impl Passes {
    pub fn context(&self) -> Result<PassContext> {
        let mut cx = PassContext {
            opt_level: self.opt_level,
            disabled: self.disable_pass.iter().cloned().collect(),
            instruments: vec![Arc::new(Dump(self.dump_after.clone()))],
            ..PassContext::default()
        };
        self.pass_option.iter().try_for_each(|(key, value)| cx.set_option(key, value))?;
        Ok(cx)
    }
}

/// Accepts the name of any pass.
pub fn pass_names() -> PossibleValuesParser {
    let simplifying = tenon_passes::PASSES.iter().map(|pass| pass.name);
    PossibleValuesParser::new(simplifying.chain(tenon_partition::PASSES.iter().copied()))
}

fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.trim().into(), value.trim().into()))
}

/// Logs the graph after these passes.
struct Dump(Vec<String>);

impl Instrument for Dump {
    fn after_pass(&self, pass: &str, graph: &Graph, _: Duration) {
        if self.0.iter().any(|wanted| wanted == pass) {
            tracing::info!("# after {pass}\n{}", tenon_ir::text::abridged(graph));
        }
    }
}
