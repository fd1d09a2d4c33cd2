"""The options of each method, as the `method` of a job spec."""

from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import Field

from hkd.section import Section

Weight = Annotated[float, Field(ge=0, le=1000)]
Temperature = Annotated[float, Field(ge=0.1, le=100)]
Epsilon = Annotated[float, Field(ge=1, le=4)]


class Options(Section):
    published: ClassVar[dict[str, Any]] = {}
    """Where the method's paper differs from our defaults. `training.recipe: paper` takes these."""


class PatSpec(Options):
    """Perspective-Aware Teaching: stage features, matched through attention and teacher prompts."""

    published: ClassVar = {
        "prompt_every": 1,
        "standardise": False,
        "temperature": 1.0,
        "feature_weight": 1.0,
        "regulariser_weight": 1.0,
    }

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
    prompt_every: Annotated[int, Field(ge=1, le=100)] = 4
    """The prompts learn from one image in so many. The paper's learn from all: use 1."""
    standardise: bool = True
    """Standardise the teacher's channels before matching them. The paper does not: use false."""
    temperature: Temperature = 3.0
    kd_weight: Weight = 1.0
    """α, on the KL divergence from the untouched teacher."""
    feature_weight: Weight = 40.0
    """β, on the hierarchical context loss."""
    regulariser_weight: Weight = 40.0
    """γ, on the KL divergence between the untouched and the prompted teacher."""


class SfkdSpec(Options):
    """Spatial-frequency distillation: Fourier amplitudes of the last map's wavelet bands."""

    published: ClassVar = {"kd_weight": 0.0, "direct_weight": 0.0, "pooled_weight": 0.0}

    name: Literal["sfkd"] = "sfkd"
    levels: Annotated[int, Field(ge=1, le=4)] | None = None
    """Levels of the Haar transform. Left out: 2 for maps of 14×14 and more, else 1."""
    width: Annotated[int, Field(ge=32, le=2048, multiple_of=32)] = 128
    """Width at which the student's bands are refined."""
    lcr: bool = True
    """The local convolutional refinement stream."""
    gtr: bool = True
    """The global transformer refinement stream."""
    sigma: Annotated[float, Field(ge=0.01, le=10)] = 0.25
    """σ of the Gaussian masks, as a share of the band's side."""
    contrast_temperature: Annotated[float, Field(ge=0.001, le=10)] = 0.07
    """τ of InfoNCE."""
    temperature: Temperature = 3.0
    low_weight: Weight = 1.0
    high_weight: Weight = 1.0
    reconstruction_weight: Weight = 1.0
    head_weight: Weight = 1.0
    """On the KL divergence of the new head, which reads the reconstruction."""
    kd_weight: Weight = 1.0
    """On the KL divergence of the student's own logits. The paper has no such term: use 0."""
    direct_weight: Weight = 40.0
    """On the cosine distance between the two maps. The paper has no such term: use 0."""
    pooled_weight: Weight = 20.0
    """The same, between the features that the two classifiers read."""


class KdSpec(Options):
    """Classic distillation on softened logits."""

    published: ClassVar = {"temperature": 1.0, "weight": 1.0}

    name: Literal["kd"] = "kd"
    temperature: Temperature = 3.0
    weight: Weight = 4.0
    standardise: bool = False
    """Standardise each logit vector first (published with temperature 2 and weight 9)."""


class FitnetSpec(Options):
    """FitNets: the squared error at each stage, after a 1×1 convolution."""

    published: ClassVar = {"standardise": False}

    name: Literal["fitnet"] = "fitnet"
    standardise: bool = True
    """Standardise the teacher's channels before matching them. The paper does not: use false."""
    temperature: Temperature = 1.0
    feature_weight: Weight = 1.0
    kd_weight: Weight = 1.0
    """On the KL divergence of the logits, which PAT's authors add in their comparison."""


