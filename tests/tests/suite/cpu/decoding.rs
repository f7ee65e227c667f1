//! Attention over caches, with heads that share their keys.

use super::{Case, check, check_alone_and_in_batch, check_kernels};

/// Two samples with six heads in two groups, which have these lengths with their new tokens.
fn step(queries: usize, lengths: [usize; 2], cache: usize, size: usize, more: &str) -> Case {
    let (width, half) = (10 * size, size / 2);
    let tensors = format!(
        "keys[2,2,{cache},{size}] values[2,2,{cache},{size}] x[2,{queries},{width}] \
         Cos[400,{half}] Sin[400,{half}]"
    );
    let body = format!(
        "last: i32[2] = {:?}; total: i32[] = {}
         y, k, v = com.microsoft::GroupQueryAttention(x, _, _, keys, values, last, total, Cos, Sin,
                                                      num_heads=6, kv_num_heads=2, {more})
         return y, k, v",
        lengths.map(|length| length - 1),
        lengths[0].max(lengths[1])
    );
    Case::new(&tensors, &body)
}

#[test]
fn prompts_continuations_and_single_tokens() {
    for more in [
        "do_rotary=1",
        "do_rotary=1, rotary_interleaved=1, local_window_size=21",
        "softcap=1.5, smooth_softmax=1",
    ] {
        for (queries, lengths, cache, size) in [
            (1, [301, 17], 330, 64),
            (1, [8, 8], 7, 6),
            (3, [40, 9], 40, 20),
            (70, [70, 70], 90, 16),
            (37, [200, 50], 163, 34),
        ] {
            check(&step(queries, lengths, cache, size, more));
        }
    }
}

#[test]
fn rows_that_are_not_in_use_have_no_effect() {
    for queries in [1, 30] {
        let unused = |at: usize| if at / 8 % 50 < 10 { (at % 7) as f32 / 7. } else { f32::NAN };
        let case = step(queries, [10 + queries; 2], 50, 8, "scale=0.5");
        let case = case.filled(0, unused).filled(1, unused);
        check(&case);
        let outputs = case.session(Default::default()).run(&case.inputs).unwrap();
        assert!(outputs[0].1.to_vec::<f32>().unwrap().iter().all(|y| y.is_finite()));
    }
}

#[test]
fn a_token_gets_the_same_bits_in_a_batch_as_alone() {
    let case = |lasts: &[usize], cache: usize| {
        let (batch, total) = (lasts.len(), lasts.iter().max().unwrap() + 1);
        let tensors =
            format!("keys[{batch},3,{cache},16] values[{batch},3,{cache},16] x[{batch},1,240]");
        let body = format!(
            "last: i32[{batch}] = {lasts:?}; total: i32[] = {total}
             y, k, v = com.microsoft::GroupQueryAttention(x, _, _, keys, values, last, total,
                                                          num_heads=9, kv_num_heads=3)
             return y"
        );
        let cached = move |at: usize| ((at / (16 * cache) * 7 + at % (16 * cache)) as f32).sin();
        Case::new(&tensors, &body)
            .filled(0, cached)
            .filled(1, cached)
            .filled(2, |at| (at as f32).cos())
    };
    for last in [20, 150] {
        check_alone_and_in_batch(&case(&[last], last + 1), &case(&[last, 290], 300));
    }
}

#[test]
fn a_step_repeats_no_head_and_builds_no_mask() {
    let case = step(1, [20, 9], 32, 16, "scale=0.5");
    check_kernels(&case, &["cache update", "cache update", "attention"]);
}

#[test]
fn a_cache_that_holds_only_a_window() {
    let more = "local_window_size=20, sliding_window_cache=1";
    for (queries, lengths) in [(1, [24, 25]), (1, [300, 3]), (9, [30, 9]), (50, [77, 50])] {
        check(&step(queries, lengths, 24, 16, more));
    }
}
