//! Rules: each operator's checker, layout rule and generator, registered next to their code.

use std::any::Any;
use std::collections::BTreeMap;

use super::{Group, Layouts, Node, Pattern, Region};
use crate::ops::Reorder;
use crate::{Operator, Result, error};

type Check = Box<dyn Fn(Group) -> Result<()> + Send + Sync>;
type InferLayout = Box<dyn Fn(Group) -> Result<Layouts> + Send + Sync>;
type Generate<G> = Box<dyn Fn(&mut G, Group) -> Result<()> + Send + Sync>;

/// How a backend handles one operator or pattern. `G` is what its generators write into:
/// a source file, say, or a list of kernels.
pub struct Rule<G> {
    name: String,
    patterns: Option<Vec<Pattern>>,
    checks: Vec<Check>,
    layout: InferLayout,
    generate: Generate<G>,
}

impl<G> Rule<G> {
    fn new(name: &str, patterns: Option<Vec<Pattern>>, generate: Generate<G>) -> Self {
        let layout = Box::new(|_: Group| Ok(Layouts::plain()));
        Self { name: name.into(), patterns, checks: Vec::new(), layout, generate }
    }
}

/// Builds the [`Rule`] for an operator `O`.
pub struct OpRule<G, O>(Rule<G>, fn(Node) -> Result<O>);

impl<G, O: Operator> OpRule<G, O> {
    /// A rule that accepts every `O` that this version can decode, in plain layouts.
    pub fn new(generate: impl Fn(&mut G, &O, Node) -> Result<()> + Send + Sync + 'static) -> Self {
        Self::decoding(|node| node.decode(), generate)
    }

    /// Like [`new`](Self::new), for a rule that reads the attributes which may hold free sizes with
    /// [`Node::sizes`]. In the `O` that its functions are given, those are only hints.
    pub fn sized(
        generate: impl Fn(&mut G, &O, Node) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self::decoding(|node| node.decode_hints(), generate)
    }

    fn decoding(
        decode: fn(Node) -> Result<O>,
        generate: impl Fn(&mut G, &O, Node) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        let generate =
            move |out: &mut G, group: Group| generate(out, &decode(group.root())?, group.root());
        Self(Rule::new(O::NAME, None, Box::new(generate)), decode).check(|_, _| Ok(()))
    }

    /// Adds a checker, whose error is the reason for declining.
    pub fn check(mut self, check: impl Fn(&O, Node) -> Result<()> + Send + Sync + 'static) -> Self {
        let decode = self.1;
        self.0.checks.push(Box::new(move |group| check(&decode(group.root())?, group.root())));
        self
    }

    /// Sets the layout rule.
    pub fn layout(mut self, rule: impl Fn(&O, Group) -> Layouts + Send + Sync + 'static) -> Self {
        let decode = self.1;
        self.0.layout = Box::new(move |group| Ok(rule(&decode(group.root())?, group)));
        self
    }
}

impl<G, O> From<OpRule<G, O>> for Rule<G> {
    fn from(rule: OpRule<G, O>) -> Self {
        rule.0
    }
}

/// Builds the [`Rule`] for a pattern.
pub struct PatternRule<G>(Rule<G>);

impl<G> PatternRule<G> {
    /// A rule that accepts every match of `patterns`, which share one name, in plain layouts.
    pub fn new(
        patterns: Vec<Pattern>,
        generate: impl Fn(&mut G, Group) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        let name = patterns.first().map(|pattern| pattern.name.to_string()).unwrap_or_default();
        Self(Rule::new(&name, Some(patterns), Box::new(generate)))
    }

    /// Adds a checker, whose error is the reason for declining.
    pub fn check(mut self, check: impl Fn(Group) -> Result<()> + Send + Sync + 'static) -> Self {
        self.0.checks.push(Box::new(check));
        self
    }

    /// Sets the layout rule.
    pub fn layout(mut self, rule: impl Fn(Group) -> Layouts + Send + Sync + 'static) -> Self {
        self.0.layout = Box::new(move |group| Ok(rule(group)));
        self
    }
}

impl<G> From<PatternRule<G>> for Rule<G> {
    fn from(rule: PatternRule<G>) -> Self {
        rule.0
    }
}

