"""PyTorch on a GPU, with cuDNN: eager or compiled with max-autotune, each call one CUDA graph."""

from collections.abc import Callable

import torch
from peer_torch import TorchLayers, loss_of
from torch.nn import functional

from gpu.large import DESCENT_RATE, Large, streams
from workloads import Array, Arrays, Runner, Tensor, Workload

CONVOLVING = ("stem", "unet", "resnet18", "resnet50", "vit")
WARM_UP_CALLS = 3  # in which cuDNN picks its algorithms and the optimizer makes its state


class GpuLayers(TorchLayers):
    def __init__(self, weights: Arrays, training: bool, channels_last: bool, dtype: Tensor) -> None:
        super().__init__(weights, training, channels_last)
        self.lstms: dict[str, Tensor] = {}
        for name, weight in self.weights.items():
            # Training keeps f32 weights, and so do norms.
            if not training and f"{name.rpartition('.')[0]}.running_mean" not in weights:
                self.weights[name] = weight.to(dtype)
        for name in weights:
            if name.endswith(".weight_ih_l0"):
                self.add_lstm(name.removesuffix(".weight_ih_l0"))

    def add_lstm(self, name: str) -> None:
        """As a module, whose weights lie together, or cuDNN would copy them at every call."""
        first = self.weights[f"{name}.weight_ih_l0"]
        lstm = torch.nn.LSTM(
            first.shape[1],
            first.shape[0] // 4,
            batch_first=True,
            device=first.device,
            dtype=first.dtype,
        )
        lstm.load_state_dict({key: self.weights[f"{name}.{key}"] for key in lstm.state_dict()})
        lstm.train(self.training).flatten_parameters()
        self.weights |= dict(lstm.named_parameters(name))
        self.lstms[name] = lstm

    def last_lstm_step(self, name: str, x: Tensor) -> Tensor:
        lstm = self.lstms[name]
        return lstm(x.to(lstm.weight_ih_l0.dtype))[1][0][0]

    def embedding(self, name: str, tokens: Tensor) -> Tensor:
        return functional.embedding(tokens[..., 0], self.weights[f"{name}.weight"])

    def after_token(self, name: str, image: Tensor) -> Tensor:
        token = self.weights[name].expand(len(image), 1, -1)
        return self.concat(token, image.flatten(2).transpose(1, 2))

    def positioned(self, name: str, x: Tensor) -> Tensor:
        return x + self.weights[f"{name}.weight"][: x.shape[1]]

    def attention(self, name: str, x: Tensor, heads: int, causal: bool = False) -> Tensor:
        weight, bias = self.weights[f"{name}.in_proj_weight"], self.weights[f"{name}.in_proj_bias"]
        parts = functional.linear(x, weight, bias).unflatten(-1, (3, heads, -1))
        mixed = self.attend(name, parts.permute(2, 0, 3, 1, 4), causal)
        return self.dense(f"{name}.out_proj", mixed.transpose(1, 2).flatten(2))

    def attend(self, name: str, parts: Tensor, causal: bool) -> Tensor:
        """The parts are the queries, the keys and the values."""
        return functional.scaled_dot_product_attention(*parts.unbind(), is_causal=causal)


class DecodingLayers(GpuLayers):
    """The prompt fills the window. Each later token replaces the oldest, so it needs no mask."""

    position: Tensor = None  # on the device, so that one graph serves every token
    caches: dict[str, Tensor]

    def take_prompt(self, workload: Workload, prompt: Tensor) -> None:
        self.caches = {}
        workload.network(self, prompt)
        self.position = torch.tensor([prompt.shape[1]])

    def positioned(self, name: str, x: Tensor) -> Tensor:
        if self.position is None:
            return super().positioned(name, x)
        return x + self.weights[f"{name}.weight"].index_select(0, self.position)

    def attend(self, name: str, parts: Tensor, causal: bool) -> Tensor:
        if self.position is None:
            self.caches[name] = parts[1:].contiguous()
            return super().attend(name, parts, causal)
        cache = self.caches[name]
        cache.index_copy_(3, self.position % cache.shape[3], parts[1:])
        return functional.scaled_dot_product_attention(parts[0], *cache.unbind())


def graphed(step: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """Makes the first calls as they are, and later ones by replaying a graph."""
    graph, calls, result = torch.cuda.CUDAGraph(), 0, None

    def call() -> Tensor:
        nonlocal calls, result
        calls += 1
        if calls <= WARM_UP_CALLS:
            return step()
        if result is None:
            with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
                result = step()
        graph.replay()
        return result

    return call


def runner(
    workload: Workload, weights: Arrays, precision: str, device: str, compiled: bool, last: bool
) -> Runner:
    narrow = precision == "bf16"
    # As such networks are served. Autocast would widen each of their layer norms to f32.
    whole = isinstance(workload, Large) and not workload.loss
    mixed = narrow and not whole
    with torch.device(device):
        layers: GpuLayers
        dtype = torch.bfloat16 if narrow else torch.float32
        if streams(workload):
            layers = DecodingLayers(weights, False, last, dtype)
            layers.take_prompt(workload, torch.tensor(workload.prompt()))
        else:
            layers = GpuLayers(weights, workload.loss is not None, last, dtype)
        x, *targets = [torch.tensor(array) for array in workload.data().values()]
    if workload.loss == "classes":
        targets = [targets[0][:, 0].long()]

    def evaluate(x: Tensor) -> Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=mixed, cache_enabled=False):
            y = workload.network(layers, x.to(dtype) if whole and x.is_floating_point() else x)
        y = y.float()
        if isinstance(layers, DecodingLayers):
            layers.position.add_(1)
        if workload.loss == "squares":
            return functional.mse_loss(y, targets[0])
        return loss_of(workload.loss, y, targets) if workload.loss else y

    forward: Callable[[Tensor], Tensor] = evaluate
    if compiled:  # our own graph takes in the optimizer too, and costs less to launch
        options = torch._inductor.list_mode_options("max-autotune-no-cudagraphs")
        options = options | {"freezing": not workload.loss}
        forward = torch.compile(evaluate, dynamic=False, options=options)
    if workload.loss:
        trained = [weight for weight in layers.weights.values() if weight.requires_grad]
        optimizer = (
            torch.optim.SGD(trained, DESCENT_RATE, fused=True)
            if workload.loss == "squares"
            else torch.optim.Adam(trained, fused=True, capturable=device == "cuda", **workload.adam)
        )

    def step() -> Tensor:
        if not workload.loss:
            with torch.no_grad():
                return forward(x)
        optimizer.zero_grad()
        loss = forward(x)
        loss.backward()
        optimizer.step()
        return loss.detach()

    call = graphed(step) if device == "cuda" else step

    def run(calls: int) -> Array:
        for _ in range(calls):
            result = call()
        array: Array = result.cpu().numpy()
        return array

    return run


def runners(
    workload: Workload, weights: Arrays, precision: str, device: str, compiled: bool
) -> list[Runner]:
    """One for each layout worth trying."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision != "f32"
    if device == "cuda":  # the default stream cannot be captured
        torch.cuda.set_stream(torch.cuda.Stream())
    layouts = [False, True] if workload.model in CONVOLVING else [False]
    if compiled:  # it picks layouts itself
        layouts = layouts[-1:]
    return [runner(workload, weights, precision, device, compiled, last) for last in layouts]
