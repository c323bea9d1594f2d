"""Time-window features over Delta tables, without a cluster."""

from transom import entities, errors
from transom._client import FeatureEngineeringClient
from transom._frame import DataFrame
from transom._native import __version__
from transom._training_set import TrainingSet

__all__ = ["DataFrame", "FeatureEngineeringClient", "TrainingSet", "__version__", "entities", "errors"]
