"""From columns to the inputs of networks, in two stages.

A `Reader` gives each row a few float32 *readings*, about one for each column. Each member's
`Expansion` widens them to its inputs. Large tables keep only the first and redo the second.
"""

from nnboost.features.encoding.design import Style
from nnboost.features.encoding.encoder import Encoder, EncoderModule, pad_rows
from nnboost.features.encoding.fitting import fit_encoder, reread
from nnboost.features.encoding.readings import Readings, row_chunks
from nnboost.features.encoding.rows import EncodedRows
from nnboost.features.encoding.signal import Signal

__all__ = [
    "EncodedRows",
    "Encoder",
    "EncoderModule",
    "Readings",
    "Signal",
    "Style",
    "fit_encoder",
    "pad_rows",
    "reread",
    "row_chunks",
]
