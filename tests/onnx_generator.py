"""Makes ONNX graphs of several nodes from a seed.

Every value that the forms pass on is a float [samples, 4, length], with both lengths symbolic. A
form is ONNX text that computes $y from $a and $b. Its other names with a $ are its own, `(p|q)`
is a choice, and a list such as `{1, 2}` or a number such as `{0.5}` is a constant input.
"""

import random
import re

import numpy as np
from onnx_graphs import normal, parse

WEIGHTS = {
    "w": normal(4, 4) / 2,
    "v": normal(4),
    "column": normal(4, 1),
    "spread": abs(normal(4, seed=1)) / 50 + 0.01,
    "filters": normal(4, 4, 3) / 3,
    "grouped": normal(4, 2, 3) / 2,
    "square": normal(4, 1, 3, 3) / 3,
    "gru_w": normal(1, 12, 4) / 2,
    "gru_r": normal(1, 12, 4, seed=1) / 2,
    "lstm_w": normal(2, 8, 4) / 2,
    "lstm_r": normal(2, 8, 2) / 2,
    "w8": (normal(4, 4) * 20).astype(np.int8),
    "filters8": (normal(4, 4, 3) * 20).astype(np.int8),
    "wide8": (normal(4, 96) * 20).astype(np.int8),
    "narrow8": (normal(96, 4) * 20).astype(np.int8),
    "sums": np.int32([50, -300, 0, 7]),
    "zero8": np.int8(0),
    "low8": np.int8(-9),
    "middle8": np.uint8(121),
    "one_more": [0, 0, 0, 0, 0, 1],
    "yes": True,
}

LAST = "Transpose<perm=[0, 2, 1]>"
LENGTH = "$t = Shape<start=2>($a)"
END = 2**63 - 1

