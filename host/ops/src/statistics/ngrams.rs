//! Counts the n-grams of integer tokens. No backend has a kernel for it, so the lowering counts.

use rustc_hash::FxHashMap;

use crate::framework::prelude::*;

/// The n-grams that count, by length, each with its place in the result.
struct Vocabulary(Vec<(usize, FxHashMap<Vec<i64>, usize>)>);

impl Vocabulary {
    fn read(cx: &mut Lowering, places: &[usize]) -> Result<Self> {
        let (pool, mut starts): (Vec<i64>, Vec<usize>) =
            (cx.required_attr("pool_int64s")?, cx.required_attr("ngram_counts")?);
        let lengths = cx.required_attr("min_gram_length")?..=cx.required_attr("max_gram_length")?;
        starts.push(pool.len());
        let (mut places, mut tables) = (places.iter(), Vec::new());
        for (len, ends) in (1usize..).zip(starts.windows(2)) {
            let items = pool.get(ends[0]..ends[1]).filter(|items| items.len() % len == 0);
            let items =
                items.ok_or_else(|| error!("pool items {ends:?} are not whole {len}-grams"))?;
            ensure!(
                items.len() / len <= places.len(),
                "ngram_indexes has fewer items than there are n-grams"
            );
            let table = items.chunks(len).map(Vec::from).zip(places.by_ref().copied()).collect();
            if lengths.contains(&len) && !items.is_empty() {
                tables.push((len, table));
            }
        }
        Ok(Self(tables))
    }

    /// Counts the n-grams of `tokens` that skip up to `max_skip` tokens between their own.
    fn count(&self, tokens: &[i64], max_skip: usize, counts: &mut [f32]) {
        let mut gram = Vec::new();
        for (len, table) in &self.0 {
            let widest = (tokens.len() - 1).checked_div(len - 1).unwrap_or(1);
            for step in 1..=widest.min(max_skip + 1) {
                for span in tokens.windows((len - 1) * step + 1) {
                    gram.clear();
                    gram.extend(span.iter().step_by(step));
                    table.get(&gram).into_iter().for_each(|&place| counts[place] += 1.);
                }
            }
        }
    }
}

fn lower(cx: &mut Lowering) -> Result<ValueId> {
    let (x, places) = (cx.input(0)?, cx.required_attr::<Vec<usize>>("ngram_indexes")?);
    let (vocabulary, max_skip) =
        (Vocabulary::read(cx, &places)?, cx.required_attr("max_skip_count")?);
    let (mode, weights) =
        (cx.required_attr::<String>("mode")?, cx.attr("weights", Vec::<f32>::new())?);
    let weigh: fn(f32, f32) -> f32 = match &*mode {
        "TF" => |count, _| count,
        "IDF" => |count, weight| count.min(1.) * weight,
        "TFIDF" => |count, weight| count * weight,
        _ => bail!("mode `{mode}` is not TF, IDF or TFIDF"),
    };
    let (mut shape, width) = (cx.shape(x), places.iter().max().map_or(1, |last| last + 1));
    ensure!(shape.len() <= 2, "{} has more than two axes", cx.ty(x));
    ensure!(
        weights.is_empty() || weights.len() >= width,
        "{} weights are too few for {width} results",
        weights.len()
    );
    let len = shape.pop().unwrap_or(1).max(1);
    let mut y = Tensor::zeros(TensorType::new(DType::F32, [shape, vec![width]].concat()))?;
    let counts: &mut [f32] =
        bytemuck::cast_slice_mut(y.bytes_mut().expect("a new tensor is not shared"));
    for (tokens, counts) in cx.ints(0)?.chunks(len).zip(counts.chunks_mut(width)) {
        vocabulary.count(tokens, max_skip, counts);
        let weights = weights.iter().chain(std::iter::repeat(&1.));
        counts.iter_mut().zip(weights).for_each(|(count, &weight)| *count = weigh(*count, weight));
    }
    Ok(cx.constant(y))
}

onnx_ops!(DataDependent: "TfIdfVectorizer" => lower);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn skips_find_more_pairs_but_no_more_single_tokens() {
        let attrs = Attrs::new()
            .with("pool_int64s", vec![5i64, 5, 7])
            .with("ngram_counts", vec![0i64, 1])
            .with("ngram_indexes", vec![0i64, 1])
            .with("min_gram_length", 1i64)
            .with("max_gram_length", 2i64)
            .with("weights", vec![1f32, 10.]);
        for (mode, skips, expected) in
            [("TF", 0, [2f32, 1.]), ("TFIDF", i64::MAX, [2., 20.]), ("IDF", 1, [1., 10.])]
        {
            let attrs = attrs.clone().with("mode", mode.to_owned()).with("max_skip_count", skips);
            let y = onnx("TfIdfVectorizer", 9, attrs, &[tensor(&[3], &[5, 5, 7])]);
            assert_eq!(y, Ok(tensor(&[2], &expected)));
        }
    }
}
