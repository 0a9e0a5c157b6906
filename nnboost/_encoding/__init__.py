"""From columns to the inputs of networks, in two stages.

A `Reader` gives each row a few float32 *readings*, about one for each column. Each member's
`Expansion` widens them to its inputs. Large tables keep only the first and redo the second.
"""

from nnboost._encoding.design import Style
from nnboost._encoding.encoder import Encoder, EncoderModule, pad_rows
from nnboost._encoding.fitting import fit_encoder, reread
from nnboost._encoding.readings import Readings, row_chunks
from nnboost._encoding.rows import EncodedRows
from nnboost._encoding.signal import EncodingTarget

__all__ = [
    "EncodedRows",
    "Encoder",
    "EncoderModule",
    "EncodingTarget",
    "Readings",
    "Style",
    "fit_encoder",
    "pad_rows",
    "reread",
    "row_chunks",
]
