"""Errors and warnings. Each message names the cause and, where there is one, the fix."""


class InputError(ValueError):
    """An option, a file or a value from the environment cannot be used."""


class NotFiniteError(InputError):
    """A step's input holds a NaN or an infinity."""


class InfeasibleError(InputError):
    """No function in the RKHS ball satisfies the bounds."""


class NewerFormatError(InputError):
    """A later release wrote the file."""


class StageDependenceWarning(UserWarning):
    """Pooled transitions contradict each other across stages."""


class TrivialTaskWarning(UserWarning):
    """Every policy earns the same, so regret says nothing."""


class OptimismWarning(UserWarning):
    """The ball is too small for the optimistic projection."""


class ConvergenceWarning(UserWarning):
    """A network's fit stopped before it converged."""


class PlanningWarning(UserWarning):
    """There is no plan: the search failed numerically, or there is no model yet."""


class LogWarning(UserWarning):
    """A log does not show enough to improve on the controller that wrote it."""


class DataWarning(UserWarning):
    """A value is an outlier or outside its space, or a log's rows are not what they should be."""


class ExportWarning(UserWarning):
    """An exported network does not follow its policy closely."""