# The result has the shape of $a, and so has $b.
PLAIN = [
    "$y = (Add|Sub|Max|Min)($a, $b)",
    "$t = (Tanh|Sin|Sigmoid|Atan)($a) $y = Mul($t, $b)",
    "$y = (Mish|Softplus|HardSwish|Elu<alpha=0.5>|Erf|LeakyRelu)($a)",
    "$y = (PRelu|Add|Mul)($a, column)",
    "$c = Less($a, {0.123}) $y = Where($c, $a, $b)",
    "$y = MatMul(w, $a)",
    f"$t = {LAST}($a) $m = MatMul($t, w) $n = LayerNormalization<epsilon=0.1>($m, v, v)"
    f" $y = {LAST}($n)",
    "$y = (Softmax|LogSoftmax)<axis=(1|2|0)>($a)",
    "$y = InstanceNormalization<epsilon=0.1>($a, v, v)",
    "$y = Gather<axis=1>($a, {3, 0, 0, -2})",
    f"$y = Slice($a, {{-1,}}, {{-{END},}}, {{(0|1|2),}}, {{-1,}})",
    "$m = (ReduceMean|ReduceMax|ReduceL2)($a, {(1,|2,|0, 2)}) $y = Sub($b, $m)",
    "$k, $i = TopK<axis=1, largest=(0|1)>($a, {2,}) $y = Concat<axis=1>($k, $k)",
    "$p, $q = Split<axis=1>($a, {1, 3}) $y = Concat<axis=1>($q, $p)",
    "$y = Conv<group=2, pads=[(1, 1|2, 0)]>($a, grouped)",
    '$y = Conv<auto_pad="SAME_(UPPER|LOWER)">($a, filters, v)',
    "$u = Unsqueeze($a, {(2|3),}) $c = Conv<group=4, pads=[1, 1, 1, 1]>($u, square)"
    " $s = Shape($a) $y = Reshape($c, $s)",
    "$y = (MaxPool|AveragePool)<kernel_shape=[3], pads=[1, 1]>($a)",
    '$y = Einsum<equation="nct,cd->ndt">($a, w)',
    "$y = Trilu<upper=(0|1)>($a, {(0|1|-1)})",
    f"$q = {LAST}($a) $s = MatMul($q, $b) $h = Mul($s, {{0.25}}) $p = Softmax($h) $v = {LAST}($b)"
    f" $m = MatMul($p, $v) $y = {LAST}($m)",
    "$f = Reshape($a, {0, 2, -1}) $g = Softmax($f) $s = Shape($a) $y = Reshape($g, $s)",
    f"{LENGTH} $e = Squeeze($t) $r = Range({{0}}, $e, {{1}}) $f = Cast<to=1>($r) $c = Cos($f)"
    " $y = Add($a, $c)",
]
RECURRENT = [
    "$y = CumSum<reverse=(0|1), exclusive=(0|1)>($a, {(1|2)})",
    "$t = Transpose<perm=[2, 0, 1]>($a) $h = GRU<hidden_size=4, linear_before_reset=(0|1)>"
    "($t, gru_w, gru_r) $s = Squeeze($h, {1,}) $y = Transpose<perm=[1, 2, 0]>($s)",
    '$t = Transpose<perm=[2, 0, 1]>($a) $h = LSTM<hidden_size=2, direction="bidirectional">'
    "($t, lstm_w, lstm_r) $p = Transpose<perm=[2, 1, 3, 0]>($h) $y = Reshape($p, {0, 4, -1})",
    f"{LENGTH} $y, $i = TopK<largest=(0|1)>($a, $t)",
    "$f = ReduceSum<keepdims=0>($b, {2,}) $l, $y = Scan<num_scan_inputs=1, scan_input_axes=[2],"
    " scan_input_directions=[(0|1)], scan_output_axes=[2], body = g ($h, $s) => ($n, $o) {"
    " $m = MatMul($h, w) $p = Add($m, $s) $n = Tanh($p) $o = Neg($n) }>($f, $a)",
]
QUANTIZE = "$q = QuantizeLinear($a, {0.0317}, middle8)"
QUANTIZED = [
    "$q = QuantizeLinear($a, {0.0213}, low8) $y = DequantizeLinear($q, {0.0213}, low8)",
    "$q = QuantizeLinear<axis=1>($a, spread) $y = DequantizeLinear<axis=1>($q, spread)",
    f"{QUANTIZE} $d = DequantizeLinear($q, {{0.0317}}, middle8)"
    " $f = DequantizeLinear<axis=0>(filters8, spread) $y = Conv<pads=[1, 1]>($d, $f, v)",
    f"{QUANTIZE}"
    " $c = QLinearConv<pads=[2, 0]>($q, {0.0317}, middle8, filters8, (spread|{0.0113}),"
    " zero8, {0.0731}, middle8, sums) $y = DequantizeLinear($c, {0.0731}, middle8)",
    f"{QUANTIZE} $c = ConvInteger<pads=[1, 1]>($q, filters8, middle8, (zero8|low8))"
    " $f = Cast<to=1>($c) $y = Mul($f, {0.0003})",
    f"{QUANTIZE} $t = {LAST}($q) $m = QLinearMatMul($t, {{0.0317}}, middle8, w8, {{0.0191}}, low8,"
    f" {{0.0577}}, middle8) $d = DequantizeLinear($m, {{0.0577}}, middle8) $y = {LAST}($d)",
    f"$t = {LAST}($a) $q, $s, $z = DynamicQuantizeLinear($t)"
    " $m = MatMulInteger($q, wide8, $z, zero8)"
    " $f = Cast<to=1>($m) $k = Mul($s, {0.02}) $g = Mul($f, $k) $r = Relu($g)"
    f" $w = DequantizeLinear(narrow8, {{0.004}}) $p = MatMul($r, $w) $y = {LAST}($p)",
]
# The result has another length. `n` is an input, from 1 to 3.
RESIZING = [
    f"{LENGTH} $r = Mod($t, {{4}}) $d = Sub({{4}}, $r) $m = Mod($d, {{4}})"
    " $p = Concat<axis=0>({0, 0, 0, 0, 0}, $m)"
    ' $y = Pad<mode="(constant|edge|reflect|wrap)">($a, $p)',
    f"{LENGTH} $f = Cast<to=1>($t) $d = Div($f, {{3.0}}) $c = Ceil($d) $i = Cast<to=7>($c)"
    " $w = Mul($i, {3}) $m = Sub($w, $t) $p = Concat<axis=0>($m, {0,})"
    ' $y = Pad<mode="(constant|edge|reflect|wrap)">($a, $p, , {2,})',
    '$y = Pad<mode="(constant|edge|reflect|wrap)">($a, {0, 0, (1|2|-1), 0, 0, (0|1|2)})',
    '$p = Concat<axis=0>(n, {1,}) $y = Pad<mode="(constant|edge|wrap)">($a, $p, , {-1,})',
    '$u = Unsqueeze($a, {2,}) $r = Resize<mode="(linear|cubic)",'
    ' coordinate_transformation_mode="(half_pixel|asymmetric|'
    'pytorch_half_pixel)">($u, , {1.0, 1.0, 1.0, (2.0|0.5|0.7|1.9|2.3|1.7320508|0.61803)})'
    " $y = Squeeze($r, {2,})",
    '$y = Resize<nearest_mode="(floor|round_prefer_floor)", coordinate_transformation_mode='
    '"(half_pixel|asymmetric)">($a, , {1.0, 1.0, (2.0|3.0|0.5|2.7182817)})',
    "$s = Shape<end=2>($a) $l = Shape<start=2>((x|z)) $c = Concat<axis=0>($s, $l)"
    ' $y = Resize<mode="linear",'
    ' coordinate_transformation_mode="(half_pixel|align_corners)">($a, , , $c)',
    '$u = Unsqueeze($a, {2,}) $r = Resize<mode="linear", antialias=1,'
    " axes=[2, 3]>($u, , , {1, (2|5)})"
    " $y = Squeeze($r, {2,})",
    "$f = Cast<to=1>(n) $g = Mul($f, {0.77}) $h = Add($g, {1.0})"
    " $s = Concat<axis=0>({1.0, 1.0}, $h)"
    ' $y = Resize<mode="linear">($a, , $s)',
    f"$y = Slice($a, {{(0|1|2|-3),}}, {{(-1|4|{END}),}}, {{2,}}, {{(1|2),}})",
    f"$e = Slice($a, {{(1|3|6),}}, {{{END},}}, {{2,}}) $f = Tanh($e) $y = Concat<axis=2>($f, $b)",
    f"$y = Slice($a, ({{0,}}, n|n, {{{END},}}), {{2,}})",
    "$y = Concat<axis=2>($a, $b)",
    "$y = Tile($a, {1, 1, 2})",
    "$y = Conv<strides=[(1|2)], dilations=[(1|2)], pads=[(0|2), 1]>($a, filters)",
    "$y = ConvTranspose<strides=[2], pads=[(0|1), 0]>($a, filters)",
    "$y = (MaxPool|AveragePool)<kernel_shape=[2], strides=[2], pads=[0, 1]>($a)",
    "$m = ReduceSum<keepdims=0>($b, {0, 1}) $c = Greater($m, {0.321}) $k = Compress<axis=2>($a, $c)"
    " $y = Concat<axis=2>($k, $b)",
    "$y, $i = TopK($a, n)",
    "$m = ArgMax<axis=1>($b) $u = Unique<sorted=(0|1)>($m) $f = Cast<to=1>($u)"
    " $s = ReduceMean($a, {2,})"
    " $y = Add($s, $f)",
    "$k = Div(n, n) $o = Neg($k) $z = Sub(n, n) $s = Concat<axis=0>(($z, {4,}, $o|$z, {4, -1}))"
    " $y = Reshape($a, $s)",
    f"{LENGTH} $c = Greater($t, {{4}}) $y = If<then_branch = g () => ($p) {{"
    " $p = Conv<dilations=[2]>($a, filters) }, else_branch = g () => ($q) { $q = Neg($b) }>($c)",
    f"{LENGTH} $r = Mod($t, {{3}}) $c = Equal($r, {{0}}) $y = If<then_branch = g () => ($e) {{"
    " $e = Identity($a) }, else_branch = g () => ($f) { $m = Sub({3}, $r)"
    " $p = Concat<axis=0>({0, 0, 0, 0, 0}, $m) $f = Pad($a, $p) }>($c)",
    f"{LENGTH} $l = Sub($t, {{1}}) $e = Squeeze($l) $f = ReduceMax<keepdims=0>($b, {{2,}})"
    " $z, $all = Loop<body = g (int64 $i, bool $c, $h) => ($d, $n, $o) { $d = Identity($c)"
    " $s = Gather<axis=2>($a, $i)"
    " $p = Add($h, $s) $n = Sin($p) $o = Neg($n) }>($e, yes, $f) $u = Unsqueeze($z, {2,})"
    " $w = Transpose<perm=[1, 2, 0]>($all) $y = Concat<axis=2>($w, $u)",
]
# BODY computes $r from $a and $x. Only in an If may it change the length.
LOOP = (
    "$y = Loop<body = g (int64 $i, bool $c, $x) => ($d, $o) {"
    " BODY $o = Tanh($r) $d = %s }>(%s, yes, $b)"
)
IF = (
    "$m = ReduceSum<keepdims=0>($a) $c = Less($m, {0.321}) $x = Neg($b) $y = If<"
    "then_branch = g () => ($r) { BODY }, else_branch = g () => ($e) { $e = Sin($b) }>($c)"
)
LOOPS = [LOOP % ("Identity($c)", "{(2|3)}"), LOOP % ("Less($i, turns)", "{3}")]

