"""What the package raises. The messages are the compiler's and the library's."""


class Error(Exception):
    """The base of all the others."""


class CompileError(Error):
    """The compiler refused the model or an option, or could not be run."""


class CompileWarning(UserWarning):
    """What the compiler said about a model that it accepted."""


class TrainingWarning(UserWarning):
    """What the trainer said about a run that did not fail."""


class ArgumentError(Error, ValueError):
    """An unknown or missing name, or an array of the wrong type."""


class SizeError(Error, ValueError):
    """Shapes that the model cannot take."""


class DataError(Error, ValueError):
    """A label, token, length or number out of range."""


class OutOfMemoryError(Error, MemoryError):
    """On the host or the GPU."""


class DeviceError(Error):
    """The device cannot run the library, or its driver failed."""


class FileError(Error, OSError):
    """A file that cannot be read or written, or that does not match the model."""


class StateError(Error):
    """A call that the model does not have, or one out of order."""


class DivergedError(Error, ArithmeticError):
    """A loss was not finite. The weights are those from before it."""


# By nnc_status.
STATUS_ERRORS: dict[int, type[Error]] = {
    1: ArgumentError,
    2: SizeError,
    3: DataError,
    4: OutOfMemoryError,
    5: DeviceError,
    6: FileError,
    7: StateError,
    8: DivergedError,
}
