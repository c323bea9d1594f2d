"""Training sets."""

from transom import _native
from transom._frame import DataFrame


class TrainingSet:
    """Label rows with features bound to them, at the table versions on which it was created."""

    def __init__(self, workspace: _native.Workspace, core: _native.TrainingSet) -> None:
        self._workspace = workspace
        self._core = core

    def load_df(self) -> DataFrame:
        """The label rows, in their order, with each feature's value at each row's keys and time."""
        return DataFrame(self._core.load(self._workspace))

    def _recipe(self) -> str:
        return self._core.recipe()

    def _template(self) -> DataFrame:
        return DataFrame(self._core.template())
