//! Normalisations of rows and of an image's channels, and the residual of a block that works along those.

use super::script::Script;

fn image(lines: &str) -> Script {
    let vectors: [(_, &[_]); 3] = [("w", &[19, 1, 1]), ("b", &[1, 19, 1, 1]), ("across", &[5])];
    Script::new(&[&[("pixels", &[2, 3, 5, 19][..])], &vectors[..]].concat())
        .nodes("x Transpose pixels perm=[0,3,1,2]")
        .nodes(lines)
        .nodes("y Transpose out perm=[0,2,3,1]")
}

#[test]
fn a_spelt_out_normalisation_of_channels_is_one_kernel_with_its_parameters() {
    let kernels = |variance_axis: usize, scale: &str| {
        let script = image(&format!(
            "mean ReduceMean x [1]; centred Sub x mean; square Mul centred centred; \
             variance ReduceMean square [{variance_axis}]; padded Add variance scale; deviation Sqrt padded; \
             again Sub x mean; unit Div again deviation; scaled Mul {scale} unit; out Add scaled b"
        ));
        script.checked().lowered().kernels.len()
    };
    assert_eq!([kernels(1, "w"), kernels(1, "across")], [1, 3]);
    assert!(kernels(2, "w") > 8);
}

#[test]
fn a_residual_joins_its_product_across_a_transpose() {
    let script = image("p MatMul pixels dense; t Transpose p perm=[0,3,1,2]; out Add x t");
    assert_eq!(
        script.weight("dense", super::random(&[19, 19], 9, |_| 0.2)).checked().lowered().kernels.len(),
        1
    );
}

#[test]
fn rows_are_normalised_alike_in_groups_and_alone() {
    for shape in [[1, 3], [7, 37], [4, 64], [5, 2100]] {
        Script::new(&[("x", &shape), ("w", &shape[1..]), ("b", &shape[1..])])
            .nodes("y LayerNormalization x w b")
            .checked();
    }
}
