//! Changes that leave an ONNX file decodable.

#[path = "../../../host/src/frontend/onnx/proto.rs"]
pub mod proto;

use fastrand::Rng;
use prost::Message;

use crate::{edge, rearrange};

pub fn change(bytes: &[u8], rng: &mut Rng) -> Option<Vec<u8>> {
    let mut model = proto::Model::decode(bytes).ok()?;
    for _ in 0..rng.u8(1..4) {
        change_once(&mut model, rng);
    }
    Some(model.encode_to_vec())
}

fn change_list(list: &mut Vec<i64>, rng: &mut Rng) -> Option<()> {
    match rng.u8(..6) {
        0 => rearrange(list, rng),
        1 => list.push(edge(rng)),
        _ => *rng.choice(list)? = edge(rng),
    }
    Some(())
}

fn float(rng: &mut Rng) -> f32 {
    let special = [f32::NAN, f32::INFINITY, f32::MIN, 1e-30, -0.0, rng.f32(), edge(rng) as f32];
    rng.choice(special).unwrap()
}

fn change_weight(weight: &mut proto::Tensor, rng: &mut Rng) -> Option<()> {
    match rng.u8(..4) {
        0 => change_list(&mut weight.dims, rng)?,
        _ if weight.int64_data.is_empty() => *rng.choice(&mut weight.float_data)? = float(rng),
        _ => *rng.choice(&mut weight.int64_data)? = edge(rng),
    }
    let len = weight.dims.iter().try_fold(1usize, |len, &dim| len.checked_mul(dim.try_into().ok()?))?;
    match weight.data_type().checked_sub(1).filter(|_| len <= 512)? {
        0 => weight.float_data.resize_with(len, || rng.f32()),
        _ => weight.int64_data.resize(len, 1),
    }
    Some(())
}

fn change_once(model: &mut proto::Model, rng: &mut Rng) -> Option<()> {
    let graph = model.graph.as_mut()?;
    let made = graph.node.iter().flat_map(|node| node.output.clone());
    let given = graph.input.iter().filter_map(|input| input.name.clone());
    let weights = graph.initializer.iter().filter_map(|weight| weight.name.clone());
    let value = rng.choice(made.chain(given).chain(weights).chain([String::new()]).collect::<Vec<_>>())?;
    let op_type = rng.choice(anabranch::operators().collect::<Vec<_>>()).map(str::to_owned);
    let node = rng.choice(&mut graph.node)?;
    match rng.u8(..16) {
        0 => rng.choice(&mut model.opset_import)?.version = Some(rng.i64(7..30)),
        1 => node.op_type = op_type,
        2 => *rng.choice(&mut node.input)? = value,
        3 if rng.bool() => rearrange(&mut node.input, rng),
        3 => rearrange(&mut node.attribute, rng),
        4 => {
            // A further node after the output, often another of the same kind.
            let (output, name) = (rng.choice(&mut graph.output)?, rng.u16(..).to_string());
            let input = vec![output.name.clone()?, value].into_iter().take(rng.usize(1..3)).collect();
            let mut next =
                if rng.bool() { node.clone() } else { proto::Node { op_type, input, ..Default::default() } };
            (*next.input.first_mut()?, next.output) = (output.name.clone()?, vec![name.clone()]);
            *output = proto::ValueInfo { name: Some(name), r#type: None };
            graph.node.push(next);
        }
        5..=8 => {
            let attribute = rng.choice(&mut node.attribute)?;
            (attribute.i, attribute.f) = (attribute.i.map(|_| edge(rng)), attribute.f.map(|_| float(rng)));
            attribute.t.as_mut().and_then(|tensor| change_weight(tensor, rng));
            change_list(Some(&mut attribute.ints).filter(|ints| !ints.is_empty())?, rng)?;
        }
        9..=11 => change_weight(rng.choice(&mut graph.initializer)?, rng)?,
        choice => {
            let ty = rng.choice(&mut graph.input)?.r#type.as_mut()?.tensor_type.as_mut()?;
            match choice {
                12 if rng.bool() => ty.elem_type = rng.choice([1, 6, 7, 9]),
                12 => rearrange(&mut ty.shape.as_mut()?.dim, rng),
                _ => rng.choice(&mut ty.shape.as_mut()?.dim)?.dim_value = Some(edge(rng)),
            }
        }
    }
    Some(())
}
