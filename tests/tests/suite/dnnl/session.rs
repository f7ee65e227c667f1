//! What a session on `dnnl` shares between its plans and its runs.

use tenon::Tensor;
use tenon_manager::Services;
use tenon_runtime::{Session, SessionOptions};
use tenon_tests::{Case, Named, dnnl};

fn outputs(session: &Session, inputs: &Named) -> Vec<f32> {
    session.run(inputs).unwrap()[0].1.to_vec().unwrap()
}

#[test]
#[ignore = "needs oneDNN: run scripts/test"]
fn a_new_sequence_length_packs_nothing() {
    let at_length = |tokens: usize| {
        let body =
            "p = MatMul(x, W); b = Add(p, B); g = Gelu(b); y = LayerNormalization(g, B); return y";
        Case::new(&format!("W[96,80] B[80] x[1,{tokens},96]"), body)
    };
    let mut model = at_length(128);
    model.text = model.text.replace("[1,128,96]", "[1,tokens,96]");
    let services = Services::new(2);
    let session = model.session(dnnl(&[], &services));
    session.run(&model.inputs).unwrap();
    let packs = services.packs();
    assert!(packs > 0);
    for case in [1, 2, 17, 300].map(at_length) {
        case.assert_right(&session.run(&case.inputs).unwrap());
        assert_eq!(services.packs(), packs);
    }
}

#[test]
#[ignore = "needs oneDNN: run scripts/test"]
fn overlapping_runs_give_the_answers_of_lone_ones() {
    let body = "a = Conv(x, W, pads=[1,1,1,1]); b = Relu(a); c = Conv(b, W, strides=[2,2])
                y = MatMul(c, c); return y";
    let model = Case::new("x[1,16,20,20] W[16,16,3,3]", body);
    let session = model.session(dnnl(&[], &Services::new(2)));
    let inputs = [0.25, -1.0, 2.0, 0.5].map(|fill: f32| {
        vec![("x".to_string(), Tensor::new([1, 16, 20, 20], &[fill; 6400]).unwrap())]
    });
    let alone = inputs.each_ref().map(|inputs| outputs(&session, inputs));
    assert_ne!(alone[0], alone[1]);
    std::thread::scope(|scope| {
        for (inputs, alone) in inputs.iter().zip(&alone) {
            scope.spawn(|| (0..100).for_each(|_| assert_eq!(outputs(&session, inputs), *alone)));
        }
    });
}

#[test]
#[ignore = "needs oneDNN: run scripts/test"]
fn any_split_with_reference_is_right() {
    let nodes = ["a", "b", "c", "d", "e", "f"];
    let body = "a = Conv(x, W, pads=[1,1,1,1]); b = Relu(a); c = Conv(b, W, pads=[1,1,1,1])
                d = Add(c, b); e = MaxPool(d, kernel_shape=[2,2]); f = GlobalAveragePool(e)
                return f, d";
    let model = Case::new("x[2,4,5,5] W[4,4,3,3]", body);
    for chosen in 0..1 << nodes.len() {
        let mut options: SessionOptions = dnnl(&[], &Services::new(2));
        let moved = nodes.iter().enumerate().filter(|(bit, _)| chosen >> bit & 1 == 1);
        options.policy.rules =
            moved.map(|(_, node)| format!("{node}=reference").parse().unwrap()).collect();
        model.run(options);
    }
}
