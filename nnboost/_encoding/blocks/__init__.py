"""The blocks. A new kind of input is a file here, and a name in one of these two lists."""

from nnboost._encoding.block import FeatureBlock, InputBlock
from nnboost._encoding.blocks.calendar import Calendar, Trend
from nnboost._encoding.blocks.category_effects import CategoryEffects
from nnboost._encoding.blocks.codes import Codes
from nnboost._encoding.blocks.counts import Counts
from nnboost._encoding.blocks.crosses import Crosses
from nnboost._encoding.blocks.linear_score import LinearScore
from nnboost._encoding.blocks.missing_flags import MissingFlags
from nnboost._encoding.blocks.one_hot import OneHot
from nnboost._encoding.blocks.ramps import Ramps, Steps
from nnboost._encoding.blocks.scaled import Scaled, Smooth
from nnboost._encoding.blocks.target_encoding import TargetEncoding
from nnboost._encoding.blocks.text import Text
from nnboost._encoding.blocks.vectors import Vectors
from nnboost._encoding.blocks.waves import Waves

#: Those that give numbers come first, and the supervised ones last.
FEATURE_BLOCKS: tuple[type[FeatureBlock], ...] = (
    Scaled,
    Crosses,
    Calendar,
    Trend,
    MissingFlags,
    Codes,
    Counts,
    TargetEncoding,
    LinearScore,
    CategoryEffects,
    Text,
    Vectors,
)
INPUT_BLOCKS: tuple[type[InputBlock], ...] = (Smooth, Ramps, Steps, OneHot, Waves)
