"""The names that released pickles use, by module. All paths start inside `nnboost`."""

_TABLES = {name: f"_compat.tables.{name}" for name in ("Batches", "Matrix", "SideBySide", "Subset")}

#: Where a class or function is today. Its `__setstate__` translates its fields, if they changed.
MOVED: dict[str, dict[str, str]] = {
    # Format 1
    "dataset.core": {"Dataset": "dataset.Dataset"},
    "export": {"_Predictor": "_compat.torch_modules.Format1Module"},
    "features.conventions": {
        "Bins": "_data.conventions.Bins",
        "Conventions": "_compat.conventions.Format1Conventions",
    },
    "features.frames": {"Frame": "_compat.tables.Frame"},
    "features.tables": _TABLES | {name: f"_data.tables.{name}" for name in ("Kind", "Sequence")},
    "leaderboard.arena": {"Facts": "leaderboard.data.DataSummary"},
    "leaderboard.job": {"Saved": "leaderboard.job.FinishedRun"},
    "leaderboard.scoring": {"Metric": "leaderboard.scoring.BenchmarkMetric"},
    "objectives.torch_loss": {"TorchLoss": "TorchLoss"},
    "sklearn.tasks": {
        "Classification": "sklearn.learning_tasks.Classification",
        "MultiLabel": "sklearn.learning_tasks.MultiLabel",
        "Task": "sklearn.learning_tasks.LearningTask",
    },
    # Format 2
    "_data.frames": {"Frame": "_compat.tables.Frame"},
    "_data.tables": _TABLES,
    "_export.torch_module": {"RecordModule": "_compat.torch_modules.Format2Module"},
}

#: The classes inside a pickled torch module. Only their fields are read, so they may be gone.
IN_TORCH_MODULES = {
    # Format 1
    "export": "_Bins _Reader",
    "features.encoding.encoder": "EncoderModule",
    "features.encoding.expansion": "Expansion",
    "features.encoding.reader": "Levels Numbers Reader Remainder",
    "methods.additive.chain": "Learner",
    "methods.additive.module": "AdditiveModule _ChainModule _LearnersModule",
    "methods.resfgb.module": "ResFGBModule _LayerModule _TowerModule",
    "methods.weighted_sum": "_SumModule",
    "networks.network": "Network",
    "objectives.classification": "Binary CrossEntropy CrossEntropyLambda OneVersusAll SmoothHinge "
    "Softmax",
    "objectives.likelihood": "Gamma Poisson Tweedie",
    "objectives.normal": "Normal",
    "objectives.ranking": "CrossEntropyNDCG IDivergence LambdaRank RankNet",
    "objectives.regression": "AbsoluteError Fair Huber PercentageError Quantile SquaredError",
    "objectives.torch_loss": "Autograd",
    "params": "Params",
    # Format 2
    "_encoding.blocks.calendar": "Calendar Trend",
    "_encoding.blocks.level_effects": "LevelEffects",
    "_encoding.blocks.level_means": "LevelMeans",
    "_encoding.blocks.levels": "Codes OneHot",
    "_encoding.blocks.linear_score": "LinearScore",
    "_encoding.blocks.missing_flags": "MissingFlags",
    "_encoding.blocks.ramps": "Ramps Steps",
    "_encoding.blocks.scaled": "Scaled Smooth",
    "_encoding.blocks.vectors": "Vectors",
    "_encoding.blocks.waves": "Waves",
    "_encoding.encoder": "Encoder",
    "_encoding.expansion": "Expansion",
    "_export.function": "BinLookup ColumnOrder ConstantScores ExportedFunction SchemaRules",
    "_model.chain": "ChainFunction Stage",
    "_model.ensemble": "EnsembleFunction",
    "_model.link": "Link",
    "_model.network": "Perceptrons",
    "_model.tower": "Head TowerFunction",
}
