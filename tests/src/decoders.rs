//! Small decoders with a past and a present, in the spellings that exporters use.

use anabranch::{DType, Dim, Model, ModelBuilder, Node, Subgraph, Tensor, Tensors};

/// The number of different tokens.
pub const VOCABULARY: usize = 101;
/// The rows of the tables of positions.
pub const POSITIONS: usize = 200;

const LAYERS: usize = 2;
const HEADS: usize = 4;
const HEAD_SIZE: usize = 8;
const WIDTH: usize = HEADS * HEAD_SIZE;

/// How a decoder attends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Attention {
    /// GroupQueryAttention with rotary tables, as onnxruntime-genai writes it.
    GroupQuery,
    /// MultiHeadAttention, with the mask as its bias.
    MultiHead,
    /// ONNX's Attention, which is told to be causal in the first layer and is given the mask in the second.
    Standard,
    /// Concat, MatMul and Softmax, with each head of keys repeated for its neighbours.
    Loose,
    /// The same with its scores capped by a tanh.
    Capped,
    /// The same with the heads of keys repeated in turn, which no cache does.
    Interleaved,
    /// The same as `Loose`, but that hands on only its last so many keys and values.
    Trimmed(i64),
}

/// How a row of a table is found for each token, to add to its embedding.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Positions {
    /// By the input `position_ids`.
    Given,
    /// By a Range from the length of the past.
    Counted,
    /// By the running sum of the mask.
    Summed,
    /// As a Slice of the table.
    Sliced,
    /// By `position_ids`, in a table that is first cut to the text's length.
    Cut,
    /// By a position that is reduced modulo 7.
    Wrapped,
    /// As `Counted`, but all move on by one once the text is longer than this.
    Switched(i64),
}

/// Which of the earlier keys a query sees.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mask {
    /// All.
    Causal,
    /// In the first layer, the last so many.
    Window(i64),
    /// All, with a slope for each head.
    Alibi,
    /// All, by a square that is right only for a prompt with no past or for one token.
    Square,
    /// Those in its own block of so many.
    Blocks(i64),
    /// All, and later ones too, as tracing a single token leaves it.
    Absent,
}

/// A decoder of two layers, with seeded weights.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the types explain the fields")]
pub struct Decoder {
    pub attention: Attention,
    pub positions: Positions,
    pub mask: Mask,
    /// Whether it lies in the branches of an `If` on `use_cache_branch`.
    pub is_merged: bool,
    pub dtype: DType,
    /// The width of each layer's perceptron.
    pub inner_width: usize,
}

impl Decoder {
    /// As PyTorch exports one.
    pub const PLAIN: Self = Self {
        attention: Attention::Loose,
        positions: Positions::Given,
        mask: Mask::Causal,
        is_merged: false,
        dtype: DType::F32,
        inner_width: 16,
    };
    /// As onnxruntime-genai builds one.
    pub const FUSED: Self = Self { attention: Attention::GroupQuery, ..Self::PLAIN };

    /// The same, but wide enough for a step to be worth several streams.
    pub fn wide(self) -> Self {
        Self { inner_width: 2048, ..self }
    }

    /// The model.
    pub fn model(self) -> Model {
        let mut graph = Graph { decoder: self, nodes: Vec::new(), weights: Vec::new() };
        graph.write();
        let ports = |prefix| (0..LAYERS).flat_map(move |layer| cache_names(prefix, layer));
        let outputs: Vec<_> = ["logits".to_owned()].into_iter().chain(ports("present")).collect();
        let outputs = Vec::from_iter(outputs.iter().map(String::as_str));

        let mut model = ModelBuilder::new(23)
            .input("input_ids", DType::I64, ["batch", "new"])
            .input("attention_mask", DType::I64, ["batch", "total"])
            .input("position_ids", DType::I64, ["batch", "new"]);
        let is_microsofts = matches!(self.attention, Attention::GroupQuery | Attention::MultiHead);
        let size = if is_microsofts { Dim::from("size") } else { HEAD_SIZE.into() };
        for past in ports("past_key_values") {
            model = model.input(
                &past,
                self.dtype,
                ["batch".into(), self.key_heads().into(), "past".into(), size.clone()],
            );
        }
        if self.is_merged {
            let branch = Subgraph::new(&[], graph.nodes, &outputs);
            let node =
                Node::new("If", &["use_cache_branch"], &outputs).attribute("then_branch", branch.clone());
            graph.nodes = vec![node.attribute("else_branch", branch)];
            model = model.input("use_cache_branch", DType::Bool, [1]);
        }
        let model =
            graph.weights.into_iter().fold(model, |model, (name, weight)| model.weight(&name, weight));
        let model = graph.nodes.into_iter().fold(model, ModelBuilder::node);
        outputs.into_iter().fold(model, ModelBuilder::output).build().unwrap()
    }

