"""Takes in a LightGBM or XGBoost model, for a blend or as `init_model`."""

from nnboost._data.schema import Schema
from nnboost._model.trees import Trees, schema_of
from nnboost._params import Params
from nnboost._utils.peers import Peers
from nnboost.dataset import Dataset
from nnboost_adapters.tree_models import TreeModel


def take_in(
    model: TreeModel, dataset: Dataset, data_schema: Schema, peers: Peers, params: Params | None
) -> tuple[Schema, Trees]:
    """How the model reads the data's columns, and its trees. `params` are those that go on."""
    schema = schema_of(model, data_schema, data_schema.read(dataset).is_sparse)
    has_offset = any(peers.gather(dataset.get_init_score() is not None))
    return schema, Trees(model, model.n_rounds, has_offset)
