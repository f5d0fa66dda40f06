"""JAX on a GPU: each call is one jit, and is not waited for."""

from collections.abc import Callable
from dataclasses import replace

import jax
import numpy as np
from jax import numpy as jnp
from peer_jax import JaxLayers, Tree, laid_out, trainer

from gpu.large import DESCENT_RATE, Large
from workloads import Array, Arrays, Layers, Runner, Tensor, Workload

Network = Callable[[Layers, Tensor], Tensor]


class Bf16Layers(JaxLayers):
    """The usual mixed precision: weights are cast as they are used, and norms stay f32."""

    def __init__(self, full: JaxLayers) -> None:
        weights = {name: weight.astype(jnp.bfloat16) for name, weight in full.weights.items()}
        super().__init__(weights, full.training)
        self.full = full

    def batchnorm(self, name: str, x: Tensor, decay: float = 0.9, eps: float = 1e-5) -> Tensor:
        return self.full.batchnorm(name, x.astype(jnp.float32), decay, eps).astype(jnp.bfloat16)

    def last_lstm_step(self, name: str, x: Tensor) -> Tensor:
        with jax.default_matmul_precision("BF16_BF16_F32"):  # the state stays f32
            return self.full.last_lstm_step(name, x.astype(jnp.float32)).astype(jnp.bfloat16)


def in_bf16(network: Network) -> Network:
    def mixed(layers: Layers, x: Tensor) -> Tensor:
        assert isinstance(layers, JaxLayers)
        return network(Bf16Layers(layers), x.astype(jnp.bfloat16)).astype(jnp.float32)

    return mixed


class LargeLayers(JaxLayers):
    """As large networks are served: all is of one type, but for the norms' statistics."""

    def __init__(self, weights: Tree, dtype: Tensor) -> None:
        super().__init__({name: in_type(name, weights, dtype) for name in weights}, False)

    def batchnorm(self, name: str, x: Tensor, decay: float = 0.9, eps: float = 1e-5) -> Tensor:
        return super().batchnorm(name, x, decay, eps).astype(x.dtype)

    def layernorm(self, name: str, x: Tensor) -> Tensor:
        return super().layernorm(name, x.astype(jnp.float32)).astype(x.dtype)

    def embedding(self, name: str, tokens: Tensor) -> Tensor:
        return self.weights[f"{name}.weight"][tokens[..., 0]]

    def after_token(self, name: str, image: Tensor) -> Tensor:
        samples, features = len(image), image.shape[-1]
        token = jnp.broadcast_to(self.weights[name].ravel(), (samples, 1, features))
        return jnp.concatenate([token, image.reshape(samples, -1, features)], 1)

    def positioned(self, name: str, x: Tensor) -> Tensor:
        return x + self.weights[f"{name}.weight"][: x.shape[1]]

    def attention(self, name: str, x: Tensor, heads: int, causal: bool = False) -> Tensor:
        parts = x @ self.weights[f"{name}.in_proj_weight"] + self.weights[f"{name}.in_proj_bias"]
        queries, keys, values = jnp.unstack(parts.reshape(*x.shape[:2], 3, heads, -1), axis=2)
        # Left to itself, JAX would write the scores out.
        fused = jax.default_backend() == "gpu" and x.dtype == jnp.bfloat16
        mixed = jax.nn.dot_product_attention(
            queries, keys, values, is_causal=causal, implementation="cudnn" if fused else "xla"
        )
        return self.dense(f"{name}.out_proj", mixed.reshape(x.shape))


def in_type(name: str, weights: Tree, dtype: Tensor) -> Tensor:
    of_batchnorm = f"{name.rpartition('.')[0]}.running_mean" in weights
    return weights[name] if of_batchnorm else weights[name].astype(dtype)


def large_runner(workload: Large, weights: Arrays, dtype: Tensor) -> Runner:
    """The weights are arguments, since XLA is slow to compile large constants."""
    tree = {
        # The tables of tokens and positions are read by rows.
        name: jnp.array(array if name.startswith("placed") else laid_out(name, array, workload))
        for name, array in weights.items()
    }
    tensors = [jnp.array(array) for array in workload.data().values()]

    def forward(tree: Tree, x: Tensor) -> Tensor:
        x = x if workload.vocabulary else x.astype(dtype)
        return workload.network(LargeLayers(tree, dtype), x).astype(jnp.float32)

    def descend(tree: Tree, x: Tensor, target: Tensor) -> tuple[Tree, Tensor]:
        loss, gradients = jax.value_and_grad(lambda t: ((forward(t, x) - target) ** 2).mean())(tree)
        return {name: tree[name] - DESCENT_RATE * gradients[name] for name in tree}, loss

    if not workload.loss:
        tree = LargeLayers(tree, dtype).weights
    compiled = jax.jit(descend, donate_argnums=0) if workload.loss else jax.jit(forward)

    def run(calls: int) -> Array:
        nonlocal tree
        for _ in range(calls):
            result = compiled(tree, *tensors)
            if workload.loss:
                tree, result = result
        return np.asarray(jax.block_until_ready((tree, result))[1])

    return run


def runner(workload: Workload, weights: Arrays, precision: str, device: str) -> Runner:
    jax.config.update("jax_platforms", device)  # or it would fall back on the CPU
    products = {"f32": "highest", "tf32": "tensorfloat32", "bf16": "default"}
    jax.config.update("jax_default_matmul_precision", products[precision])
    if isinstance(workload, Large):
        return large_runner(workload, weights, jnp.bfloat16 if precision == "bf16" else jnp.float32)
    if precision == "bf16":
        workload = replace(workload, network=in_bf16(workload.network))
    tree = {name: jnp.array(laid_out(name, array, workload)) for name, array in weights.items()}
    tensors = [jnp.array(array) for array in workload.data().values()]
    if workload.loss:
        return trainer(workload, tree, tensors)
    forward = jax.jit(lambda x: workload.network(JaxLayers(tree, False), x))

    def infer(calls: int) -> Array:
        for _ in range(calls):
            y = forward(tensors[0])
        return np.asarray(y)

    return infer
