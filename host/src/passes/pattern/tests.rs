use super::{Pattern, Symbol};
use crate::ir::{Binary, ConstantFolder, Emitter, Function, Op, Operands, Program, Unary};
use crate::tensor::{DType, TensorType};

const X: Symbol = Symbol(0);
const Y: Symbol = Symbol(1);
const MATCHED: Op = Op::Map(Function::Unary(Unary::Abs));

/// Matches a formula in postfix notation, whose variables are letters, and gives the name of what `symbol` is bound to.
fn bound(symbol: Symbol, pattern: &Pattern, postfix: &str) -> Option<String> {
    let mut program = Program::new(ConstantFolder::new(0));
    let ty = TensorType::new(DType::F32, [2]).unwrap();
    let [a, b, c] = ["a", "b", "c"].map(|name| program.add_variable(&name.into(), ty.clone()));
    let mut stack = Vec::new();
    for word in postfix.split(' ') {
        let mut e = Emitter::new(&mut program, word);
        let mut binary = |function| {
            let operands = stack.split_off(stack.len() - 2);
            e.binary(function, operands[0], operands[1]).unwrap()
        };
        let value = match word {
            "a" => a,
            "b" => b,
            "c" => c,
            "+" => binary(Binary::Add),
            "-" => binary(Binary::Sub),
            "*" => binary(Binary::Mul),
            "/" => binary(Binary::Div),
            "exp" => e.unary(Unary::Exp, stack.pop().unwrap()).unwrap(),
            "sin" => e.unary(Unary::Sin, stack.pop().unwrap()).unwrap(),
            number => e.scalar(number.parse::<f32>().unwrap()),
        };
        stack.push(value);
    }
    pattern.rewrite(&mut program, |found| {
        (found.root == stack[0]).then(|| (MATCHED, Operands::from_slice(&[found[symbol]])))
    });
    let root = program.instructions.last().unwrap();
    (root.op == MATCHED).then(|| program.name(root.inputs[0]).to_string())
}

/// Checks that the pattern matches each of `hits` with `X` as `a`, and none of `misses`.
#[track_caller]
fn check(pattern: Pattern, hits: &[&str], misses: &[&str]) {
    for hit in hits {
        assert_eq!(bound(X, &pattern, hit).as_deref(), Some("a"), "{hit}");
    }
    for miss in misses {
        assert_eq!(bound(X, &pattern, miss), None, "{miss}");
    }
}

fn exp(x: Symbol) -> Pattern {
    Pattern::unary(Unary::Exp, x)
}

#[test]
fn a_product_matches_in_any_order_and_with_any_brackets() {
    let hits = ["a a exp * 2 *", "a a exp 2 * *", "2 a * a exp *", "a exp 2 a * *", "2 a exp a * *"];
    let misses = ["a a exp *", "a a exp * 2 +", "a a exp + 2 *", "a a exp * 2 * 2 *", "a a sin * 2 *"];
    check(X * exp(X) * 2.0, &hits, &misses);
    check(X * (exp(X) * 2.0), &hits, &misses);
    check(exp(X) + Y + 1.0 + 2.0, &["b 2 + 1 a exp + +"], &["b 2 + 2 a exp + +"]);
}

#[test]
fn a_difference_and_a_quotient_keep_their_order() {
    check(X - exp(X), &["a a exp -"], &["a exp a -"]);
    check(X / 2.0, &["a 2 /"], &["2 a /", "a 0.5 *"]);
    check((X / 2.0) | (X * 0.5), &["a 2 /", "0.5 a *"], &["a 2 *"]);
}

#[test]
fn a_symbol_is_one_value_throughout() {
    check(X * exp(X), &["a exp a *"], &["b exp a *"]);
    // The sum first binds `X` to `b`, and only the divisor shows that to be wrong.
    check((X + Y) / exp(X), &["b a + a exp /"], &["b a + c exp /"]);
}

#[test]
fn a_number_matches_only_a_constant_within_rounding() {
    check(X * 0.1, &["a 0.1 *", "a 0.1000005 *"], &["a 0.10001 *", "a -0.1 *", "a NaN *", "a b *"]);
}

#[test]
fn a_symbol_may_name_an_instruction_or_stand_for_several_terms() {
    assert_eq!(bound(Y, &(Y.is(exp(X)) + X), "a a exp +").as_deref(), Some("exp"));
    assert_eq!(bound(X, &(X * 2.0), "a b * 2 *").as_deref(), Some("*"));
}
