//! All that a pipeline file names, opened and checked before any long work starts.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tenon_formats::{Access, Metadata, NamedTensors, onnx};
use tenon_ir::Graph;
use tenon_manager::{Home, Manifest, Need, Operator, Plugin, Registry, Services, Source};
use tenon_passes::{Folder, PassContext, simplify, specialize};
use tenon_plugin_api::{Result, ensure};
use tenon_runtime::order_inputs;

use crate::config::{Backends, Config, Limits, ToolName};
use crate::dataset::{self, Sample};
use crate::model::Model;
use crate::request::Request;
use crate::target::{Target, plugin_key};
use crate::tool::Bench;
use crate::workspace::Key;

pub struct Job {
    pub config: Config,
    pub order: Vec<ToolName>,
    pub registry: Registry,
    pub services: Arc<Services>,
    /// The plugins that the file names, and those of the model's custom operators.
    pub plugins: Vec<Plugin>,
    pub original: Graph,
    pub metadata: Metadata,
    /// The files of the original's external data, relative to its folder.
    pub external_data: Vec<PathBuf>,
    /// The pipeline file, the model's files and those of the data sets.
    pub inputs: Vec<PathBuf>,
    /// What plans are tied to.
    pub model_key: Key,
    /// What the model's results depend on besides itself.
    pub plugins_key: Key,
    /// What tools learn from.
    pub samples: Vec<Sample>,
    /// What stages are checked on.
    pub checks: Vec<Sample>,
    /// The key of the backends that computed all the golden outputs of `checks`, if any did.
    pub golden_source: Option<Key>,
    /// The backends and limits of each stage that runs a model.
    pub stages: BTreeMap<&'static str, (Target, Limits)>,
}

impl Job {
    pub fn open(request: &Request, registry: Registry) -> Result<Self> {
        let config = Config::parse(request)?;
        ensure!(
            config.threads <= Services::MAX_THREADS,
            "`threads` is at most {}",
            Services::MAX_THREADS
        );
        let named = config.plugins.iter().map(|path| find_plugins(path, &registry));
        let mut plugins = named.collect::<Result<Vec<_>>>()?.concat();
        let registry = registry.preferring(plugins.clone());
        let model = tenon_formats::Model::open(&config.model, Access::Private, &registry)?;
        let mut inputs = [vec![request.file.into()], model.files(&config.model)].concat();
        for set in [&config.dataset.path].into_iter().chain(&config.dataset.validation) {
            inputs.extend(dataset::files(set)?);
        }
        let tenon_formats::Model { graph: original, metadata, external_data, .. } = model;
        for operator in original.with_bodies().flat_map(Graph::nodes).filter_map(Operator::of) {
            if plugins.iter().all(|plugin| plugin.name() != operator.plugin()) {
                plugins.push(registry.find(operator.plugin())?.clone());
            }
        }
        let order = config.order()?;
        let load = |path| dataset::load(path, &config.dataset, &original, order.is_empty());
        let samples = load(&config.dataset.path)?;
        let checks =
            config.dataset.validation.as_deref().map_or_else(|| Ok(samples.clone()), load)?;
        let mut job = Self {
            order,
            services: Services::new(config.threads),
            model_key: Key::of_model(&original),
            plugins_key: Key::of_bytes(&[])
                .and(plugins.iter().map(plugin_key).collect::<Result<Vec<_>>>()?),
            golden_source: None,
            stages: BTreeMap::new(),
            config,
            registry,
            plugins,
            original,
            metadata,
            external_data,
            inputs,
            samples,
            checks,
        };
        job.load_stages()?;
        Ok(job)
    }

    /// The inputs whose shapes tools and builds go by.
    pub fn example(&self) -> &NamedTensors {
        &self.samples[0].inputs
    }

    pub fn bench<'a>(&'a self, stage: &str, model: &'a Model) -> Bench<'a> {
        let Self { samples, registry, services, .. } = self;
        Bench { model, samples, target: &self.stages[stage].0, registry, services }
    }

