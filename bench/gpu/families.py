"""A small model for each family of CUDA schedules, at sizes that fit no tile."""

from dataclasses import dataclass

from workloads import Shape

ROUNDOFF = {"f32": 0, "tf32": 2**-11, "bf16": 2**-8, "f16": 2**-11}


@dataclass(frozen=True)
class Family:
    name: str
    precision: str
    schedule: str  # a pattern, which some launch in `nnc plan` must match
    input: str
    body: str
    shape: Shape  # of the input
    flags: tuple[str, ...] = ("--blas=off",)
    call: str = "run"  # or "gradient", or "stream" for single steps
    arch: str | None = None  # sm_80 holds Hopper to mma.sync; only Hopper can run sm_90's own code
    weights: str | None = None  # "int8" or "int4" for --quantize, or "calibrated"

    def runs_on(self, arch: int) -> bool:
        if self.arch == "sm_90":
            return arch == 90
        return arch >= 80 or (self.precision == "f32" and not self.arch)

    def flags_for(self, arch: str) -> list[str]:
        """With --expect, a rehearsal's few samples get the kernels of the whole batch."""
        chosen = f"--arch={self.arch or arch}", f"--precision={self.precision}"
        return [*chosen, f"--expect=batch={self.shape[0]}", *self.flags]

    def source(self) -> str:
        training = "train sum(y * y) with sgd(lr = 1)\n" * (self.call == "gradient")
        return f"input x: {self.input}\noutput y = x -> {self.body}\n{training}"


# A kink, as relu has, would turn an error of rounding into a wholly different gradient.
LAYERS = "ff(264)", "dense(280) -> tanh -> dense(328)", (16390, 264)
WIDE = "ff(1028)", "dense(1027) -> tanh", (16390, 1028)
SQUARE = "ff(1032)", "dense(1027) -> tanh", (16390, 1032)  # in 16 bits, lines come in eights
CONVOLUTIONS = (
    "cnn(3, 9, 7)",
    "conv2d(64, 1) -> tanh -> conv2d(72, 3, padding = same) -> tanh -> conv2d(3, 1)",
    (4099, 3, 9, 7),
)
NARROW = "ff(67)", "dense(52) -> tanh -> dense(35)", (4099, 67)
ATTENTION = "rnn(128)", "attention(2, causal = true)", (16, 333, 128)
RECURRENCE = "rnn(24)", "lstm(72)", (37, 50, 24)
# One layer each, since an activation between two could round the other way than on the CPU.
BYTES = "ff(1040)", "dense(1027) -> tanh", (16390, 1040)
FILTERS = "cnn(80, 9, 7)", "conv2d(72, 3, padding = same) -> tanh", (4099, 80, 9, 7)
ODD_BYTES = "ff(300)", "dense(67) -> tanh"
TOKEN = "ff(1000)", "dense(1027) -> tanh -> dense(9004)", (1, 1000)
FAMILIES = [
    Family("reductions", "f32", "row reduction", "ff(3001)", "layernorm -> softmax", (4099, 3001)),
    Family("implicit", "f32", "implicit GEMM", *NARROW, call="gradient"),
    Family(
        "implicit",
        "bf16",
        "implicit GEMM.* in bf16",
        *NARROW,
        flags=("--blas=off", "--skip-pass=group"),
        call="gradient",
    ),
    Family("warp-chain", "bf16", "warp chain in", *NARROW, call="gradient"),
    Family("warp-chain", "tf32", "warp chain in", *NARROW, call="gradient"),
    Family("direct", "f32", "direct GEMM", *WIDE),
    Family("direct", "tf32", "direct GEMM", *WIDE),
    Family("direct-mma", "bf16", "direct GEMM", *LAYERS, call="gradient", arch="sm_80"),
    Family("direct-tma", "bf16", "direct GEMM.*TMA", *LAYERS, call="gradient", arch="sm_90"),
    Family("direct-wgmma", "bf16", "by wgmma(,|$)", *CONVOLUTIONS, call="gradient", arch="sm_90"),
    Family("direct-wgmma", "tf32", "by wgmma(,|$)", *CONVOLUTIONS, call="gradient", arch="sm_90"),
    Family("direct-tma", "tf32", "direct GEMM.*TMA", *LAYERS, call="gradient", arch="sm_90"),
    Family("direct-producer", "f16", "with a producer", *SQUARE, arch="sm_90"),
    Family(
        "bytes-tma", "f32", "in int8 by wgmma and TMA", *BYTES, arch="sm_90", weights="calibrated"
    ),
    Family("bytes-wgmma", "f32", "in int8 by wgmma$", *FILTERS, arch="sm_90", weights="calibrated"),
    Family(
        "bytes-mma", "f32", "direct GEMM.* in int8", *FILTERS, arch="sm_80", weights="calibrated"
    ),
    Family(
        "bytes-implicit",
        "f32",
        "implicit GEMM.* in int8",
        *ODD_BYTES,
        (4099, 300),
        weights="calibrated",
    ),
    Family("bytes-dp4a", "f32", "reduction.* by dp4a", *ODD_BYTES, (1, 300), weights="calibrated"),
    Family("int8-weights", "f32", "matrix-vector.* int8", *TOKEN, weights="int8"),
    Family("int4-weights", "f32", "matrix-vector.* int4", *TOKEN, weights="int4"),
    Family("cublas", "f32", "cuBLAS", *WIDE, flags=()),
    Family(
        "halos",
        "f32",
        "halos",
        "rnn(7)",
        "conv1d(18, 3) -> tanh -> conv1d(20, 3) -> tanh -> avgpool1d(2)",
        (37, 483, 7),
    ),
    Family("attention", "f32", "attention by", *ATTENTION, call="gradient"),
    Family("attention", "bf16", "attention by", *ATTENTION, call="gradient"),
    Family(
        "attention-wgmma", "tf32", "attention by.*wgmma", *ATTENTION, call="gradient", arch="sm_90"
    ),
    Family(
        "decoding",
        "bf16",
        "attention",
        "rnn(128)",
        "attention(2, causal = true, window = 256)",
        (1, 300, 128),
        call="stream",
    ),
    Family("recurrence", "f32", "weights on chip", *RECURRENCE, call="gradient"),
    Family("recurrence", "bf16", "weights on chip", *RECURRENCE),
    Family("slices", "bf16", "slices", "rnn(24)", "lstm(392)", (37, 50, 24), call="gradient"),
    Family(
        "scatter",
        "f32",
        "scatter by",
        "rnn(1, dtype = i32)",
        "embedding(100, 52)",
        (37, 50, 1),
        call="gradient",
    ),
]