class OfaSpec(Options):
    """One-for-All: an exit head at each student stage learns the teacher's answer."""

    name: Literal["ofa"] = "ofa"
    epsilon: Epsilon = 1.25
    """ε, which stresses the label where the teacher is sure of it. Published: 1 to 1.5."""
    temperature: Temperature = 1.0
    weight: Weight = 1.0
    """On the student's own logits."""
    exit_weight: Weight = 1.0
    """On each exit. The authors used 0.1 for CNN students on CIFAR."""


class DkdSpec(Options):
    """Decoupled distillation: the label against the rest, and the rest among themselves."""

    name: Literal["dkd"] = "dkd"
    temperature: Temperature = 1.0
    target_weight: Weight = 1.0
    """On the KL divergence of the label against all other classes together."""
    others_weight: Weight = 2.0
    """On the KL divergence among the other classes."""


class DistSpec(Options):
    """DIST: the student's probabilities should correlate with the teacher's."""

    name: Literal["dist"] = "dist"
    temperature: Temperature = 1.0
    inter_weight: Weight = 1.0
    """On the correlation over classes, within each image."""
    intra_weight: Weight = 1.0
    """On the correlation over the batch's images, within each class."""


class ReviewKdSpec(Options):
    """Knowledge review: each teacher stage teaches the student's stage and all deeper ones."""

    published: ClassVar = {"standardise": False}

    name: Literal["reviewkd"] = "reviewkd"
    width: Annotated[int, Field(ge=8, le=2048)] = 256
    """Width at which the student's stages are blended."""
    standardise: bool = True
    """Standardise the teacher's channels before matching them. The paper does not: use false."""
    weight: Weight = 1.0
    ramp_steps: Annotated[int, Field(ge=1, le=10_000_000)] = 100
    """The weight rises in a line over so many steps."""


class RsdSpec(Options):
    """Redundancy suppression: each pooled feature correlates with the teacher's, and no other."""

    published: ClassVar = {"weight": 0.1}

    name: Literal["rsd"] = "rsd"
    weight: Weight = 0.006
    redundancy_weight: Weight = 0.01
    """On the correlations between different features, relative to the matching ones."""


class FbtSpec(Options):
    """Fuse before transfer: a model made of both sides' stages stands between them."""

    name: Literal["fbt"] = "fbt"
    epsilon: Epsilon = 1.25
    """ε of the OFA loss."""
    temperature: Temperature = 1.0
    contrast_temperature: Annotated[float, Field(ge=0.02, le=10)] = 0.07
    """Where InfoNCE's learnt τ starts."""
    feature_weight: Weight = 1.0
    """On each InfoNCE."""
    logit_weight: Weight = 1.0
    """On each OFA loss."""


class FcfdSpec(Options):
    """Function-consistent features: each side's maps must work in the other's later stages."""

    published: ClassVar = {"standardise": False}

    name: Literal["fcfd"] = "fcfd"
    paths: Annotated[int, Field(ge=1, le=6)] = 2
    """Crossed paths drawn for each step, or as many as the pair has."""
    standardise: bool = True
    """Standardise the teacher's channels before matching them. The paper does not: use false."""
    temperature: Temperature = 1.0
    feature_weight: Weight = 1.0
    """On the squared error of the student's bridged maps."""
    function_weight: Weight = 1.0
    """On the squared error of what the teacher's later stages make of them."""
    crossed_weight: Weight = 1.0
    """On the KL divergence of each crossed path."""


class NoneSpec(Options):
    """The student alone, trained on the labels. Needs no teacher."""

    name: Literal["none"] = "none"


MethodSpec = (
    PatSpec
    | SfkdSpec
    | KdSpec
    | FitnetSpec
    | OfaSpec
    | DkdSpec
    | DistSpec
    | ReviewKdSpec
    | RsdSpec
    | FbtSpec
    | FcfdSpec
    | NoneSpec
)
METHODS: dict[str, type[MethodSpec]] = {
    spec.model_fields["name"].default: spec for spec in get_args(MethodSpec)
}
