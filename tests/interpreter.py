"""The float64 interpreter (tests/reference), which both back ends are held to."""

import subprocess

import numpy as np

from helpers import BUILD


class Interpreter:
    """A model's variables by name, and its functions. `flags` are the compiler's."""

    def __init__(self, model, flags=(), optimize=False):
        words = [flag for flag in flags if "=" in flag]
        words += ["--f64"] * ("f64" in flags) + ["--optimize"] * optimize
        self.process = subprocess.Popen(
            [BUILD / "tests/reference/reference", model, *words],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        listing = self.answer()
        self.roles = dict(zip(listing[1::3], listing[::3], strict=True))
        self.ranks = dict(zip(listing[1::3], map(int, listing[2::3]), strict=True))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.communicate()

    def ask(self, *words):
        print(*words, file=self.process.stdin, flush=True)

    def answer(self):
        line = self.process.stdout.readline()
        assert line, "the interpreter stopped"
        return line.split()

    def names(self, *roles):
        return [name for name, role in self.roles.items() if role in roles]

    def __setitem__(self, name, array):
        array = np.asarray(array, np.float64)
        array = array.reshape(array.shape + (1,) * (self.ranks[name] - array.ndim))
        self.ask("set", name, array.ndim, *array.shape, " ".join(map(repr, array.ravel().tolist())))

    def __getitem__(self, name):
        self.ask("get", name)
        rank, *words = self.answer()
        shape = [int(word) for word in words[: int(rank)]]
        return np.array(words[int(rank) :], np.float64).reshape(shape)

    def shape(self, name):
        self.ask("shape", name)
        return tuple(map(int, self.answer()[1:]))

    def meets_requirements(self):
        self.ask("unmet")
        return self.answer() == ["0"]

    def update(self, arrays):
        for name, array in arrays.items():
            if name in self.roles:
                self[name] = array

    def call(self, *functions):
        for function in functions:
            self.ask("call", function)

    def run(self, inputs):
        self.update(inputs)
        self.call("run")
        return {name: self[name] for name in self.names("output") if not name.endswith(".gradient")}

    def train(self, data, epochs, batch, sample_axes=None, functions=("gradient", "update")):
        """Steps through the data in order, and returns the weights."""
        axes = {name: (sample_axes or {}).get(name, 0) for name in data}
        count = next(array.shape[axes[name]] for name, array in data.items())
        for start in list(range(0, count, batch)) * epochs:
            samples = range(start, min(start + batch, count))
            self.update({name: array.take(samples, axes[name]) for name, array in data.items()})
            self.call(*functions)
        return {name: self[name] for name in self.names("parameter", "statistic")}