/// What [`register!`](crate::register) submits to `inventory`: a function that makes a [`Rule`].
#[doc(hidden)]
pub struct Registration(pub fn() -> Box<dyn Any>);

inventory::collect!(Registration);

/// Registers [`OpRule`]s and [`PatternRule`]s for the generator type that is named first.
///
/// ```
/// use tenon_plugin_api::sdk::{OpRule, Rules};
/// use tenon_plugin_api::{DType, ops, register};
///
/// struct Listing(Vec<String>);
///
/// register!(
///     Listing,
///     OpRule::new(|out: &mut Listing, op: &ops::LeakyRelu, node| {
///         out.0.push(format!("leaky_relu(v{}, {})", node.input(0).id(), op.alpha));
///         Ok(())
///     })
///     .check(|_, node| node.require_dtypes(&[DType::F32])),
/// );
///
/// assert_eq!(Rules::<Listing>::collect().operators().collect::<Vec<_>>(), ["LeakyRelu"]);
/// ```
#[macro_export]
macro_rules! register {
    ($generator:ty, $($rule:expr),+ $(,)?) => {
        $($crate::__private::inventory::submit! {
            $crate::sdk::Registration(|| Box::new($crate::sdk::Rule::<$generator>::from($rule)))
        })+
    };
}

/// All the rules that were registered for `G`. A backend forwards its questions to this.
pub struct Rules<G> {
    operators: BTreeMap<String, Rule<G>>,
    patterns: BTreeMap<String, Rule<G>>,
}

impl<G: 'static> Rules<G> {
    /// Gathers the rules.
    ///
    /// # Panics
    /// If two have one name: the linker would decide which of them wins.
    pub fn collect() -> Self {
        let mut rules = Self { operators: BTreeMap::new(), patterns: BTreeMap::new() };
        for registration in inventory::iter::<Registration> {
            let Ok(rule) = registration.0().downcast::<Rule<G>>() else { continue };
            let table =
                if rule.patterns.is_some() { &mut rules.patterns } else { &mut rules.operators };
            if let Some(twin) = table.insert(rule.name.clone(), *rule) {
                panic!("two rules are registered for `{}`", twin.name);
            }
        }
        rules
    }

    /// The names of the operators that have a rule.
    pub fn operators(&self) -> impl Iterator<Item = &str> {
        self.operators.keys().map(String::as_str).filter(|&name| name != Reorder::NAME)
    }

    /// Answers [`Backend::patterns`](super::Backend::patterns).
    pub fn patterns(&self) -> Vec<Pattern> {
        self.patterns.values().flat_map(|rule| rule.patterns.iter().flatten().cloned()).collect()
    }

    /// Answers [`Backend::check`](super::Backend::check).
    pub fn check(&self, group: Group) -> Result<()> {
        self.find(group)?.checks.iter().try_for_each(|check| check(group))
    }

    /// Answers [`Backend::infer_layout`](super::Backend::infer_layout).
    pub fn infer_layout(&self, group: Group) -> Result<Layouts> {
        (self.find(group)?.layout)(group)
    }

    /// Calls the generator of one group and gives its error as it is. A backend whose generators
    /// are cheap can answer `check` with this, on an `out` that it throws away.
    pub fn rehearse(&self, out: &mut G, group: Group) -> Result<()> {
        (self.find(group)?.generate)(out, group)
    }

    /// Calls the generator of one group. An error names the node.
    pub fn generate_group(&self, out: &mut G, group: Group) -> Result<()> {
        let node = group.first();
        self.rehearse(out, group)
            .map_err(|error| error.context(format_args!("{} `{}`", node.op(), node.name())))
    }

    /// Calls the generator of each group of a region, in order.
    pub fn generate(&self, out: &mut G, region: Region) -> Result<()> {
        region.groups().try_for_each(|group| self.generate_group(out, group))
    }

    fn find(&self, group: Group) -> Result<&Rule<G>> {
        let (table, name) = match group.pattern() {
            Some(pattern) => (&self.patterns, pattern),
            None => (&self.operators, group.root().op()),
        };
        table.get(name).ok_or_else(|| error!("{name} is not supported"))
    }
}