    fn load_stages(&mut self) -> Result<()> {
        let Config { prepare, baseline, optimise, prune, distil, quantise, compile, .. } =
            &self.config;
        let (prepare, optimise) = (prepare.stage(), optimise.stage());
        let inherit = |(own, limits): (Backends, Limits)| match own.backends {
            Some(_) => (own, limits),
            None => {
                let options = [&optimise.0.options[..], &own.options].concat();
                (Backends { backends: optimise.0.backends.clone(), options, ..own }, limits)
            }
        };
        let tables = [
            ("prepare", Some(prepare)),
            ("baseline", Some(baseline.stage())),
            ("prune", prune.as_ref().map(|tool| inherit(tool.stage()))),
            ("distil", distil.as_ref().map(|tool| inherit(tool.stage()))),
            ("quantise", quantise.as_ref().map(|tool| inherit(tool.stage()))),
            ("optimise", Some(optimise.clone())),
            ("compile", Some(compile.stage())),
        ];
        for (name, (backends, limits)) in
            tables.into_iter().filter_map(|(name, it)| Some((name, it?)))
        {
            let is_built = name == "compile" && compile.build_only;
            let load = || {
                limits.or(self.config.limits()).validate(self.config.dataset.labels.is_some())?;
                let need = if is_built { Need::Inspect } else { Need::Run };
                let target = Target::load(&backends, &self.registry, &self.services, need)?;
                let is_single =
                    backends.backends.is_some() && target.options.policy.backends.len() == 1;
                ensure!(!is_built || is_single, "`build_only` needs exactly one backend");
                target.require_operators(&self.original, self.example())?;
                Ok(target)
            };
            let target = load().map_err(|why| why.context(format_args!("[{name}]")))?;
            self.stages.insert(name, (target, limits));
        }
        let is_limited = self.stages["optimise"].1.or(self.config.limits()).is_set();
        ensure!(
            is_limited || self.order.is_empty(),
            "a pipeline with tools needs {}",
            Limits::KEYS
        );
        Ok(())
    }

    /// The original in the general form, with its constants folded if a tool needs to see them.
    pub fn parsed(&self) -> Result<Graph> {
        let mut graph = self.original.clone();
        if self.config.quantise.is_some() && graph.opset.is_some_and(|it| it < onnx::UPGRADED_OPSET)
        {
            let typed = Model::new(graph.clone(), self.example())?;
            onnx::upgrade(&mut graph, &|value| typed.ty(value).cloned())?;
        }
        if graph.opset.is_none() {
            graph = onnx::raise(&graph)?;
        }
        // ONNX needs a type for each output, which a text graph may leave out.
        if graph.outputs.iter().any(|&output| graph[output].ty.dtype().is_none()) {
            let normal = specialize(&graph, &order_inputs(&graph, self.example())?)?;
            for (output, &lowered) in graph.outputs.clone().into_iter().zip(&normal.outputs) {
                let ty = normal.ty(lowered);
                let dims = vec![tenon_ir::Dim::Free("".into()); ty.rank()];
                if graph[output].ty.dtype().is_none() {
                    graph[output].ty = tenon_ir::Type::declared(ty.dtype, Some(dims));
                }
            }
        }
        if !self.order.is_empty() {
            simplify(&mut graph, &PassContext::default(), &Folder::default())?;
        }
        Ok(graph)
    }
}

/// The plugins that an entry of `plugins` stands for: a name, a manifest, a plugin's own folder, or
/// a folder of manifests.
fn find_plugins(entry: &Path, registry: &Registry) -> Result<Vec<Plugin>> {
    let home = Home::from_env()?;
    let mut plugins = match entry {
        name if name.is_relative() => vec![registry.find(&name.to_string_lossy())?.clone()],
        folder if folder.is_dir() && !folder.join(Manifest::FILE).exists() => {
            let mut found = Registry::search(&[folder.into()], &home).plugins().to_vec();
            found.retain(|plugin| matches!(plugin.source(), Source::File(_)));
            ensure!(!found.is_empty(), "{} holds no plugin", folder.display());
            found
        }
        path => vec![Plugin::at(path, &home)],
    };
    plugins.retain(|plugin| matches!(plugin.source(), Source::File(_)));
    plugins.iter().try_for_each(|plugin| plugin.library().map(drop))?;
    Ok(plugins)
}
