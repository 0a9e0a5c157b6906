"""LightGBM's and XGBoost's parameters that nnboost accepts but that change nothing here."""

TREE_ONLY = frozenset(
    """
    num_leaves num_leaf max_leaves max_leaf max_leaf_nodes max_depth
    min_data_in_leaf min_data_per_leaf min_data min_child_samples min_samples_leaf
    min_sum_hessian_in_leaf min_sum_hessian_per_leaf min_sum_hessian min_hessian min_child_weight
    min_gain_to_split min_split_gain gamma min_split_loss path_smooth
    feature_fraction_bynode sub_feature_bynode colsample_bynode colsample_bylevel
    extra_trees extra_tree extra_seed linear_lambda
    max_bin max_bins max_bin_by_feature min_data_in_bin bin_construct_sample_cnt subsample_for_bin
    feature_pre_filter enable_bundle is_enable_bundle bundle forcedbins_filename
    force_col_wise force_row_wise histogram_pool_size hist_pool_size max_cached_hist_node
    min_data_per_group max_cat_threshold cat_l2 cat_smooth max_cat_to_onehot
    drop_rate rate_drop max_drop skip_drop xgboost_dart_mode uniform_drop drop_seed
    one_drop sample_type normalize_type data_sample_strategy top_rate other_rate top_k topk
    monotone_constraints_method monotone_constraining_method mc_method
    monotone_penalty monotone_splits_penalty ms_penalty mc_penalty
    feature_contri feature_contrib fc fp feature_penalty
    forcedsplits_filename fs forced_splits_filename forced_splits_file forced_splits
    cegb_tradeoff cegb_penalty_split cegb_penalty_feature_lazy cegb_penalty_feature_coupled
    use_quantized_grad num_grad_quant_bins quant_train_renew_leaf stochastic_rounding
    tree_method grow_policy updater refresh_leaf process_type num_parallel_tree multi_strategy
    sampling_method predictor
    """.split()  # noqa: SIM905
)

#: Settings of their command lines, loaders, sockets and kernels.
WITHOUT_COUNTERPART = frozenset(
    """
    task task_type config config_file data train train_data train_data_file data_filename
    valid test valid_data valid_data_file test_data test_data_file valid_filenames
    input_model model_input model_in output_model model_output model_out
    output_result predict_result prediction_result predict_name prediction_name pred_name name_pred
    convert_model convert_model_file convert_model_language snapshot_freq save_period
    saved_feature_importance_type metric_freq output_freq refit_decay_rate
    is_provide_training_metric training_metric is_training_metric train_metric
    start_iteration_predict num_iteration_predict predict_disable_shape_check
    predict_raw_score is_predict_raw_score predict_rawscore raw_score
    predict_leaf_index is_predict_leaf_index leaf_index predict_contrib is_predict_contrib contrib
    pred_early_stop pred_early_stop_freq pred_early_stop_margin
    deterministic bagging_seed bagging_fraction_seed feature_fraction_seed objective_seed
    data_random_seed data_seed seed_per_iteration bagging_by_query
    pos_bagging_fraction pos_sub_row pos_subsample pos_bagging
    neg_bagging_fraction neg_sub_row neg_subsample neg_bagging
    lambdarank_position_bias_regularization
    is_enable_sparse is_sparse enable_sparse sparse pre_partition is_pre_partition
    two_round two_round_loading use_two_round_loading precise_float_parser parser_config_file
    save_binary is_save_binary is_save_binary_file
    num_machines num_machine local_listen_port local_port port time_out machines workers nodes
    machine_list_filename machine_list_file machine_list mlist
    gpu_platform_id gpu_device_id gpu_device_id_list gpu_use_dp num_gpu gpu_id
    base_score silent validate_parameters disable_default_eval_metric enable_categorical
    use_label_encoder
    """.split()  # noqa: SIM905
)