    /// The model's own inputs for a whole text, with no past.
    pub fn inputs(self, text: &[u32]) -> Tensors {
        let row = |element: &dyn Fn(usize) -> i64| Tensor::from_fn([1, text.len()], element).unwrap();
        let mut inputs = Tensors::from([
            ("input_ids", row(&|at| text[at].into())),
            ("attention_mask", row(&|_| 1)),
            ("position_ids", row(&|at| at as i64)),
        ]);
        for past in (0..LAYERS).flat_map(|layer| cache_names("past_key_values", layer)) {
            inputs.insert(past, self.floats(&[1, self.key_heads(), 0, HEAD_SIZE], |_| 0.0));
        }
        if self.is_merged {
            inputs.insert("use_cache_branch", Tensor::new([1], vec![false]).unwrap());
        }
        inputs
    }

    fn key_heads(self) -> usize {
        if self.attention == Attention::MultiHead { HEADS } else { HEADS / 2 }
    }

    fn floats(self, shape: &[usize], mut element: impl FnMut(usize) -> f32) -> Tensor {
        match self.dtype {
            DType::F16 => Tensor::from_fn(shape, |at| anabranch::half::f16::from_f32(element(at))).unwrap(),
            _ => Tensor::from_fn(shape, element).unwrap(),
        }
    }
}

fn cache_names(prefix: &str, layer: usize) -> [String; 2] {
    ["key", "value"].map(|part| format!("{prefix}.{layer}.{part}"))
}

struct Graph {
    decoder: Decoder,
    nodes: Vec<Node>,
    weights: Vec<(String, Tensor)>,
}

impl Graph {
    fn node(&mut self, op_type: &str, inputs: &[&str], settle: impl FnOnce(Node) -> Node) -> String {
        let name = format!("{op_type}{}", self.nodes.len());
        self.nodes.push(settle(Node::new(op_type, inputs, &[&name])));
        name
    }

    fn op(&mut self, op_type: &str, inputs: &[&str]) -> String {
        self.node(op_type, inputs, |node| node)
    }

    /// `op_type` of `x` and a constant.
    fn with(&mut self, op_type: &str, x: &str, constant: Tensor) -> String {
        let constant = self.weight(constant);
        self.op(op_type, &[x, &constant])
    }

    fn weight(&mut self, weight: Tensor) -> String {
        let name = format!("weight{}", self.weights.len());
        self.weights.push((name.clone(), weight));
        name
    }

    fn float(&self, value: f32) -> Tensor {
        self.decoder.floats(&[], |_| value)
    }

    fn random(&self, shape: &[usize], bound: f32) -> Tensor {
        let mut rng = fastrand::Rng::with_seed(self.weights.len() as u64);
        self.decoder.floats(shape, |_| (2.0 * rng.f32() - 1.0) * bound)
    }

    fn dense(&mut self, x: &str, inputs: usize, outputs: usize) -> String {
        self.with("MatMul", x, self.random(&[inputs, outputs], 2.0 / (inputs as f32).sqrt()))
    }

    fn normalized(&mut self, x: &str) -> String {
        self.with("LayerNormalization", x, self.decoder.floats(&[WIDTH], |_| 1.0))
    }

    fn transposed(&mut self, x: &str, order: [i64; 4]) -> String {
        self.node("Transpose", &[x], |node| node.attribute("perm", order))
    }

    fn length(&mut self, x: &str, axis: i64) -> String {
        let shape = self.op("Shape", &[x]);
        self.with("Gather", &shape, Tensor::scalar(axis))
    }

    fn range(&mut self, start: &str, end: &str) -> String {
        let one = self.weight(Tensor::scalar(1i64));
        self.op("Range", &[start, end, &one])
    }

    /// The bounds are scalars.
    fn slice(&mut self, x: &str, bounds: [&str; 2], axis: i64) -> String {
        let [start, end] = bounds.map(|bound| self.with("Unsqueeze", bound, integers(&[0])));
        let axis = self.weight(integers(&[axis]));
        self.op("Slice", &[x, &start, &end, &axis])
    }

