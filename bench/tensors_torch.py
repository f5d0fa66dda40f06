"""The PINN and the 3-D U-Net in PyTorch, eager and compiled."""

from collections.abc import Callable
from functools import partial

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional

from workloads import Array, Arrays, Runner, Tensor

Tree = dict[str, Tensor]


def pinn_loss(weights: Tree, data: Tree, forward_mode: bool) -> Tensor:
    def solution(x: Tensor, t: Tensor) -> Tensor:
        net = torch.cat([x, t], 1)
        for layer in "net.0.0", "net.0.1", "net.0.2":
            net = functional.linear(
                net, weights[f"{layer}.weight"], weights[f"{layer}.bias"]
            ).tanh()
        net = functional.linear(net, weights["net.1.weight"], weights["net.1.bias"])
        return t * (1 - x**2) * net - torch.sin(torch.pi * x)

    x, t = data["point"][:, :1].clone(), data["point"][:, 1:].clone()
    ones, jvp = torch.ones_like(x), torch.func.jvp
    if forward_mode:
        (u, u_x), (_, u_xx) = jvp(
            lambda x: jvp(partial(solution, t=t), (x,), (ones,)), (x,), (ones,)
        )
        u_t = jvp(partial(solution, x), (t,), (ones,))[1]
    else:
        u = solution(x.requires_grad_(), t.requires_grad_())
        u_x, u_t = torch.autograd.grad(u, [x, t], ones, create_graph=True)
        [u_xx] = torch.autograd.grad(u_x, x, ones, create_graph=True)
    return ((u_t + u * u_x - 0.01 / torch.pi * u_xx) ** 2).mean()


def unet_loss(weights: Tree, data: Tree) -> Tensor:
    def affine(name: str) -> tuple[Tensor, Tensor]:
        return weights[f"{name}.weight"], weights[f"{name}.bias"]

    def block(name: str, x: Tensor) -> Tensor:
        for unit in f"{name}.0", f"{name}.1":
            x = functional.conv3d(x, weights[f"{unit}.0.weight"], padding=1)
            x = functional.group_norm(x, 4, *affine(f"{unit}.1")).relu()
        return x

    def rise(name: str, x: Tensor, skipped: Tensor) -> Tensor:
        y = functional.conv_transpose3d(x, *affine(f"{name}.0"), stride=2)
        return block(f"{name}.1", torch.cat([skipped, y], 1))

    top = block("top", data["voxels"])
    middle = block("middle", functional.max_pool3d(top, 2))
    bottom = block("bottom", functional.max_pool3d(middle, 2))
    x = rise("probs.1", rise("probs.0", bottom, middle), top)
    logs = functional.conv3d(x, *affine("probs.2")).log_softmax(1)
    truth = data["label"] == torch.arange(3).view(3, 1, 1, 1)
    probs, voxels = logs.exp(), (0, 2, 3, 4)
    dice = 2 * (probs * truth).sum(voxels) / ((probs + truth).sum(voxels) + 1e-6)
    return 1 - dice.mean() - (truth * logs).sum(1).mean()


def trainer(
    loss_of: Callable[[Tree, Tree], Tensor],
    rate: float,
    first: Arrays,
    given: Arrays,
    compiled: bool,
    layout: torch.memory_format = torch.contiguous_format,
) -> Runner:
    def laid_out(array: Array) -> Tensor:
        return (
            torch.tensor(array).to(memory_format=layout) if array.ndim == 5 else torch.tensor(array)
        )

    weights = [laid_out(array) for array in first.values()]
    data = {name: laid_out(array) for name, array in given.items()}

    def differentiate(weights: list[Tensor], data: Tree) -> Tensor:
        tracked = [weight.detach().requires_grad_() for weight in weights]
        loss = loss_of(dict(zip(first, tracked, strict=True)), data)
        return loss.detach(), torch.autograd.grad(loss, tracked)

    # torch.compile refuses a derivative within a loss, so it gets both passes as one traced graph.
    step = differentiate
    if compiled:
        traced = make_fx(differentiate)(weights, data)
        traced.graph.eliminate_dead_code()
        traced.recompile()
        step = torch.compile(traced, dynamic=False, fullgraph=True)
    optimizer = torch.optim.Adam(weights, lr=rate, fused=True)

    def train(calls: int) -> Array:
        for _ in range(calls):
            loss, gradients = step(weights, data)
            for weight, gradient in zip(weights, gradients, strict=True):
                same = gradient.stride() == weight.stride()
                weight.grad = gradient if same else torch.empty_like(weight).copy_(gradient)
            optimizer.step()
        value: Array = loss.numpy()
        return value

    return train


def runners(name: str, weights: Arrays, data: Arrays, compiled: bool) -> list[Runner]:
    torch.set_num_threads(1)
    if name == "pinn":
        losses = [partial(pinn_loss, forward_mode=way) for way in (False, True)]
        return [trainer(loss, 3e-3, weights, data, compiled) for loss in losses]
    layouts = torch.contiguous_format, torch.channels_last_3d
    return [trainer(unet_loss, 1e-3, weights, data, compiled, layout) for layout in layouts]
