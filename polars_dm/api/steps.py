"""Every preprocessing method that frames and recipes share."""

from polars_dm.api.cleaning import CleaningSteps
from polars_dm.api.discretization import DiscretizationSteps
from polars_dm.api.features import FeatureSteps
from polars_dm.api.imputation import ImputationSteps
from polars_dm.api.integration import IntegrationSteps
from polars_dm.api.reduction import ReductionSteps
from polars_dm.api.scaling import ScalingSteps
from polars_dm.api.transformation import TransformationSteps


class AllSteps[Out](
    ImputationSteps[Out],
    CleaningSteps[Out],
    DiscretizationSteps[Out],
    ScalingSteps[Out],
    TransformationSteps[Out],
    IntegrationSteps[Out],
    ReductionSteps[Out],
    FeatureSteps[Out],
):
    pass
