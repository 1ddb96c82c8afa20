//! The circular and hyperbolic functions, and their inverses.

use super::arithmetic::unary;
use super::definition::{Definition, define};
use crate::ir::Unary;

pub(super) const OPERATORS: &[Definition] = &[
    define("Acos", |c| unary(c, Unary::Acos)),
    define("Acosh", |c| unary(c, Unary::Acosh)),
    define("Asin", |c| unary(c, Unary::Asin)),
    define("Asinh", |c| unary(c, Unary::Asinh)),
    define("Atan", |c| unary(c, Unary::Atan)),
    define("Atanh", |c| unary(c, Unary::Atanh)),
    define("Cos", |c| unary(c, Unary::Cos)),
    define("Cosh", |c| unary(c, Unary::Cosh)),
    define("Sin", |c| unary(c, Unary::Sin)),
    define("Sinh", |c| unary(c, Unary::Sinh)),
    define("Tan", |c| unary(c, Unary::Tan)),
    define("Tanh", |c| unary(c, Unary::Tanh)),
];