    fn write(&mut self) {
        let (past, total) = (self.length("past_key_values.1.key", 2), self.length("attention_mask", 1));
        let table = self.weight(self.random(&[VOCABULARY, WIDTH], 1.0));
        let mut x = self.op("Gather", &[&table, "input_ids"]);
        if self.decoder.attention != Attention::GroupQuery {
            let positions = self.positions(&past, &total);
            x = self.op("Add", &[&x, &positions]);
        }
        for layer in 0..LAYERS {
            let normalized = self.normalized(&x);
            let attended = self.attention(&normalized, layer, [&past, &total]);
            let attended = self.dense(&attended, WIDTH, WIDTH);
            x = self.op("Add", &[&x, &attended]);
            let inner = self.normalized(&x);
            let inner = self.dense(&inner, WIDTH, self.decoder.inner_width);
            let inner = self.op("Relu", &[&inner]);
            let outer = self.dense(&inner, self.decoder.inner_width, WIDTH);
            x = self.op("Add", &[&x, &outer]);
        }
        let x = self.normalized(&x);
        let logits = self.dense(&x, WIDTH, VOCABULARY);
        self.nodes.push(Node::new("Identity", &[&logits], &["logits"]));
    }

    fn positions(&mut self, past: &str, total: &str) -> String {
        let (mut table, zero) =
            (self.weight(self.random(&[POSITIONS, WIDTH], 1.0)), self.weight(Tensor::scalar(0i64)));
        let counted = self.range(past, total);
        let positions = match self.decoder.positions {
            Positions::Given => "position_ids".to_owned(),
            Positions::Counted => counted,
            Positions::Summed => {
                let sums = self.with("CumSum", "attention_mask", Tensor::scalar(1i64));
                let all = self.with("Sub", &sums, Tensor::scalar(1i64));
                self.slice(&all, [past, total], 1)
            }
            Positions::Sliced => return self.slice(&table, [past, total], 0),
            Positions::Cut => {
                table = self.slice(&table, [&zero, total], 0);
                "position_ids".to_owned()
            }
            Positions::Wrapped => self.with("Mod", &counted, Tensor::scalar(7i64)),
            Positions::Switched(limit) => {
                let is_long = self.with("Greater", total, Tensor::scalar(limit));
                let moved = self.with("Add", &counted, Tensor::scalar(1i64));
                self.op("Where", &[&is_long, &moved, &counted])
            }
        };
        self.op("Gather", &[&table, &positions])
    }

    /// What is added to the scores, as `[1, heads or 1, new, total]`.
    fn bias(&mut self, layer: usize, [past, total]: [&str; 2]) -> String {
        let zero = self.weight(Tensor::scalar(0i64));
        let first_key = if self.decoder.mask == Mask::Square { past } else { &zero };
        let (keys, queries) = (self.range(first_key, total), self.range(past, total));
        let queries = self.with("Reshape", &queries, integers(&[1, 1, -1, 1]));
        let causal = self.op("LessOrEqual", &[&keys, &queries]);
        let further = match self.decoder.mask {
            Mask::Window(window) if layer == 0 => {
                let before = self.with("Sub", &queries, Tensor::scalar(window));
                self.op("Greater", &[&keys, &before])
            }
            Mask::Square => causal.clone(),
            Mask::Blocks(len) => {
                let [keys, queries] = [&keys, &queries].map(|x| self.with("Div", x, Tensor::scalar(len)));
                self.op("Equal", &[&keys, &queries])
            }
            _ => self.with("Greater", "attention_mask", Tensor::scalar(0i64)),
        };
        let is_seen =
            self.op(if self.decoder.mask == Mask::Absent { "Or" } else { "And" }, &[&causal, &further]);
        let seen = if self.decoder.mask == Mask::Alibi {
            let keys = self.node("Cast", &[&keys], |node| node.attribute("to", 1));
            self.with("Mul", &keys, self.decoder.floats(&[HEADS, 1, 1], |head| 0.6f32.powi(head as i32 + 2)))
        } else {
            self.weight(self.float(0.0))
        };
        let hidden = self.weight(self.float(-60_000.0));
        self.op("Where", &[&is_seen, &seen, &hidden])
    }