# The second input's lengths are the first's or 1, or else the first's are 1.
SIZES = [(2, 7, 2, 7), (1, 1, 1, 1), (3, 4, 1, 4), (1, 12, 2, 1), (2, 1, 2, 9)]


class Graph:
    def __init__(self, seed):
        self.random, self.seed = random.Random(seed), seed
        self.constants, self.count = {}, 0
        lines, names = [], ["x"]
        if self.random.random() < 0.4:
            lines, names = ["both = Add(x, z)"], ["both"]
        lines.append("turns = Squeeze(n)")
        for _ in range(self.random.randint(3, 5)):
            text, names = self.add_form(names, depth=2, may_resize=True)
            lines.append(text)
        ports = "(float[N, 4, T] x, float[M, 4, U] z, int64[1] n) => (y)"
        self.text = "\n".join([ports + " {", *lines, f"y = Identity({names[-1]}) }}"])
        used = {
            name: array for name, array in WEIGHTS.items() if re.search(rf"\b{name}\b", self.text)
        }
        self.model = parse(self.text, opset=19, **used, **self.constants)

    def add_form(self, names, depth, may_resize):
        """Takes the names of values of one shape. Returns text, and those of its result's shape."""
        kinds = [PLAIN, PLAIN, QUANTIZED, RECURRENT] + [RESIZING] * 3 * may_resize
        kind = self.random.choice(kinds + [LOOPS, [IF]] * (depth > 0))
        self.count += 1
        own, (a, b) = (
            f"v{self.count}",
            self.random.sample([self.random.choice(names), names[-1]], 2),
        )
        text = re.sub(r"\(([^()]*\|[^()]*)\)", self.choose, self.random.choice(kind))
        text = re.sub(r"\{([-\d., ]+)\}", self.add_constant, text)
        text = re.sub(r"\$(\w+)", lambda m: {"a": a, "b": b}.get(m[1], own + m[1]), text)
        resizes = kind is RESIZING
        if resizes and re.search("Slice|Resize|Pad", text):  # ONNX Runtime's Scan crashes if empty
            text += f" {own}y = Pad({own}cut, one_more)"
            text = text.replace(f"{own}y =", f"{own}cut =", 1)
        if "BODY" in text:
            resizes = may_resize and kind is not LOOPS
            first, inner = self.add_form([a, own + "x"], depth - 1, resizes)
            second, inner = self.add_form(inner, depth - 1, resizes)
            text = text.replace("BODY", f"\n{first}\n{second} {own}r = Identity({inner[-1]})\n")
        return text, [own + "y"] if resizes else [*names, own + "y"]

    def choose(self, match):
        return self.random.choice(match[1].split("|"))

    def add_constant(self, match):
        values = [float(word) if "." in word else int(word) for word in match[1].split(",") if word]
        array = np.array(values, np.float32 if "." in match[1] else np.int64)
        name = f"c{len(self.constants)}"
        self.constants[name] = array if "," in match[1] else array[0]
        return name

    def calls(self):
        for number, (samples, length, others, other_length) in enumerate(SIZES):
            yield {
                "x": normal(samples, 4, length, seed=self.seed),
                "z": normal(others, 4, other_length, seed=self.seed + 1),
                "n": np.int64([1 + (self.seed + number) % 3]),
            }
