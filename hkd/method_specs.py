"""The options of each method, as the `method` of a job spec."""

from typing import Annotated, Literal, get_args

from pydantic import Field

from hkd.section import Section

Weight = Annotated[float, Field(ge=0, le=1000)]
Temperature = Annotated[float, Field(ge=0.1, le=100)]


class PatSpec(Section):
    """Perspective-Aware Teaching: stage features, matched through attention and teacher prompts."""

    name: Literal["pat"] = "pat"
    queries: Literal[4, 16, 36, 64, 100, 144, 196, 256] = 64
    """Tokens of region-aware attention over four stages: each stage gets a square grid."""
    width: Annotated[int, Field(ge=16, le=2048, multiple_of=16)] = 512
    """Width of those tokens."""
    raa: bool = True
    """Region-aware attention. Without it, student stages go straight to the aligners."""
    afp: bool = True
    """Adaptive feedback prompts in the teacher."""
    feedback: bool = True
    """Give the prompts the last step's difference between student and teacher."""
    prompt_every: Annotated[int, Field(ge=1, le=100)] = 1
    """The prompts train on every so many steps. The paper trains them on all: use 1."""
    standardise: bool = True
    """Standardise the teacher's channels before matching them. The paper does not: use false."""
    temperature: Temperature = 1.0
    kd_weight: Weight = 1.0
    """α, on the KL divergence from the untouched teacher."""
    feature_weight: Weight = 1.0
    """β, on the hierarchical context loss."""
    regulariser_weight: Weight = 1.0
    """γ, on the KL divergence between the untouched and the prompted teacher."""


class SfkdSpec(Section):
    """Spatial-frequency distillation: Fourier amplitudes of the last map's wavelet bands."""

    name: Literal["sfkd"] = "sfkd"
    levels: Annotated[int, Field(ge=1, le=4)] | None = None
    """Levels of the Haar transform. Left out: 2 for maps of 14×14 and more, else 1."""
    width: Annotated[int, Field(ge=32, le=2048, multiple_of=32)] = 256
    """Width at which the student's bands are refined."""
    lcr: bool = True
    """The local convolutional refinement stream."""
    gtr: bool = True
    """The global transformer refinement stream."""
    sigma: Annotated[float, Field(ge=0.01, le=10)] = 0.25
    """σ of the Gaussian masks, as a share of the band's side."""
    contrast_temperature: Annotated[float, Field(ge=0.001, le=10)] = 0.07
    """τ of InfoNCE."""
    temperature: Temperature = 1.0
    low_weight: Weight = 1.0
    high_weight: Weight = 1.0
    reconstruction_weight: Weight = 1.0
    head_weight: Weight = 1.0
    """On the KL divergence of the new head, which reads the reconstruction."""
    kd_weight: Weight = 1.0
    """On the KL divergence of the student's own logits. The paper has no such term: use 0."""


class KdSpec(Section):
    """Classic distillation on softened logits."""

    name: Literal["kd"] = "kd"
    temperature: Temperature = 1.0
    weight: Weight = 1.0
    standardise: bool = False
    """Standardise each logit vector first (published with temperature 2 and weight 9)."""


class NoneSpec(Section):
    """The student alone, trained on the labels. Needs no teacher."""

    name: Literal["none"] = "none"


MethodSpec = PatSpec | SfkdSpec | KdSpec | NoneSpec
METHODS: dict[str, type[MethodSpec]] = {
    spec.model_fields["name"].default: spec for spec in get_args(MethodSpec)
}