    /// From and to `[1, new, WIDTH]`.
    fn attention(&mut self, x: &str, layer: usize, lengths: [&str; 2]) -> String {
        let key_heads = self.decoder.key_heads();
        let [query, key, value] =
            [HEADS, key_heads, key_heads].map(|heads| self.dense(x, WIDTH, heads * HEAD_SIZE));
        let ([past_key, past_value], presents) =
            (cache_names("past_key_values", layer), cache_names("present", layer));
        let output = format!("attended{layer}");
        let fused =
            |op_type, inputs: &[&str]| Node::new(op_type, inputs, &[&output, &presents[0], &presents[1]]);
        let node = match self.decoder.attention {
            Attention::GroupQuery => {
                let [last, total, cos, sin] = self.group_query_inputs(lengths[1]);
                let inputs = [&query, &key, &value, &past_key, &past_value, &last, &total, &cos, &sin];
                let window =
                    if let (Mask::Window(window), 0) = (self.decoder.mask, layer) { window } else { -1 };
                fused("com.microsoft.GroupQueryAttention", &inputs.map(String::as_str))
                    .attribute("num_heads", HEADS as i64)
                    .attribute("kv_num_heads", key_heads as i64)
                    .attribute("do_rotary", 1)
                    .attribute("local_window_size", window)
            }
            Attention::MultiHead => {
                let inputs =
                    [&query, &key, &value, "", "", &self.bias(layer, lengths), &past_key, &past_value];
                fused("com.microsoft.MultiHeadAttention", &inputs).attribute("num_heads", HEADS as i64)
            }
            Attention::Standard => {
                let bias = if layer == 0 { String::new() } else { self.bias(layer, lengths) };
                fused("Attention", &[&query, &key, &value, &bias, &past_key, &past_value])
                    .attribute("q_num_heads", HEADS as i64)
                    .attribute("kv_num_heads", key_heads as i64)
                    .attribute("is_causal", i64::from(layer == 0))
            }
            _ => return self.loose_attention([&query, &key, &value], layer, lengths),
        };
        self.nodes.push(node);
        output
    }

    fn group_query_inputs(&mut self, total: &str) -> [String; 4] {
        let sums = self.with("ReduceSum", "attention_mask", integers(&[1]));
        let last = self.with("Sub", &sums, Tensor::scalar(1i64));
        let [last, total] = [&last, total].map(|x| self.node("Cast", &[x], |node| node.attribute("to", 6)));
        let pairs = HEAD_SIZE / 2;
        let angle = |at: usize| (at / pairs) as f32 * 0.5f32.powi((at % pairs) as i32);
        let [cos, sin] = [f32::cos, f32::sin]
            .map(|f| self.weight(self.decoder.floats(&[POSITIONS, pairs], |at| f(angle(at)))));
        [last, total, cos, sin]
    }

    fn loose_attention(
        &mut self,
        [query, key, value]: [&str; 3],
        layer: usize,
        lengths: [&str; 2],
    ) -> String {
        let [query, key, value] = [query, key, value].map(|x| {
            let heads = self.with("Reshape", x, integers(&[0, 0, -1, HEAD_SIZE as i64]));
            self.transposed(&heads, [0, 2, 1, 3])
        });
        let (key, value) = (self.extended(&key, layer, 0), self.extended(&value, layer, 1));
        let key = self.transposed(&key, [0, 1, 3, 2]);
        let scores = self.op("MatMul", &[&query, &key]);
        let mut scores = self.with("Div", &scores, self.float(3.0));
        if self.decoder.attention == Attention::Capped {
            let ratios = self.with("Div", &scores, self.float(1.5));
            let squashed = self.op("Tanh", &[&ratios]);
            scores = self.with("Mul", &squashed, self.float(1.5));
        }
        let mut bias = self.bias(layer, lengths);
        if let (Attention::Trimmed(_), 0) = (self.decoder.attention, layer) {
            let keys = self.length(&key, 3);
            let first = self.op("Sub", &[lengths[1], &keys]);
            bias = self.slice(&bias, [&first, lengths[1]], 3);
        }
        let scores = self.op("Add", &[&scores, &bias]);
        let weights = self.op("Softmax", &[&scores]);
        let heads = self.op("MatMul", &[&weights, &value]);
        let tokens = self.transposed(&heads, [0, 2, 1, 3]);
        self.with("Reshape", &tokens, integers(&[0, 0, -1]))
    }

    /// The past keys or values and the `new` ones, with a head for each of the query's.
    fn extended(&mut self, new: &str, layer: usize, part: usize) -> String {
        let (past, present) =
            (&cache_names("past_key_values", layer)[part], &cache_names("present", layer)[part]);
        let all = self.node("Concat", &[past, new], |node| node.attribute("axis", -2));
        let kept = if let (Attention::Trimmed(len), 0) = (self.decoder.attention, layer) {
            let [start, end] = [-len, i64::MAX].map(|bound| self.weight(Tensor::scalar(bound)));
            self.slice(&all, [&start, &end], 2)
        } else {
            all.clone()
        };
        self.nodes.push(Node::new("Identity", &[&kept], &[present]));
        let axis = if self.decoder.attention == Attention::Interleaved { 1 } else { 2 };
        let grouped = self.with("Unsqueeze", &all, integers(&[axis]));
        let repeated = self.with("Expand", &grouped, integers(&[1, 2, 2, 1, 1]));
        self.with("Reshape", &repeated, integers(&[1, HEADS as i64, -1, HEAD_SIZE as i64]))
    }
}

fn integers(values: &[i64]) -> Tensor {
    Tensor::new([values.len()], values.to_vec()).unwrap()
}
