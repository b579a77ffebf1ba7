"""The `[train]` settings."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from mgat.errors import MgatError, format_validation_error
from mgat.settings import Behavior, Settings
from mgat_model.config import PAPER_SETTINGS, Balancer, MgatConfig

Positive = Annotated[float, Field(gt=0)]
Rate = Annotated[float, Field(ge=0, lt=1)]
Count = Annotated[int, Field(ge=1)]
PER_BEHAVIOR = ("negative_weights", "loss_weights", "merge_weights")


class TrainOptions(BaseModel):
    """From `dim` on, the fields are those of `MgatConfig`; None lets the trainer choose."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    model: Literal["mgat", "atrank", "gru"] | None = None
    """None fits the whole pipeline."""
    preset: Literal["fast", "paper"] = "fast"
    device: str = "auto"
    seed: int = Field(0, ge=0, lt=2**31)
    search: bool = True
    """Try a few settings on validation before the fit."""
    sequences: Literal["auto", "on", "off"] = "auto"
    """Whether ATRank and the GRU feed the ranker; `auto` lets validation decide."""
    gru_behaviors: Literal["all", "target"] = "all"
    max_users: Count = 300_000
    """MGAT is fitted on this many of the most active users. The rest are folded in."""
    exact_search: bool = False
    """Never build an approximate index."""

    dim: int | None = Field(None, ge=1, le=512)
    layers: int | None = Field(None, ge=0, le=8)
    layer_merge: Literal["attention", "mean"] | None = None
    activation: Literal["tanh", "leaky_relu"] | None = None
    init: Literal["identity", "xavier"] | None = None
    centre: bool | None = None
    attention: bool | None = None
    edge_weights: bool | None = None
    text_weight: float | None = Field(None, ge=0, le=100)
    operator: Literal["fused", "pyg"] | None = None
    balancer: Balancer | None = None
    epochs: Count | None = None
    batch_users: Count | None = None
    lr: Positive | None = None
    dense_lr: Positive | None = None
    lr_schedule: Literal["trapezoid", "constant"] | None = None
    node_dropout: Rate | None = None
    message_dropout: Rate | None = None
    l2: float | None = Field(None, ge=0)
    negative_weights: dict[Behavior, Annotated[float, Field(gt=0, le=1)]] | None = None
    loss_weights: dict[Behavior, Positive] | None = None
    merge_weights: dict[Behavior, Positive] | None = None

    def get_config_overrides(self, behaviors: list[str]) -> dict[str, Any]:
        """The fields of `MgatConfig` that are not to be derived from the data."""
        overrides = self.model_dump(include=set(MgatConfig.__dataclass_fields__), exclude_none=True)
        for name in overrides.keys() & PER_BEHAVIOR:
            if missing := [behavior for behavior in behaviors if behavior not in overrides[name]]:
                raise MgatError(f"train.{name} needs a value for {', '.join(missing)} too.")
            overrides[name] = tuple(overrides[name][behavior] for behavior in behaviors)
        if self.preset == "paper":
            return {
                **PAPER_SETTINGS,
                "loss_weights": (1 / len(behaviors),) * len(behaviors),
                **overrides,
            }
        return overrides


def read_options(settings: Settings) -> TrainOptions:
    try:
        return TrainOptions.model_validate(settings.train)
    except ValidationError as error:
        known = ", ".join(TrainOptions.model_fields)
        raise MgatError(
            f"Bad training setting: {format_validation_error(error)}. Settings: {known}."
        ) from error
