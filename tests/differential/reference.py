"""What the float64 interpreter makes of a random model, and how far a library may be from it."""

import functools
import re

import numpy as np
from interpreter import Interpreter

# So that the interpreter stays quick: the elements of any weight, and a guess at its products.
MOST_ELEMENTS = 40_000
MOST_PRODUCTS = 10_000_000
KINKS = "relu|abs|max|min|clamp|where|mae|huber|top_k"


class Unsuitable(Exception):
    """The model says nothing about the compiler: it is huge, its data is bad, or it overflows."""


def random_weights(interpreter, seed):
    generator, weights = np.random.default_rng(seed), {}
    for name in interpreter.names("parameter", "statistic"):
        shape = interpreter[name].shape
        if np.prod(shape) > MOST_ELEMENTS:
            raise Unsuitable
        if name.endswith(("running_var", "gain")):
            weights[name] = generator.uniform(0.5, 1.5, shape)
        else:
            weights[name] = generator.normal(size=shape) / np.sqrt(1 + np.prod(shape[1:]))
    return {name: value.astype(np.float32) for name, value in weights.items()}


def nudged(arrays, amount):
    generator = np.random.default_rng(1)
    return {
        name: array * (1 + amount * generator.normal(size=array.shape) * (array.dtype.kind == "f"))
        for name, array in arrays.items()
    }


class Reference:
    def __init__(self, path, model):
        self.model = model
        self.open = functools.partial(Interpreter, path, ["f64"] * model.double)
        with self.open() as interpreter:
            self.weights = random_weights(interpreter, model.seed)
            # A merge may tie the free sizes of two inputs otherwise than the data does.
            interpreter.update(data := model.data())
            if any(interpreter.shape(name) != array.shape for name, array in data.items()):
                raise Unsuitable
        if model.uses_of_a_weight() * sum(map(np.size, self.weights.values())) > MOST_PRODUCTS:
            raise Unsuitable
        self.results = functools.cache(self.interpret)

    def interpret(self, seed, nudge):
        """The outputs, and the change of each weight in one step with that seed for dropout."""
        with self.open() as interpreter:
            start = nudged(self.weights, nudge)
            if nudge:  # where a value saturates, only its own rounding disturbs it
                interpreter.ask("bits", 52 if self.model.double else 24)
            interpreter.update(start)
            seeds = interpreter["training.seed"]
            interpreter["training.seed"] = np.resize(seed, seeds.shape)
            results = interpreter.run(nudged(self.model.data(), nudge))
            interpreter.call("gradient", "update")
            results |= {name: interpreter[name] - start[name] for name in start}
            faults = [interpreter[name] for name in interpreter.roles if name.startswith("fault.")]
        if any(fault.min() < np.iinfo(np.int32).max for fault in faults):
            raise Unsuitable
        if not all(np.isfinite(value).all() for value in results.values()):
            raise Unsuitable
        return results

    def slope(self, direction, step):
        """Of the loss along a direction in the weights, by central differences."""
        losses = []
        for move in (step, -step):
            with self.open() as interpreter:
                interpreter.update(self.model.data())
                interpreter.update({n: w + move * direction[n] for n, w in self.weights.items()})
                interpreter.call("gradient")
                losses.append(interpreter["training.loss"].sum())
        return (losses[0] - losses[1]) / (2 * step)

    def gradient_problem(self):
        """The interpreter's gradients come from the compiler's own rules, so they need a check."""
        change = self.results(0, 0)
        if "stop_gradient" in self.model.text():
            return None
        # A step of sgd at rate 1 takes the gradient off. What it leaves alone is frozen or unused.
        generator = np.random.default_rng(2)
        direction = {
            name: generator.normal(size=weight.shape)
            * (".running_" not in name)
            * ("frozen" not in name)
            for name, weight in self.weights.items()
        }
        terms = np.array([-np.vdot(change[name], direction[name]) for name in direction])
        # A step may cross a kink, and a smaller one then does not.
        for step in (1e-6, 1e-8):
            slope = self.slope(direction, step)
            if abs(slope - terms.sum()) <= 1e-5 * (np.abs(terms).sum() + 1):
                return None
        return f"the gradient gives a slope of {terms.sum():.6g}, and differences {slope:.6g}"

    def operand_allowance(self, name, seed, roundoff):
        """For operands that tensor cores round, as docs/cuda.md derives it."""
        expected, shaken = self.results(seed, 0)[name], self.results(seed, roundoff)[name]
        kinks = name in self.weights and re.search(KINKS, self.model.text())
        share = 2 * roundoff + (roundoff**0.5 if kinks else 0)
        return 4 * np.linalg.norm(shaken - expected) + share * np.linalg.norm(expected)

    def disagreement(self, actual, seed, roundoff=0):
        """How a library's results differ from these, or None."""
        seed = tuple(seed.flat) if "dropout" in self.model.text() else 0
        # Rounding is allowed what a like error in the data would cause, since norms can amplify it.
        rounding = 1e-14 if self.model.double else 1e-6
        expected, shaken = self.results(seed, 0), self.results(seed, rounding)
        for name, value in actual.items():
            key = name.split()[0]
            if value.shape != expected[key].shape:
                return f"{name} has shape {value.shape}, not {expected[key].shape}"
            scale = np.linalg.norm(expected[key]) + np.linalg.norm(self.weights.get(key, 0)) + 1
            allowed = 10 * rounding * scale + 10 * np.linalg.norm(shaken[key] - expected[key])
            allowed += self.operand_allowance(key, seed, roundoff) if roundoff else 0
            error = np.linalg.norm(value - expected[key])
            if not error <= allowed:
                return f"{name} is off by {error:.3g}, allowed {allowed:.3g}"
        return None
