//! Sizes against plain integers.

use fastrand::Rng;

use super::{Notation, Size, Symbols};

/// Applies the same random steps to any three numbers, and lists each result and answer.
fn compute(seed: u64, mut sizes: Vec<Size>) -> (Vec<Size>, Vec<bool>) {
    let (mut rng, mut answers) = (Rng::with_seed(seed), Vec::new());
    for _ in 0..rng.usize(1..9) {
        let a = sizes[rng.usize(..sizes.len())].clone();
        let b = match rng.u8(..12) {
            0 => i64::MAX.into(),
            1..6 => rng.i64(-3..9).into(),
            _ => sizes[rng.usize(..sizes.len())].clone(),
        };
        match rng.u8(..12) {
            0 | 1 => sizes.push(a + b),
            2 => sizes.push(a - b),
            3 | 4 => sizes.push(a * b),
            5..8 => sizes.push(a.div_floor(b.max(1))),
            8 => sizes.push(a.min(b)),
            9 => answers.push(a.equals(b)),
            10 => answers.push(a.at_least(b)),
            _ => answers.push(a.is_multiple_of(b.max(1))),
        }
    }
    (sizes, answers)
}

#[test]
fn whatever_passes_the_guards_gives_the_same_results_and_answers() {
    let (mut rng, mut others_admitted) = (Rng::with_seed(0), 0);
    for seed in 0..3000 {
        let (symbols, hints) = (Symbols::new(), [(); 3].map(|()| rng.i64(0..12)));
        let (sizes, answers) =
            compute(seed, hints.iter().map(|&it| symbols.add("n", it)).collect());
        assert!(symbols.admit(&hints), "seed {seed}");
        for values in (0..12).map(|_| [(); 3].map(|()| rng.i64(0..12))).chain([hints]) {
            let (expected, expected_answers) = compute(seed, values.map(Size::from).into());
            let is_moderate = |size: &Size| size.hint().unsigned_abs() < 1 << 62;
            if symbols.admit(&values) && expected.iter().all(is_moderate) {
                let got: Vec<Size> = sizes.iter().map(|size| size.at(&values).into()).collect();
                assert_eq!((&got, &answers), (&expected, &expected_answers), "{seed}: {sizes:?}");
                others_admitted += usize::from(values != hints);
            }
        }
    }
    assert!(others_admitted > 10_000, "only {others_admitted} other values were admitted");
}

#[test]
fn equal_expressions_have_one_form() {
    let symbols = Symbols::new();
    let (batch, past) = (symbols.add("batch", 3), symbols.add("past", 7));
    let tokens = &batch * (&past + 1);
    assert_eq!((&tokens * 384).div_floor(&tokens * 32), 12.into());
    assert_eq!((&tokens * 6).div_floor(&batch * 4), (&past * 3 + 3).div_floor(2));
    assert_eq!(past.div_ceil(2).div_ceil(2), past.div_ceil(4));
    assert_eq!(tokens.to_string(), "batch * past + batch");
    assert_eq!((past.div_ceil(4) * 2).to_string(), "2 * ((past + 3) // 4)");
}

#[test]
fn equations_remove_symbols() {
    let symbols = Symbols::new();
    let [total, past, new, heads] = [("total", 9), ("past", 7), ("new", 2), ("heads", 4)]
        .map(|(name, it)| symbols.add(name, it));
    assert!(total.equals(&past + &new) && heads.pin() == 4);
    let (fewer, rewrite) = symbols.solved().unwrap();
    assert_eq!(fewer.hints(), [7, 2]);
    assert_eq!(rewrite(&(total * heads)).at(&[10, 1]), 44);
    assert!(fewer.solved().is_none());
}

#[test]
fn sizes_and_guards_cross_the_abi_unchanged() {
    for seed in 0..2000 {
        let (mut rng, symbols) = (Rng::with_seed(seed), Symbols::new());
        let own = ["a", "b", "c"].map(|name| symbols.add(name, rng.i64(0..9)));
        let (sizes, _) = compute(seed, own.into());
        let twins = Symbols::from_abi(&symbols.to_abi()).unwrap();
        let values = [(); 3].map(|()| rng.i64(0..9));
        assert_eq!(twins.admit(&values), symbols.admit(&values), "seed {seed}");
        for size in sizes.iter().filter(|size| size.fixed().is_none()) {
            assert_eq!(twins.size_from_abi(&size.to_abi()).unwrap(), *size, "seed {seed}");
        }
    }
}

#[test]
fn only_guards_that_others_do_not_imply_are_listed() {
    let symbols = Symbols::allowing_unit_axes();
    let (width, names) = (symbols.add("width", 64).as_axis(), ["w".into()]);
    let half = width.div_ceil(2).as_axis();
    assert!(half.at_most(100) && !half.equals(0) && !half.equals(5));
    let guards = symbols.guards(Notation { names: &names, floor_div: Some("div") });
    assert_eq!(guards, ["w >= 1", "div(w + 1, 2) <= 100", "div(w + 1, 2) != 5"]);
}
