"""The PINN and the 3-D U-Net in JAX: channels last, one jit for the step, and donated state."""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp

from workloads import Array, Arrays, Runner, Tensor

Tree = dict[str, Tensor]


def pinn_loss(weights: Tree, data: Tree, forward_mode: bool) -> Tensor:
    def solution(x: Tensor, t: Tensor) -> Tensor:
        net = jnp.concatenate([x, t], 1)
        for layer in range(3):
            net = jnp.tanh(net @ weights[f"net.0.{layer}.weight"] + weights[f"net.0.{layer}.bias"])
        net = net @ weights["net.1.weight"] + weights["net.1.bias"]
        return t * (1 - x**2) * net - jnp.sin(jnp.pi * x)

    x, t = data["point"][:, :1], data["point"][:, 1:]
    ones = jnp.ones_like(x)
    if forward_mode:
        (u, u_x), (_, u_xx) = jax.jvp(
            lambda x: jax.jvp(lambda x: solution(x, t), (x,), (ones,)), (x,), (ones,)
        )
        u_t = jax.jvp(lambda t: solution(x, t), (t,), (ones,))[1]
    else:

        def slopes(x: Tensor) -> Tensor:
            u, pull_back = jax.vjp(solution, x, t)
            u_x, u_t = pull_back(ones)
            return u_x, (u, u_t)

        u_x, pull_back, (u, u_t) = jax.vjp(slopes, x, has_aux=True)
        [u_xx] = pull_back(ones)
    return jnp.mean((u_t + u * u_x - 0.01 / jnp.pi * u_xx) ** 2)


def convolve(x: Tensor, weight: Tensor, by_planes: bool) -> Tensor:
    """XLA's 2-D convolutions can be faster than its 3-D ones, with the planes side by side."""
    if not by_planes:
        axes = "NDHWC", "DHWIO", "NDHWC"
        return lax.conv_general_dilated(x, weight, (1, 1, 1), "SAME", dimension_numbers=axes)
    padded = jnp.pad(x, [(0, 0), (1, 1), (0, 0), (0, 0), (0, 0)])
    planes = jnp.concatenate([padded[:, tap : tap + x.shape[1]] for tap in range(3)], -1)
    y = lax.conv_general_dilated(
        planes.reshape(-1, *planes.shape[2:]),
        jnp.concatenate(list(weight), 2),
        (1, 1),
        "SAME",
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )
    return y.reshape(*x.shape[:-1], -1)


def unet_loss(weights: Tree, data: Tree, by_planes: bool) -> Tensor:
    def block(name: str, x: Tensor) -> Tensor:
        for unit in f"{name}.0", f"{name}.1":
            x = convolve(x, weights[f"{unit}.0.weight"], by_planes)
            groups = x.reshape(x.shape[0], -1, 4, x.shape[-1] // 4)
            x = jax.nn.standardize(groups, (1, 3), epsilon=1e-5).reshape(x.shape)
            x = jax.nn.relu(x * weights[f"{unit}.1.weight"] + weights[f"{unit}.1.bias"])
        return x

    def pool(x: Tensor) -> Tensor:
        window = 1, 2, 2, 2, 1
        return lax.reduce_window(x, -np.inf, lax.max, window, window, "VALID")

    def rise(name: str, x: Tensor, skipped: Tensor) -> Tensor:
        y = jnp.einsum("ndhwi,zyxoi->ndzhywxo", x, weights[f"{name}.0.weight"])
        y = y.reshape(skipped.shape) + weights[f"{name}.0.bias"]
        return block(f"{name}.1", jnp.concatenate([skipped, y], -1))

    top = block("top", jnp.moveaxis(data["voxels"], 1, -1))
    middle = block("middle", pool(top))
    x = rise("probs.1", rise("probs.0", block("bottom", pool(middle)), middle), top)
    logs = jax.nn.log_softmax(x @ weights["probs.2.weight"][0, 0, 0] + weights["probs.2.bias"])
    probs, truth, voxels = jnp.exp(logs), jax.nn.one_hot(data["label"][:, 0], 3), (0, 1, 2, 3)
    dice = 2 * (probs * truth).sum(voxels) / ((probs + truth).sum(voxels) + 1e-6)
    return 1 - dice.mean() - (truth * logs).sum(-1).mean()


def trainer(
    loss_of: Callable[[Tree, Tree], Tensor], rate: float, first: Arrays, given: Arrays
) -> Runner:
    def step(state: Tensor, data: Tree) -> Tensor:
        weights, means, squares, steps = state
        loss, gradients = jax.value_and_grad(loss_of)(weights, data)
        steps += 1
        for name, gradient in gradients.items():
            means[name] = 0.9 * means[name] + 0.1 * gradient
            squares[name] = 0.999 * squares[name] + 0.001 * gradient**2
            spread = jnp.sqrt(squares[name] / (1 - 0.999**steps)) + 1e-8
            weights[name] -= rate / (1 - 0.9**steps) * means[name] / spread
        return (weights, means, squares, steps), loss

    weights = {
        name: jnp.array(array.transpose(*range(2, array.ndim), 1, 0) if array.ndim > 1 else array)
        for name, array in first.items()
    }
    moments = [jax.tree.map(jnp.zeros_like, weights) for _ in range(2)]
    state = (weights, *moments, jnp.zeros((), jnp.float32))
    data = {name: jnp.array(array) for name, array in given.items()}
    compiled = jax.jit(step, donate_argnums=0)

    def train(calls: int) -> Array:
        nonlocal state
        for _ in range(calls):
            state, loss = compiled(state, data)
        return np.asarray(jax.block_until_ready((state, loss))[1])

    return train


def runners(name: str, weights: Arrays, data: Arrays) -> list[Runner]:
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    ways = False, True
    if name == "pinn":
        return [trainer(partial(pinn_loss, forward_mode=way), 3e-3, weights, data) for way in ways]
    return [trainer(partial(unet_loss, by_planes=way), 1e-3, weights, data) for way in ways]
